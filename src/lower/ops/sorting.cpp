// Sorting of rows that fit a block.

#include "lower/helpers/sort_keys.h"

namespace fw {
namespace {

// `arg` is the index of the dimension, which the direction follows.
Rule sort(int arg) {
  return [arg](const Site& site) {
    const SortKeys keys(site, site.tensor(0), site.dim(arg, site.tensor(0).rank()),
                        site.flag(arg + 1));
    // A later call must not meet a long row with a quadratic kernel.
    decline_unless(
        (keys.is_short() || keys.fits_block(kLongestSortedOnGpu)) && keys.length().constant(),
        "its rows are long, or their length varies");
    keys.give(keys.sorted());
  };
}

}  // namespace

void add_sorting_rules(Rules& rules) {
  rules.add("sort.default", sort(1));
  rules.add("sort.stable", sort(2));
}

}  // namespace fw
