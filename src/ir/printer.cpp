#include "ir/printer.h"

#include "support/cancellation.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

std::string list_text(const std::vector<Expr>& items) { return cat("[", join(items, ", "), "]"); }

std::string op_text(const Op& op, ValueId id) {
  std::string out = op.is_effect() ? "" : cat("%", id, " = ");
  out += info(op.kind).name;
  if (op.combine != Combine::Assign) out += cat(".", name_of(op.combine));
  out += cat(" ", name_of(op.dtype));
  if (op.buffer != kNone) out += cat(" b", op.buffer);
  if (op.buffer != kNone || op.index != 0)
    out += cat(op.buffer != kNone ? "[" : " [", op.index, "]");
  for (const ValueId arg : op.args) {
    if (arg != kNone) out += cat(" %", arg);
  }
  if (op.is(OpKind::Constant) || op.is(OpKind::Random)) {
    out += is_float(op.dtype) ? cat(" ", shortest_decimal(op.literal.real()))
                              : cat(" ", op.literal.integer());
  }
  if (op.is(OpKind::Dot) && op.literal != Scalar()) out += " roughly";
  if (op.axes != 0) {
    out += cat(" over ", join(axes_in(op.axes), " ", [](int axis) { return cat("i", axis); }));
  }
  if (op.mask != kNone) out += cat(" if %", op.mask);
  if (op.in_bits) out += " bits";
  if (op.ordered) out += " ordered";
  if (op.message != nullptr) out += cat(" else ", quote(*op.message));
  return out;
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  [[nodiscard]] std::string text() const {
    std::string out = declarations();
    out += cat("input ", arguments_text(program_.inputs), "\n");
    if (!program_.constants.empty()) out += cat("constants ", join(program_.constants, " "), "\n");
    for (const Node& node : program_.nodes) {
      if (!node.origins.empty()) out += cat("from ", join(node.origins, " "), "\n");
      if (!node.waits.empty()) out += cat("waits ", join(node.waits, " "), "\n");
      if (!node.signals.empty()) out += cat("signals ", join(node.signals, " "), "\n");
      if (node.is_packed) out += "packed\n";
      if (node.chunk != 0) out += cat("chunk ", node.chunk, "\n");
      out += node.loop() != nullptr ? to_text(*node.loop()) : call_text(*node.call());
    }
    for (const Commit& commit : program_.commits) {
      out += cat("commit b", commit.input, " = b", commit.value, "\n");
    }
    return cat(out, "output ", arguments_text(program_.outputs), "\n");
  }

 private:
  [[nodiscard]] std::string declarations() const {
    std::vector<Expr> symbols;
    collect_symbols(program_.inputs, symbols);
    collect_symbols(program_.outputs, symbols);
    for (const Node& node : program_.nodes) {
      Cancellation::poll();
      for (const Expr symbol : program_.symbols(node)) push_unique(symbols, symbol);
    }
    std::ranges::sort(symbols, precedes);

    std::string out;
    for (const Expr symbol : symbols) {
      const auto end = [](int64_t value) {
        return std::abs(value) == Range::kUnbounded ? "any" : cat(value);
      };
      out += cat("symbol ", symbol, " from ", end(symbol->range.low), " to ",
                 end(symbol->range.high), " hint ", symbol->hint, "\n");
    }
    for (const Origin& origin : program_.origins) {
      out += cat("origin ", quote(origin.op), " ", quote(origin.source));
      if (!origin.module.empty()) out += cat(" in ", quote(origin.module));
      if (!origin.result.empty()) out += cat(" gives ", quote(origin.result));
      out += origin.needs.empty() ? "\n" : cat(" of ", join(origin.needs, " "), "\n");
    }
    for (const BufferId id : program_.buffers_in_use()) out += buffer_text(id);
    return out;
  }

  [[nodiscard]] std::string buffer_text(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    std::string out = cat("buffer b", id, " ", type_text(buffer.dtype, buffer.layout));
    if (buffer.layout != Layout::contiguous(buffer.layout.sizes)) {
      out += cat(" strides ", list_text(buffer.layout.strides));
    }
    out += cat(" ", device_name(buffer.device));
    if (buffer.updates != kNone) out += cat(" updates b", buffer.updates);
    if (buffer.aliases != kNone) out += cat(" aliases b", buffer.aliases);
    if (buffer.reuses != kNone) out += cat(" reuses b", buffer.reuses);
    if (buffer.part_of != kNone) out += cat(" in b", buffer.part_of);
    if (buffer.is_donated) out += " donated";
    if (buffer.keeps_address) out += " fixed";
    return out + "\n";
  }

  [[nodiscard]] std::string argument_text(const Argument& argument) const {
    const View& view = argument.view;
    switch (argument.kind) {
      case Argument::Kind::None: return "none";
      case Argument::Kind::Bool: return argument.number == 0 ? "false" : "true";
      case Argument::Kind::Size: return to_text(argument.number);
      case Argument::Kind::Real: return cat("real ", shortest_decimal(argument.real));
      case Argument::Kind::Text: return quote(argument.text);
      case Argument::Kind::HostObject:
        return cat("host ", argument.number, " ", quote(argument.text));
      case Argument::Kind::List: return "list" + arguments_text(argument.items);
      case Argument::Kind::Tensor: break;
    }
    if (view == program_.whole(view.buffer)) return cat("b", view.buffer);
    return cat("b", view.buffer, list_text(view.sizes), " strides ", list_text(view.strides),
               " at ", view.offset);
  }

  [[nodiscard]] std::string arguments_text(const std::vector<Argument>& arguments) const {
    return cat("(", join(arguments, ", ", [&](const Argument& a) { return argument_text(a); }),
               ")");
  }

  [[nodiscard]] std::string call_text(const Call& call) const {
    constexpr std::array kEffects = {"", " ordered", " mutates"};
    const auto [statement, subkind] = words_of(call.kind);
    std::string out = cat(statement, " ", call.callee, " ", quote(call.name), " ",
                          arguments_text(call.arguments));
    if (!call.keywords.empty()) out += cat(" keywords ", join(call.keywords, " ", quote));
    out += cat(" gives ", arguments_text(call.results), kEffects[static_cast<size_t>(call.effect)]);
    for (const BufferId id : call.updated) out += cat(" updates b", id);
    if (!subkind.empty()) out += cat(" as ", subkind);
    if (const auto* flow = as<ControlFlow>(call.kind)) {
      for (const int body : flow->bodies) out += cat(" body", body);
    }
    auto [kind, hazards] = std::pair(call.kind, call.hazards);
    for (const auto& [word, flag] : flags_of(kind, hazards)) out += *flag ? cat(" ", word) : "";
    if (const auto* sent = as<Collective>(call.kind))
      out += cat(" ", name_of(sent->kind), " among ", sent->ranks, " ", quote(sent->group));
    if (!call.reason.empty()) out += cat(" because ", quote(call.reason));
    return out + "\n";
  }

  const Program& program_;
};

}  // namespace

std::string type_text(DType dtype, const Layout& layout) {
  return cat(name_of(dtype), list_text(layout.sizes));
}

std::string device_name(DeviceId device) { return device == kCpu ? "cpu" : cat("cuda", device); }

std::string to_text(const Loop& loop) {
  std::string out = cat("loop ", device_name(loop.device), " (");
  for (int axis = 0; axis < loop.rank(); ++axis) {
    out += cat(axis > 0 ? ", i" : "i", axis, " < ", loop.extents[axis]);
  }
  out += ") {\n";
  for (ValueId id = 0; id < loop.size(); ++id) out += cat("  ", op_text(loop.ops[id], id), "\n");
  return out + "}\n";
}

std::string to_text(const Program& program) { return Printer(program).text(); }

}  // namespace fw
