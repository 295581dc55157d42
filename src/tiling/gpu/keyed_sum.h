#pragma once

#include "tiling/analysis/profile.h"

namespace fw {

// A loop whose reductions all have the form sum(key == row ? term : 0), as an embedding's gradient
// has. Only the row varies along the row axes, so sorting by key spares trying every row.
struct KeyedSum {
  ValueId key;
  ValueId match;  // key == row.
  std::vector<int> row_axes;
  std::vector<int> column_axes;
  std::vector<ValueId> asserts;  // Those that vary as the key does.
};
std::optional<KeyedSum> find_keyed_sum(const Loop& loop, const Passes& passes);

// For a loop that is known to be one.
KeyedSum keyed_sum_of(const Loop& loop, const Passes& passes);

// The size of the prelude's Tally.
inline int64_t histogram_bytes(int64_t rows, const Tiling& tiling) {
  return 4 * (rows * tiling.copies + 1) * tiling.columns_per_block;
}

// None if it is no keyed sum, or has too many terms or rows for 32 bits.
std::vector<Choice> keyed_choices(const Profile& profile, const Target& target);

}  // namespace fw
