#include "codegen/index_text.h"

#include "support/cancellation.h"
#include "support/error.h"
#include "support/text.h"
#include "symbolic/magnitude.h"

namespace fw {
namespace {

using Kind = Expr::Kind;

// A longer subexpression gets a name. Spelled out at each use, nested divisions grow exponentially.
constexpr size_t kLongestUnnamed = 200;

struct Speller {
  std::string spell(Expr e) {
    const auto is_plain = [&] {
      return is_nonnegative(e->operands[0]) && is_nonnegative(e->operands[1]);
    };
    switch (e->kind) {
      case Kind::Constant:
        return e->number == INT64_MIN ? "(-9223372036854775807 - 1)" : cat(e->number);
      case Kind::Symbol: return cat("s", e->number);
      case Kind::Axis:
        return is_wide ? cat("idx(", variables[e->number], ")") : variables[e->number];
      case Kind::Indirect: return cat("idx(", indirect(static_cast<ValueId>(e->number)), ")");
      case Kind::Within: bug("an assumption reached code generation");
      case Kind::Div: return call(is_plain() ? "quot" : "floor_div", e);
      case Kind::Mod: return call(is_plain() ? "rest" : "floor_mod", e);
      case Kind::Min: return call("least", e);
      case Kind::Max: return call("most", e);
      case Kind::Product: return join(e->operands, " * ", [&](Expr f) { return spell(f); });
      case Kind::Sum: break;
    }
    const std::string text = join(e->terms, " + ", [&](const Term& term) {
      const std::string factors = spell(term.monomial);
      return term.coefficient == 1 ? factors : cat(term.coefficient, " * ", factors);
    });
    return cat("(", text, e->number == 0 ? "" : cat(" + ", e->number), ")");
  }

  std::string call(std::string_view function, Expr e) {
    if (const auto found = std::ranges::find(named, e); found != named.end())
      return cat("part_", found - named.begin());
    const std::string left = spell(e->operands[0]);
    std::string text = cat("fw::", function, "(", left, ", ", spell(e->operands[1]), ")");
    if (text.size() <= kLongestUnnamed) return text;
    definitions += cat("const idx part_", named.size(), " = ", text, "; ");
    named.push_back(e);
    return cat("part_", named.size() - 1);
  }

  const std::vector<std::string>& variables;
  const std::function<std::string(ValueId)>& indirect;
  bool is_wide;  // Element indices and counters are ints, so C++ would compute in 32 bits.
  std::vector<Expr> named = {};
  std::string definitions = {};
};

}  // namespace

std::string index_text(Expr index, const std::vector<std::string>& variables,
                       const std::function<std::string(ValueId)>& indirect) {
  Cancellation::poll();
  Speller speller{variables, indirect,
                  magnitude(index) > kNarrowMagnitude && !index.is(Kind::Axis)};
  const std::string text = speller.spell(index);
  return speller.named.empty() ? text
                               : cat("([&] { ", speller.definitions, "return ", text, "; }())");
}

}  // namespace fw
