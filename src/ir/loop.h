#pragma once

#include <vector>

#include "ir/op.h"

namespace fw {

// kCpu, or the index of a CUDA device.
using DeviceId = int;
inline constexpr DeviceId kCpu = -1;

// A body in SSA form over a box of axes. One operator lowers to a few loops, and a fused kernel
// is again a loop.
//
// Axes have no order and no fixed role: each value varies along its `support`, a Reduce removes
// axes from it, and a store runs once for each point of its own `axes`. All loads see memory as
// it was before the loop.
struct Loop {
  DeviceId device = kCpu;
  std::vector<Expr> extents;
  std::vector<Op> ops;

  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] int size() const { return static_cast<int>(ops.size()); }
  [[nodiscard]] AxisSet all_axes() const { return first_axes(rank()); }
  [[nodiscard]] Expr axis(int id) const { return Expr::axis(id, extents[id]); }
  [[nodiscard]] std::vector<Expr> axes() const;
  // Counts the points that `set` spans.
  [[nodiscard]] Expr points(AxisSet set) const;

  // Gives the axes that its dots sum over. A loop that has any is a matmul or a tile program.
  [[nodiscard]] AxisSet dot_axes() const;
  // Tells whether it has a Score. Its axes then have the roles that tile_program.h gives them.
  [[nodiscard]] bool is_tile_program() const;
  // Lists the buffers that it loads or stores, sorted and without repeats.
  [[nodiscard]] std::vector<BufferId> buffers_of(OpKind access) const;
  [[nodiscard]] std::vector<ValueId> effects() const;
  // Marks the values that `roots` need, the roots among them. It does not look behind `last`.
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<ValueId>& roots,
                                            std::optional<OpKind> last = {}) const;
  bool operator==(const Loop&) const = default;
};

// Lists all points within `sizes`, which are constants, in row-major order.
std::vector<std::vector<Expr>> points_within(std::span<const Expr> sizes);

std::vector<int> axes_in(AxisSet set);
AxisSet set_of(const std::vector<int>& axes);

}  // namespace fw
