#include "ir/loop.h"

#include <bit>

#include "support/containers.h"

namespace fw {

std::vector<Expr> Loop::axes() const {
  std::vector<Expr> variables;
  variables.reserve(extents.size());
  for (int id = 0; id < rank(); ++id) variables.push_back(axis(id));
  return variables;
}

Expr Loop::points(AxisSet set) const {
  Expr total = 1;
  for (const int id : axes_in(set)) total *= extents[id];
  return total;
}

bool Loop::is_tile_program() const { return std::ranges::count(ops, OpKind::Score, &Op::kind) > 0; }

AxisSet Loop::dot_axes() const {
  AxisSet summed = 0;
  for (const Op& op : ops) summed |= op.is_product() ? op.axes : 0;
  return summed;
}

std::vector<BufferId> Loop::buffers_of(OpKind access) const {
  std::vector<BufferId> buffers;
  for (const Op& op : ops) {
    if (op.is(access)) buffers.push_back(op.buffer);
  }
  sort_unique(buffers);
  return buffers;
}

std::vector<ValueId> Loop::effects() const {
  std::vector<ValueId> values;
  for (ValueId value = 0; value < size(); ++value) {
    if (ops[value].is_effect()) values.push_back(value);
  }
  return values;
}

std::vector<bool> Loop::needed_by(const std::vector<ValueId>& roots,
                                  std::optional<OpKind> last) const {
  std::vector<bool> needed(ops.size());
  for (const ValueId root : roots) needed[root] = true;
  for (ValueId value = size() - 1; value >= 0; --value) {
    if (needed[value] && ops[value].kind != last)
      for_each_input(ops[value], [&](ValueId input) { needed[input] = true; });
  }
  return needed;
}

std::vector<std::vector<Expr>> points_within(std::span<const Expr> sizes) {
  std::vector<std::vector<Expr>> points(1);
  for (const Expr size : sizes) {
    std::vector<std::vector<Expr>> longer;
    for (const std::vector<Expr>& point : points) {
      for (int64_t step = 0; step < size->number; ++step)
        longer.emplace_back(point).emplace_back(step);
    }
    points = std::move(longer);
  }
  return points;
}

std::vector<int> axes_in(AxisSet set) {
  std::vector<int> axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

AxisSet set_of(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (const int axis : axes) set |= axis_bit(axis);
  return set;
}

}  // namespace fw
