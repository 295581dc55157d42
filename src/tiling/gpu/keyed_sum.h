#pragma once

#include "tiling/analysis/profile.h"

namespace fw {

std::optional<KeyedSum> find_keyed_sum(const Loop& loop, const Passes& passes);

// Gives none if the loop is no keyed sum, or has too many terms or rows for 32 bits.
std::vector<Choice> keyed_choices(const Profile& profile, const Target& target);

Estimate estimate_keyed(const Profile& profile, const SortedSum& tiling, const Target& target);
Estimate estimate_keyed(const Profile& profile, const Histogram& tiling, const Target& target);
Estimate estimate_keyed(const Profile& profile, const RowTables& tiling, const Target& target);

}  // namespace fw
