#pragma once

#include "ir/program.h"

namespace fw {

// Gives each new version of a buffer the old one's memory. The old version's other readers are
// ordered first, and where that cannot be done a copy is inserted. Afterwards every update reuses
// what it updates, and every committed value lies in its input's memory.
Program place_updates(Program program);

// Tells whether `next` would fit in the memory of `old`.
bool can_stand_for(const Buffer& old, const Buffer& next);

// Tells whether no thread of `loop` can read an element of `old` after its successor in `next` is
// stored, and no exception can leave `old` half overwritten.
bool can_overwrite(const Loop& loop, BufferId old, BufferId next);

}  // namespace fw
