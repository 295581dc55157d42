#include "ir/verifier.h"

#include <map>
#include <set>

#include "ir/builder.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

bool accepts(Domain domain, DType type) {
  if (is_narrow_float(type)) return false;
  switch (domain) {
    case Domain::Numbers: return type != DType::Bool;
    case Domain::Floats: return is_float(type);
    case Domain::Integers: return is_integer(type);
    case Domain::Bits: return !is_float(type);
    default: return true;
  }
}

bool is_arg_reduction(const Op& op) {
  return op.combine == Combine::ArgMax || op.combine == Combine::ArgMin;
}

bool has_valid_combine(const Op& op, DType operand) {
  if (op.is_product()) return op.combine == Combine::Sum;
  if (op.combine == Combine::Assign) return !op.combines_axes();
  if (!accepts(Domain::Numbers, operand)) return false;
  if (op.combine <= Combine::Min) return op.combines_axes() || op.is(OpKind::Store);
  if (op.combine == Combine::LogAddExp) return op.is(OpKind::Scan) && is_float(operand);
  if (op.combine == Combine::RoughLogAddExp) return op.is(OpKind::Scan) && operand == DType::F64;
  if (op.combine == Combine::Sort) return op.is(OpKind::Scan) && is_integer(operand);
  return op.is(OpKind::Reduce) && (is_arg_reduction(op) || is_float(operand));
}

bool has_valid_types(const Op& op, const Loop& loop) {
  const auto type = [&](int i) { return loop.ops[op.args[i]].dtype; };
  switch (op.kind) {
    case OpKind::Constant:
    case OpKind::Load:
    case OpKind::Cast: return true;
    case OpKind::Index: return op.dtype == DType::I32 || op.dtype == DType::I64;
    case OpKind::Test: return op.dtype == DType::Bool;
    case OpKind::Assert: return type(0) == DType::Bool && op.message != nullptr;
    case OpKind::CheckIndex:
      return (op.dtype == DType::I64 || op.dtype == DType::I32) && type(0) == op.dtype &&
             op.message != nullptr;
    case OpKind::Random: return type(0) == DType::I64 && op.dtype == DType::I32;
    case OpKind::Dot:
      if (is_fp8(type(0))) return is_fp8(type(1)) && op.dtype == DType::F32;
      [[fallthrough]];
    case OpKind::Score:
      return math_type(type(0)) == DType::F32 && size_of(type(0)) > 1 && type(1) == type(0) &&
             op.dtype == DType::F32;
    case OpKind::Bitcast: return size_of(type(0)) == size_of(op.dtype);
    case OpKind::Select:
    case OpKind::Shortcut:
      return type(0) == DType::Bool && type(1) == op.dtype && type(2) == op.dtype;
    case OpKind::Store:
    case OpKind::Scan:
    case OpKind::Reduce: return type(is_arg_reduction(op) ? 1 : 0) == op.dtype;
    default: break;
  }
  const OpInfo& facts = info(op.kind);
  for (int i = 1; i < facts.arity; ++i) {
    if (type(i) != type(0)) return false;
  }
  return accepts(facts.domain, type(0)) &&
         op.dtype == (facts.domain == Domain::Compared ? DType::Bool : type(0));
}

void verify_op(const Loop& loop, ValueId id, const std::vector<Buffer>& buffers) {
  const Op& op = loop.ops[id];
  const auto check = [&](bool holds, std::string_view fault) {
    ensure(holds, "op ", id, " (", info(op.kind).name, ") ", fault);
  };
  const int arity = info(op.kind).arity + (is_arg_reduction(op) ? 1 : 0);
  for (int i = 0; i < 3; ++i) check((op.args[i] != kNone) == (i < arity), "has the wrong arity");
  AxisSet varies = op.index->axes;
  for_each_input(op, [&](ValueId input) {
    check(input < id && !loop.ops[input].is_effect(), "uses an undefined value");
    varies |= loop.ops[input].support;
  });
  check(is_native(op.dtype) && has_valid_types(op, loop), "has the wrong types");
  check(has_valid_combine(op, arity > 0 ? loop.ops[op.args[0]].dtype : op.dtype),
        "cannot combine values in this way");
  check(op.mask == kNone || loop.ops[op.mask].dtype == DType::Bool, "has a mask that is no bool");
  check(op.support == support_of(op, loop), "has a stale support");
  check(((varies | op.axes) & ~loop.all_axes()) == 0, "uses an axis that the loop lacks");
  check(!op.is_effect() || (varies & ~op.axes) == 0, "varies along an axis that it does not span");
  if (!op.is_access()) return;
  const Buffer& buffer = buffers[op.buffer];
  check(op.in_bits ? op.dtype == DType::Bool && buffer.dtype == DType::I32 && !op.is_scatter()
                   : buffer.dtype == op.dtype,
        "differs in type from its buffer");
  const bool is_host_scalar = op.is(OpKind::Load) && buffer.device == kCpu && op.index.is_size();
  check(buffer.device == loop.device || is_host_scalar, "reaches another device");
  check(!op.is_scatter() || buffer.updates != kNone, "scatters into a buffer with no old version");
}

class Verifier {
 public:
  explicit Verifier(const Program& program) : program_(program), defined_(program.buffers.size()) {}

  void run() {
    for (int origin_id = 0; origin_id < count(program_.origins); ++origin_id) {
      for (const int earlier : program_.origins[origin_id].needs)
        ensure(earlier < origin_id, "origin ", origin_id, " needs a later one");
    }
    define(buffers_in(program_.inputs));
    for (const BufferId id : buffers_in(program_.inputs)) is_input_[id] = true;
    ensure(program_.nodes.empty() || !program_.nodes[0].is_packed, "the first node is packed");
    define(program_.unwritten_empties());
    symbols_ = symbols_bound_by(program_.inputs);
    for (int position = 0; position < count(program_.nodes); ++position) {
      const Node& node = program_.nodes[position];
      if (std::ranges::any_of(node.origins, [&](int id) { return id >= count(program_.origins); }))
        throw UnsoundNode(position, cat("node ", position, " has an unknown origin"));
      try {
        if (!node.is_packed) verify_pack(program_.pack_at(position));
        verify_flight(node);
        verify_node(node);
      } catch (const InternalError& error) {
        throw UnsoundNode(position, cat("node ", position, ": ", error.what(), "; it comes from ",
                                        describe_origins(program_, node)));
      }
    }
    ensure(in_flight_.empty(), "a collective is never waited for");
    // An output on an input's memory is meant to show what was written there.
    for (const BufferId id : buffers_in(program_.inputs)) defined_[id] = State::Live;
    use(buffers_in(program_.outputs));
    for (const auto& [input, value] : program_.commits) {
      use({value});
      ensure(is_input_[input] && !is_input_[value],
             "a commit needs an input, and a value that is written");
    }
    std::vector<Expr> output_symbols;
    collect_symbols(program_.outputs, output_symbols);
    use_symbols(output_symbols);
  }

 private:
  void verify_pack(std::span<const Node> pack) const {
    if (pack.size() == 1) return;
    std::map<BufferId, const Node*> changers;
    for (const Node& node : pack) {
      ensure(node.loop() != nullptr && pack[0].loop() != nullptr &&
                 node.loop()->device == pack[0].loop()->device,
             "a pack holds more than loops of one device");
      for (const BufferId id : node.writes())
        changers[id] = changers[program_.buffers[id].reuses] = &node;
    }
    for (const Node& node : pack) {
      for (const BufferId id : program_.reads(node)) {
        ensure(!changers.contains(id) || changers[id] == &node, "one member of a pack reads b", id,
               " while another writes it");
      }
    }
  }

  // Until its wait, nothing reads what a collective writes, or overwrites what it reads.
  void verify_flight(const Node& node) {
    if (const BufferId awaited = program_.awaited_by(node); awaited != kNone) {
      const auto found = in_flight_.find(awaited);
      ensure(found != in_flight_.end(), "it waits for b", awaited, ", which is not in flight");
      const Node* start = found->second;
      std::erase_if(in_flight_, [&](const auto& entry) { return entry.second == start; });
      ensure(std::ranges::includes(program_.reads(node), Program::operands(*start)),
             "it does not hold the inputs of its collective");
    }
    if (!in_flight_.empty()) {
      for (const BufferId id : program_.reads(node))
        ensure(!in_flight_.contains(id), "b", id, " is read while it is in flight");
    }
    if (!node.is<Collective>()) return;
    const Call& call = *node.call();
    const auto is_tensor = [](const Argument& input) { return input.is(Argument::Kind::Tensor); };
    ensure(!call.arguments.empty() && !call.arguments[0].items.empty() &&
               std::ranges::all_of(call.arguments[0].items, is_tensor) && !node.writes().empty() &&
               std::get<Collective>(call.kind).ranks > 0 && call.effect == Call::Effect::Ordered,
           "a collective is ordered, and has ranks, a list of tensors and results");
    for (const BufferId id : node.writes()) in_flight_[id] = &node;
  }

  void verify_node(const Node& node) {
    if (const Loop* loop = node.loop()) {
      for (ValueId id = 0; id < loop->size(); ++id) verify_op(*loop, id, program_.buffers);
    } else {
      ensure(node.call()->keywords.size() <= node.call()->arguments.size(), "too many keywords");
      const auto given = buffers_in(node.call()->arguments);
      for (const BufferId id : node.call()->updated)
        ensure(contains(given, id), "it updates b", id, ", which it is not given");
      for (const Expr symbol : symbols_bound_by(node.call()->results))
        push_unique(symbols_, symbol);
    }
    for (const Token token : node.signals) {
      ensure(!awaited_.contains(token), "it signals token ", token,
             " after a node that waits for it");
    }
    awaited_.insert(node.waits.begin(), node.waits.end());
    use(program_.reads(node));
    use_symbols(program_.symbols(node));
    for (const BufferId id : node.writes()) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.aliases != kNone) use({buffer.aliases});
      if (buffer.reuses == kNone) continue;
      use({buffer.reuses});
      defined_[buffer.reuses] = State::Overwritten;
    }
    define(node.writes());
  }

  void define(const std::vector<BufferId>& buffers) {
    for (const BufferId id : buffers) {
      ensure(defined_[id] == State::Unwritten, "b", id, " is written twice");
      defined_[id] = State::Live;
    }
  }

  void use(const std::vector<BufferId>& buffers) const {
    for (const BufferId id : buffers) {
      ensure(id < count(defined_) && defined_[id] != State::Unwritten, "b", id,
             " is read before it is written");
      ensure(defined_[id] == State::Live, "b", id, " is read after its memory was reused");
    }
  }

  void use_symbols(const std::vector<Expr>& symbols) const {
    for (const Expr symbol : symbols) {
      ensure(contains(symbols_, symbol), symbol, " is used before it has a value");
    }
  }

  enum class State : uint8_t { Unwritten, Live, Overwritten };

  const Program& program_;
  std::vector<State> defined_;
  std::vector<bool> is_input_ = std::vector<bool>(program_.buffers.size());
  std::vector<Expr> symbols_;
  std::set<Token> awaited_;
  std::map<BufferId, const Node*> in_flight_;
};

}  // namespace

void verify(const Program& program) { Verifier(program).run(); }

std::string describe_origins(const Program& program, const Node& node) {
  if (node.origins.empty()) return "no operator";
  return join(node.origins, ", ", [&](int id) {
    const Origin& origin = program.origins[id];
    return cat(origin.op, origin.module.empty() ? "" : " in ", origin.module,
               origin.source.empty() ? "" : cat(" (", origin.source, ")"));
  });
}

}  // namespace fw
