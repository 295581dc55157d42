#include "ir/parser.h"

#include <set>
#include <utility>

#include "ir/builder.h"
#include "ir/canonical.h"
#include "ir/expression_parser.h"
#include "ir/verifier.h"
#include "support/cancellation.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kLargestElement = 8;

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view text) : ExpressionParser(text) {}

  Program program() {
    while (in_.start_statement()) {
      Cancellation::poll();
      statement_start_ = in_.offset();
      try {
        statement();
      } catch (const TextError&) {
        throw;
      } catch (const std::runtime_error& error) {
        in_.error(error.what());
      }
      in_.end_statement();
    }
    for (const auto& [other, offset] : mentioned_) {
      if (!declared_.contains(other)) in_.error_at(offset, "b", other, " is not declared");
    }
    return std::move(program_);
  }

  Program verified_program() {
    Program parsed = program();
    try {
      verify(parsed);
    } catch (const UnsoundNode& fault) {
      in_.error_at(node_starts_[fault.node], fault.what());
    } catch (const std::runtime_error& fault) {
      in_.error_at(statement_start_, fault.what());
    }
    return parsed;
  }

 private:
  void statement() {
    if (in_.accept("symbol")) return symbol();
    if (in_.accept("buffer")) return buffer();
    if (in_.accept("loop")) return add_node(loop());
    for (const CallKind& kind : std::initializer_list<CallKind>{
             LibraryCall(), OpaqueCall(), HostCall(), TritonCall(), Collective(), Wait()}) {
      if (in_.accept(words_of(kind).first)) return add_node(call(kind));
    }
    if (in_.accept("input")) {
      program_.inputs = arguments();
    } else if (in_.accept("output")) {
      program_.outputs = arguments();
    } else if (in_.accept("origin")) {
      origin();
    } else if (in_.accept("from")) {
      next_.origins = numbers();
    } else if (in_.accept("waits")) {
      next_.waits = numbers();
    } else if (in_.accept("signals")) {
      next_.signals = numbers();
    } else if (in_.accept("packed")) {
      next_.is_packed = true;
    } else if (in_.accept("chunk")) {
      next_.chunk = static_cast<int>(in_.integer());
    } else if (in_.accept("constants")) {
      program_.constants = numbers();
    } else if (in_.accept("commit")) {
      const BufferId input = known_buffer();
      in_.expect("=");
      program_.commits.push_back({input, known_buffer()});
    } else {
      in_.error("expected a declaration, a loop or a call");
    }
  }

  void origin() {
    Origin& parsed = program_.origins.emplace_back(Origin{in_.text(), in_.text()});
    if (in_.accept("in")) parsed.module = in_.text();
    if (in_.accept("gives")) parsed.result = in_.text();
    if (in_.accept("of")) parsed.needs = numbers();
  }

  void add_node(std::variant<Loop, Call> work) {
    node_starts_.push_back(statement_start_);
    next_.work = std::move(work);
    program_.nodes.push_back(std::exchange(next_, {}));
  }

  std::vector<int> numbers() {
    std::vector<int> found;
    while (in_.peek() != '\n') found.push_back(in_.name(""));
    return found;
  }

  BufferId known_buffer(int id) {
    if (!declared_.contains(id)) in_.error("b", id, " is not declared");
    return id;
  }
  BufferId known_buffer() { return known_buffer(in_.name("b")); }

  template <class Lookup>
  auto named(std::string_view what, Lookup lookup) {
    const std::string_view word = in_.word();
    const auto found = lookup(word);
    if (!found) in_.error("'", word, "' is not ", what);
    return *found;
  }

  DeviceId device() { return in_.accept("cpu") ? kCpu : in_.name("cuda"); }

  void symbol() {
    const int id = in_.name("s");
    Range range;
    in_.expect("from");
    if (!in_.accept("any")) range.low = Range::exactly(in_.integer()).low;
    in_.expect("to");
    if (!in_.accept("any")) range.high = Range::exactly(in_.integer()).high;
    in_.expect("hint");
    symbols_[id] = Expr::symbol(id, range, in_.integer());
  }

  Layout layout() {
    Layout parsed = Layout::contiguous(expressions());
    if (in_.accept("strides")) parsed.strides = exactly(parsed.sizes.size(), "[", "]");
    return parsed;
  }

  // Reads the name of a buffer that may be declared further down.
  BufferId other_buffer() { return mentioned_.emplace_back(in_.name("b"), statement_start_).first; }

  void buffer() {
    const int id = in_.name("b");
    Buffer parsed{.dtype = named("a type", dtype_named), .layout = layout()};
    parsed.device = device();
    // These throw if the buffer is too large to count.
    std::ignore = parsed.layout.numel() + parsed.layout.reach() * kLargestElement;
    if (in_.accept("updates")) parsed.updates = other_buffer();
    if (in_.accept("aliases")) parsed.aliases = other_buffer();
    if (in_.accept("reuses")) parsed.reuses = other_buffer();
    if (in_.accept("in")) parsed.part_of = other_buffer();
    parsed.is_donated = in_.accept("donated");
    parsed.keeps_address = in_.accept("fixed");
    if (!declared_.insert(id).second) in_.error("b", id, " is declared twice");
    if (id >= count(program_.buffers)) program_.buffers.resize(id + 1);
    program_.buffers[id] = std::move(parsed);
  }

  Argument argument() {
    using Kind = Argument::Kind;
    if (in_.accept("none")) return {};
    if (in_.accept("false")) return {.kind = Kind::Bool, .number = 0};
    if (in_.accept("true")) return {.kind = Kind::Bool, .number = 1};
    if (in_.accept("real")) return Argument::of_real(in_.real());
    if (in_.accept("host")) {
      return {.kind = Kind::HostObject, .number = in_.name(""), .text = in_.text()};
    }
    if (in_.peek() == '"') return {.kind = Kind::Text, .text = in_.text()};
    if (in_.accept("list")) return Argument::list(arguments());
    const auto id = in_.accept_name("b");
    if (!id) return Argument::of(expression());
    if (in_.peek() != '[') return Argument::of(program_.whole(known_buffer(*id)));
    View view{layout(), known_buffer(*id), 0};
    if (in_.accept("at")) view.offset = expression();
    return Argument::of(std::move(view));
  }

  std::vector<Argument> arguments() {
    std::vector<Argument> items;
    list("(", ")", [&] { items.push_back(argument()); });
    return items;
  }

  // Reads what follows a call's "as".
  CallKind subkind_of(const CallKind& kind) {
    if (as<HostCall>(kind) != nullptr) {
      ControlFlow flow{{named("a builtin", builtin_named)}};
      while (const auto body = in_.accept_name("body")) flow.bodies.push_back(*body);
      return flow.bodies.empty() ? CallKind(HostCall{flow.builtin}) : CallKind(flow);
    }
    for (const CallKind& typed :
         std::initializer_list<CallKind>{MatmulCall(), ConvolutionCall(), AttentionCall()}) {
      if (as<LibraryCall>(kind) != nullptr && in_.accept(words_of(typed).second)) return typed;
    }
    in_.error(
        "a library call may be a matmul, a convolution or attention, and a service a builtin");
  }

  Call call(const CallKind& kind) {
    const int callee = in_.name("");
    Call parsed{.name = in_.text(), .callee = callee, .kind = kind, .arguments = arguments()};
    if (in_.accept("keywords")) {
      while (in_.peek() == '"') parsed.keywords.push_back(in_.text());
    }
    in_.expect("gives");
    parsed.results = arguments();
    if (in_.accept("ordered")) parsed.effect = Call::Effect::Ordered;
    if (in_.accept("mutates")) parsed.effect = Call::Effect::Mutates;
    while (in_.accept("updates")) parsed.updated.push_back(known_buffer());
    if (in_.accept("as")) parsed.kind = subkind_of(kind);
    for (const auto& [word, flag] : flags_of(parsed.kind, parsed.hazards)) *flag = in_.accept(word);
    if (auto* sent = as<Collective>(parsed.kind)) {
      sent->kind = named("a collective", collective_named);
      in_.expect("among");
      sent->ranks = in_.name("");
      sent->group = in_.text();
    }
    if (in_.accept("because")) parsed.reason = in_.text();
    return parsed;
  }

  Op op() {
    Op parsed{.kind = named("an operation", op_named)};
    if (in_.accept(".")) parsed.combine = named("a way to combine values", combine_named);
    parsed.dtype = named("a type", dtype_named);
    if (parsed.is_access()) parsed.buffer = known_buffer();
    if (in_.peek() == '[') parsed.index = exactly(1, "[", "]")[0];
    for (ValueId& arg : parsed.args) {
      if (in_.peek() == '%') arg = value();
    }
    if (parsed.is(OpKind::Constant) || parsed.is(OpKind::Random)) {
      parsed.literal =
          is_float(parsed.dtype) ? Scalar::of_real(in_.real()) : Scalar::of_integer(in_.integer());
    }
    if (parsed.is(OpKind::Dot) && in_.accept("roughly")) parsed.literal = Scalar::of_real(1);
    if (in_.accept("over")) {
      while (const auto axis = in_.accept_name("i")) parsed.axes |= axis_bit(known_axis(*axis));
    }
    if (in_.accept("if")) parsed.mask = value();
    parsed.in_bits = in_.accept("bits");
    parsed.ordered = in_.accept("ordered");
    if (in_.accept("else")) parsed.message = intern_message(in_.text());
    parsed.support = support_of(parsed, loop_);
    return parsed;
  }

  Loop loop() {
    loop_.device = device();
    list("(", ")", [&] {
      if (in_.name("i") != loop_.rank()) in_.error("expected i", loop_.rank());
      if (loop_.rank() == kMaxRank) in_.error("a loop has at most ", kMaxRank, " axes");
      in_.expect("<");
      loop_.extents.push_back(expression());
    });
    std::ignore = loop_.points(loop_.all_axes()) * kLargestElement;
    in_.expect("{");
    while (in_.start_statement() && in_.peek() != '}') {
      const auto name = in_.accept_name("%");
      if (name) in_.expect("=");
      loop_.ops.push_back(op());
      if (name) values_[*name] = loop_.size() - 1;
      in_.end_statement();
    }
    in_.expect("}");
    values_.clear();
    return std::exchange(loop_, {});
  }

  Program program_;
  Node next_;  // It collects the statements that precede the next node.
  std::set<BufferId> declared_;
  std::vector<std::pair<BufferId, size_t>> mentioned_;
  std::vector<size_t> node_starts_;  // Offsets in the text.
  size_t statement_start_ = 0;
};

}  // namespace

Program parse_program(std::string_view text) { return Parser(text).program(); }
Program read_program(std::string_view text) { return Parser(text).verified_program(); }

}  // namespace fw
