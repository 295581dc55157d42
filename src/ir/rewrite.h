#pragma once

#include <functional>

#include "ir/builder.h"
#include "ir/program.h"

namespace fw {

// Where the axes of one loop go in another: axis k becomes the expression values[k], and ops
// that span it span sets[k].
struct AxisMap {
  std::vector<Expr> values;
  std::vector<AxisSet> sets;

  static AxisMap identity(const Loop& loop);
  static AxisMap onto(std::vector<Expr> values);
  [[nodiscard]] AxisSet operator()(AxisSet set) const;
};

// Decides what an op turns into. It gets the op's id in the source loop, and the op in terms of
// the new loop; returning nothing adds that op as it is.
using Intercept = std::function<std::optional<ValueId>(ValueId source, Op& op)>;

// Copies the ops of `source` into `builder`, and returns their new ids.
std::vector<ValueId> copy_ops(LoopBuilder& builder, const Loop& source, const AxisMap& map,
                              const Intercept& intercept = {});

// Copies only what `roots` need, and gives their new ids.
std::vector<ValueId> copy_values(LoopBuilder& builder, const Loop& source, const AxisMap& map,
                                 std::vector<ValueId> roots, const Intercept& intercept = {});

// Rewrites `loop` over new axes.
Loop reindexed(const Loop& loop, std::vector<Expr> extents, const AxisMap& map);
// Gives `loop` with each op edited by `intercept`.
Loop rewritten(const Loop& loop, const Intercept& intercept);
// Gives `loop` with its symbols replaced.
Loop with_sizes(const Loop& loop, const Replace& replace);

// Finds the point of `axes` at which `access` is `element`, if it covers [0, numel) densely.
std::optional<AxisMap> point_accessing(const Loop& loop, Expr access, AxisSet axes, Expr element,
                                       Expr numel);

// These replace each buffer that is read by stand_ins[buffer].
void redirect(std::vector<Argument>& arguments, const std::vector<BufferId>& stand_ins);
void redirect(Node& node, const std::vector<BufferId>& stand_ins);

// Makes a loop that copies `from` into `to`, a view of `target`.
Loop copy_loop(const View& from, const View& to, const Buffer& target);

// Finds the view that has this index(), if there is one.
std::optional<View> view_at(BufferId buffer, const std::vector<Expr>& sizes, Expr index);

// Views what `repeated` holds with each head once, if `copy` does no more than repeat them.
std::optional<View> before_repeating_heads(const View& repeated, const Loop& copy,
                                           const Buffer& buffer);

// Axis `axis` becomes (extent / inner) by `inner`. The inner part is a new last axis.
struct AxisSplit {
  std::vector<Expr> extents;
  AxisMap map;
};
AxisSplit split_axis(const Loop& loop, int axis, Expr outer, Expr inner);

}  // namespace fw
