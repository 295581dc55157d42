#pragma once

#include "ir/loop.h"

namespace fw {

// Tells whether a large loop multiplies several elements of one buffer, as taps of a window.
bool is_stencil(const Loop& loop);

// Tells whether each lane of a vector along that axis has weights of its own.
bool has_channels_along(const Loop& stencil, int axis);
// Gives the lanes of such a stencil on a GPU. Narrow vectors leave registers for more neighbours.
int stencil_width(const Loop& stencil);

// Has each point of a stencil compute a few neighbours, which share most loads. Gives nothing for
// any other loop.
std::optional<Loop> with_neighbouring_windows(const Loop& loop, int vector_axis);

// Has each point compute a few rows, if these share loads of their columns' values, as of a norm's.
std::optional<Loop> with_rows_together(const Loop& loop, int vector_axis);

}  // namespace fw
