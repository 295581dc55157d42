#pragma once

#include "userkernel/assumptions.h"
#include "userkernel/triton_ir.h"

// What is known of the values of a Triton kernel, as expressions over these axes: the three program
// ids, a counter for each level of loops, and the dimensions of the value's own tile.
namespace fw::triton {

inline constexpr int kFirstLoopAxis = 3;
inline constexpr int kFirstLaneAxis = 9;
inline constexpr int kMostDimensions = 12;
inline constexpr int kAxes = kFirstLaneAxis + kMostDimensions;

// A tile's axes count from its last dimension, whose axis is kFirstLaneAxis.
inline int lane_axis(const Shape& shape, int dim) {
  return kFirstLaneAxis + static_cast<int>(shape.size()) - 1 - dim;
}
inline Expr lane(const Shape& shape, int dim) {
  return Expr::axis(lane_axis(shape, dim), shape[dim]);
}

// Holds only where all its `terms` are nonnegative, and if it is exact, everywhere there.
struct Condition {
  std::vector<Expr> terms;
  bool is_exact = true;

  static Condition unknown() { return {{}, false}; }
  static Condition that_is_nonnegative(Expr term);
  [[nodiscard]] bool is_never() const;
  [[nodiscard]] Condition negated() const;
  // Gives 1 where it holds, and else 0.
  [[nodiscard]] std::optional<Expr> as_number() const;
  friend Condition operator&(Condition a, const Condition& b);
};

struct Fact {
  // The indices of the arguments whose addresses went into it.
  std::vector<int> bases;
  // An integer, modulo its type's range, or a pointer's offset in elements.
  std::optional<Expr> value;
  Condition truth = Condition::unknown();
  // These two are set for a tensor descriptor.
  std::vector<Expr> sizes;
  std::vector<Expr> strides;

  static Fact of(std::optional<Expr> number) { return {{}, number, Condition::unknown(), {}, {}}; }
  static Fact of(Condition truth) { return {{}, {}, std::move(truth), {}, {}}; }
  // Makes a fact that knows only which addresses went into `sources`.
  static Fact made_from(const std::vector<Fact>& sources);
};

// Gives `yes` where the condition holds, and `no` elsewhere.
Fact selected(const Condition& condition, const Fact& yes, const Fact& no);

// Notes in `index` what the mask says of its parts, which lets quotients of it simplify.
Expr with_bounds(Expr index, const Condition& mask, Assumptions& assumptions);

// Gives the number that the kernel sees, if it is proved not to have wrapped around.
std::optional<Expr> unwrapped(const Fact& fact, const Type& type, Assumptions& assumptions);

// Evaluates an operation that touches no memory and has no region. Gives nothing for any other.
std::optional<Fact> computed(const Operation& op, const std::vector<Fact>& operands,
                             Assumptions& assumptions);

}  // namespace fw::triton
