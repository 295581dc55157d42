// What all kinds of tiling have in common.
#pragma once

#include "ir/loop.h"

namespace fw {

// How vectors cover a loop's points.
struct Mapping {
  // Each list is outermost first, and the vector axis is the last of its list.
  std::vector<int> parallel_axes = {};
  std::vector<int> reduction_axes = {};
  int vector_axis = kNone;
  int vector_width = 1;
  // A GPU thread has so many vectors in flight. A CPU's innermost loop, a strip, has so many.
  int unroll = 1;
  // Vectors start this far before a multiple of their width, which aligns rows of odd length.
  Expr shift = 0;
  // Vectors cover only the inside of a row, and scalars take both ends.
  bool peels = false;
  // If set, the vector axis is a sub-row, which is padded to this many vectors.
  int subrow_vectors = 0;
  // If set, the loop was rewritten so that each point has this many of a contraction's results.
  int register_tile = 0;

  // A row's vectors lie along a reduction axis. A column has an accumulator for each element.
  [[nodiscard]] bool is_along_rows() const {
    return !reduction_axes.empty() && reduction_axes.back() == vector_axis;
  }
};

// Loads that run across the vectors, and so pass through square tiles.
struct Transposition {
  std::vector<ValueId> staged = {};
  int tile_axis = kNone;  // They are contiguous along this one.
  int tile_size = 0;
};

struct Estimate {
  double ns = 0;
  double bytes = 0;          // So many move to and from main memory.
  double arithmetic_ns = 0;  // The values that vary would take so long, if nothing else took time.
  bool spills = false;
  int64_t workspace_bytes = 0;  // It counts only a workspace that grows with the data.
};

// Counts the vectors that cover `axes`, which may include the vector axis.
Expr vector_count(const Loop& loop, const Mapping& mapping, const std::vector<int>& axes);
// Counts the elements of a row that a mapping which peels leaves to scalars.
Expr peeled_elements(const Loop& loop, const Mapping& mapping);

}  // namespace fw
