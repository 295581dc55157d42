// Helpers for std::variant.
#pragma once

#include <type_traits>
#include <variant>

namespace fw {

// Joins lambdas into one visitor for a variant.
template <class... Case>
struct Overloaded : Case... {
  using Case::operator()...;
};
template <class... Case>
Overloaded(Case...) -> Overloaded<Case...>;

// Gives the alternative that a variant holds if it is a Kind or derives from one, and else null.
template <class Kind, class Variant>
auto* as(Variant& any) {
  using Result = std::conditional_t<std::is_const_v<Variant>, const Kind, Kind>;
  return std::visit(
      []<class Own>(Own& own) -> Result* {
        if constexpr (std::is_base_of_v<Kind, Own>) return &own;
        return nullptr;
      },
      any);
}

}  // namespace fw
