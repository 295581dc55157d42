#pragma once

#include "ir/builder.h"
#include "ir/program.h"

namespace fw {

// The mask of a grouped matmul's dots: first <= position < end. The position is a row, or a place
// along K. The bounds are data, and each group starts where the one before it ends.
struct Groups {
  // Gives nothing if the mask has another form.
  static std::optional<Groups> of(const Loop& loop, ValueId mask);

  ValueId first;
  ValueId end;
  Expr position;
  AxisSet axes;  // These number the groups. A single group has none.
};

// Adds such a mask, for the group of that number in the list `ends`.
ValueId add_group_mask(LoopBuilder& builder, const View& ends, Expr group, Expr position);
// Gives a loop that raises if a group ends before it starts.
Loop check_of_groups(const View& ends, DeviceId device);

}  // namespace fw
