#include "ir/parser.h"

#include <map>
#include <set>
#include <utility>

#include "ir/builder.h"
#include "ir/canonical.h"
#include "ir/lexer.h"
#include "ir/verifier.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kDeepestNesting = 200;
// Products are multiplied out, so a short text could else ask for any amount of memory.
constexpr size_t kMostTerms = 1000;
constexpr int kLargestElement = 8;
constexpr int kMostFactors = 200;

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Program program() {
    while (in_.start_statement()) {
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
    if (in_.accept("library")) return add_node(call(Call::Role::Library));
    if (in_.accept("fallback")) return add_node(call(Call::Role::Fallback));
    if (in_.accept("service")) return add_node(call(Call::Role::Service));
    if (in_.accept("user")) return add_node(call(Call::Role::User));
    if (in_.accept("collective")) return add_node(call(Call::Role::Collective));
    if (in_.accept("wait")) return add_node(call(Call::Role::Wait));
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

  // Parses "item, item, ..." between the brackets.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    if (++depth_ > kDeepestNesting) in_.error("brackets nest deeper than ", kDeepestNesting);
    in_.expect(open);
    if (!in_.accept(close)) {
      do {
        item();
      } while (in_.accept(","));
      in_.expect(close);
    }
    --depth_;
  }

  std::vector<Expr> expressions(std::string_view open = "[", std::string_view close = "]") {
    std::vector<Expr> items;
    list(open, close, [&] { items.push_back(expression()); });
    return items;
  }

  std::vector<Expr> exactly(size_t wanted, std::string_view open, std::string_view close) {
    auto items = expressions(open, close);
    if (items.size() != wanted) in_.error("expected ", wanted, " expressions, not ", items.size());
    return items;
  }

  Expr expression() {
    Expr total = in_.accept("-") ? -term() : term();
    while (true) {
      if (in_.accept("+")) {
        total += term();
      } else if (in_.accept("-")) {
        total = total - term();
      } else {
        return total;
      }
    }
  }

  Expr term() {
    Expr total = factor();
    for (int factors = 1;; ++factors) {
      if (factors > kMostFactors) in_.error("a term may have ", kMostFactors, " factors");
      if (in_.accept("*")) {
        const Expr next = factor();
        if ((total->terms.size() + 1) * (next->terms.size() + 1) > kMostTerms)
          in_.error("a product may have ", kMostTerms, " terms when it is multiplied out");
        total *= next;
      } else if (in_.accept("/")) {
        total = floor_div(total, factor());
      } else if (in_.accept("mod")) {
        total = mod(total, factor());
      } else {
        return total;
      }
    }
  }

  Expr factor() {
    if (in_.peek() == '(') return exactly(1, "(", ")")[0];
    using Binary = Expr (*)(Expr, Expr);
    for (const auto& [name, build] : std::initializer_list<std::pair<const char*, Binary>>{
             {"min", min}, {"max", max}, {"within", Expr::within}}) {
      if (!in_.accept(name)) continue;
      const auto operands = exactly(2, "(", ")");
      return build(operands[0], operands[1]);
    }
    if (const auto id = in_.accept_name("s")) {
      if (!symbols_.contains(*id)) in_.error("s", *id, " is not declared");
      return symbols_[*id];
    }
    if (const auto id = in_.accept_name("i")) return loop_.axis(known_axis(*id));
    if (in_.peek() != '%') return in_.integer();
    const ValueId id = value();
    if (!loop_.ops[id].is(OpKind::CheckIndex)) in_.error("only a checked value can be an index");
    return Expr::indirect(id, loop_.ops[id].index);
  }

  int known_axis(int id) {
    if (id >= loop_.rank()) in_.error("i", id, " is not an axis here");
    return id;
  }

  BufferId known_buffer(int id) {
    if (!declared_.contains(id)) in_.error("b", id, " is not declared");
    return id;
  }
  BufferId known_buffer() { return known_buffer(in_.name("b")); }

  ValueId value() {
    const int name = in_.name("%");
    if (!values_.contains(name)) in_.error("%", name, " is not defined");
    return values_[name];
  }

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

  // It may be declared further down.
  BufferId other_buffer() {
    return mentioned_.emplace_back(in_.name("b"), statement_start_).first;
  }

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

  Call call(Call::Role role) {
    const int callee = in_.name("");
    Call parsed{.name = in_.text(), .callee = callee, .role = role, .arguments = arguments()};
    if (in_.accept("keywords")) {
      while (in_.peek() == '"') parsed.keywords.push_back(in_.text());
    }
    in_.expect("gives");
    parsed.results = arguments();
    if (in_.accept("ordered")) parsed.effect = Call::Effect::Ordered;
    if (in_.accept("mutates")) parsed.effect = Call::Effect::Mutates;
    while (in_.accept("updates")) parsed.updated.push_back(known_buffer());
    if (in_.accept("as")) parsed.builtin = named("a builtin", builtin_named);
    while (const auto body = in_.accept_name("body")) parsed.bodies.push_back(*body);
    if (in_.accept("unsafe")) parsed.hazard = Call::Hazard::TaggedUnsafe;
    if (in_.accept("random")) parsed.hazard = Call::Hazard::Random;
    if (role == Call::Role::Collective) {
      parsed.collective.kind = named("a collective", collective_named);
      in_.expect("among");
      parsed.collective.ranks = in_.name("");
      parsed.collective.group = in_.text();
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

  Lexer in_;
  Program program_;
  std::map<int, Expr> symbols_;
  Node next_;  // What has been said of the next node.
  Loop loop_;  // The one being read.
  std::map<int, ValueId> values_;
  std::set<BufferId> declared_;
  std::vector<std::pair<BufferId, size_t>> mentioned_;
  std::vector<size_t> node_starts_;  // Offsets in the text.
  size_t statement_start_ = 0;
  int depth_ = 0;
};

}  // namespace

Program parse_program(std::string_view text) { return Parser(text).program(); }
Program read_program(std::string_view text) { return Parser(text).verified_program(); }

}  // namespace fw
