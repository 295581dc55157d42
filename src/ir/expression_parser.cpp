#include "ir/expression_parser.h"

namespace fw {
namespace {

// Products are multiplied out, so a short text could else ask for any amount of memory.
constexpr size_t kMostTerms = 1000;
constexpr int kMostFactors = 200;

}  // namespace

std::vector<Expr> ExpressionParser::expressions(std::string_view open, std::string_view close) {
  std::vector<Expr> items;
  list(open, close, [&] { items.push_back(expression()); });
  return items;
}

std::vector<Expr> ExpressionParser::exactly(size_t wanted, std::string_view open,
                                            std::string_view close) {
  auto items = expressions(open, close);
  if (items.size() != wanted) in_.error("expected ", wanted, " expressions, not ", items.size());
  return items;
}

Expr ExpressionParser::expression() {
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

Expr ExpressionParser::term() {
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

Expr ExpressionParser::factor() {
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

int ExpressionParser::known_axis(int id) {
  if (id >= loop_.rank()) in_.error("i", id, " is not an axis here");
  return id;
}

ValueId ExpressionParser::value() {
  const int name = in_.name("%");
  if (!values_.contains(name)) in_.error("%", name, " is not defined");
  return values_[name];
}

}  // namespace fw
