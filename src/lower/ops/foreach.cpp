// The _foreach_ operators, tensor by tensor.

#include "lower/site.h"

namespace fw {
namespace {

// `most_arguments` drops those that the rule for one tensor would take for something else.
Rule for_each_tensor(const Rule& rule, size_t most_arguments = 4) {
  return [rule, most_arguments](const Site& site) {
    const AtenNode& lists = site.node();
    decline_unless(!lists.origin.op.starts_with("aten._foreach_addc") || !site.is_tensor(3),
                   "its factors are in a tensor");
    for (size_t i = 0; i < lists.results.size(); ++i) {
      AtenNode single;
      single.origin = lists.origin;
      single.results = {lists.results[i]};
      for (const AtenArgument& argument : lists.arguments) {
        if (single.arguments.size() == most_arguments) break;
        const bool is_list = argument.literal.is(Argument::Kind::List);
        single.arguments.push_back(is_list ? argument.items.at(i) : argument);
      }
      rule(Site(site.lowering(), single));
    }
  };
}

}  // namespace

void add_foreach_rules(Rules& rules) {
  const auto rule_for = [&](std::string_view name) {
    return *rules.find(cat("aten.", name, ".default"));
  };
  for (const std::string_view name :
       {"abs",       "acos",       "add",   "addcdiv", "addcmul", "asin",    "atan",   "ceil",
        "clamp_max", "clamp_min",  "clone", "copy",    "cos",     "cosh",    "div",    "erf",
        "erfc",      "exp",        "expm1", "floor",   "frac",    "lerp",    "lgamma", "log",
        "log10",     "log1p",      "log2",  "max",     "maximum", "minimum", "mul",    "neg",
        "pow",       "reciprocal", "round", "rsqrt",   "sigmoid", "sign",    "sin",    "sinh",
        "sqrt",      "sub",        "tan",   "tanh",    "trunc",   "zero"}) {
    rules.add(cat("_foreach_", name), for_each_tensor(rule_for(name)));
  }
  rules.add("_foreach_norm", for_each_tensor(rule_for("linalg_vector_norm"), 2));
}

}  // namespace fw
