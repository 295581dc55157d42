#include "tiling/mapping.h"

namespace fw {

Expr vector_count(const Loop& loop, const Mapping& mapping, const std::vector<int>& axes) {
  Expr total = 1;
  for (const int axis : axes) {
    const Expr extent = loop.extents[axis];
    if (axis != mapping.vector_axis) {
      total *= extent;
    } else if (mapping.peels) {
      // One vector fewer than always fits, so that a load out of step with the shift stays inside.
      total *= floor_div(extent + 1, mapping.vector_width) - 2;
    } else {
      total *= mapping.subrow_vectors > 0
                   ? mapping.subrow_vectors
                   : ceil_div(extent + mapping.shift->range.high, mapping.vector_width);
    }
  }
  return total;
}

Expr peeled_elements(const Loop& loop, const Mapping& mapping) {
  return mod(loop.extents[mapping.vector_axis] + 1, mapping.vector_width) +
         2 * mapping.vector_width - 1;
}

}  // namespace fw
