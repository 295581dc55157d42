#pragma once

#include "ir/loop.h"

namespace fw {

// Appends ops to a loop, with CSE. It folds only where that cannot change a bit.
class LoopBuilder {
 public:
  LoopBuilder(DeviceId device, std::vector<Expr> extents);

  [[nodiscard]] const Loop& loop() const { return loop_; }
  [[nodiscard]] const Op& op(ValueId value) const { return loop_.ops[value]; }
  // Adds an axis, and gives it as a set. Its variable is loop().axis(loop().rank() - 1).
  AxisSet add_axis(Expr extent);
  // Adds several, and gives their variables and their set.
  std::pair<std::vector<Expr>, AxisSet> add_axes(const std::vector<Expr>& extents);

  // Returns kNone for an effect that can never happen.
  ValueId add(Op op);
  ValueId apply(OpKind kind, ValueId a, ValueId b = kNone, ValueId c = kNone);
  ValueId constant(Scalar value, DType type);
  ValueId cast(ValueId value, DType type);
  // Gives the conjunction of two masks, either of which may be kNone.
  ValueId both(ValueId a, ValueId b);

  // Makes a CheckIndex run even if nothing uses its value.
  void keep_check(ValueId check);
  // Keeps each check in `index` that `value` is not computed from.
  void keep_checks_of(Expr index, ValueId value);

  // Drops what no store or assert needs.
  Loop finish() &&;

 private:
  [[nodiscard]] std::optional<bool> known_truth(ValueId value) const;
  std::optional<ValueId> fold(const Op& op);
  std::optional<ValueId> fold_cast(const Op& op);
  std::optional<ValueId> fold_logic(const Op& op);
  std::optional<ValueId> fold_one_hot_sum(const Op& sum);
  ValueId share(const Op& op);

  Loop loop_;
  std::vector<ValueId> table_;  // Open addressing over loop_.ops.
};

// Computes the support that `op` has as a member of `loop`.
AxisSet support_of(const Op& op, const Loop& loop);
// Gives `op` with each value that it uses replaced by values[that value].
Op with_inputs(Op op, const std::vector<ValueId>& values);

}  // namespace fw
