#include "tiling/gpu/keyed_sum.h"

#include <cmath>

#include "support/containers.h"
#include "support/error.h"
#include "tiling/gpu/planner.h"

namespace fw {
namespace {

constexpr int64_t kMostTermsOrRows = INT32_MAX / 2;
constexpr int64_t kMostBins = 5120;
// Sorting a key takes as long as moving this many bytes.
constexpr double kBytesToSortOneKey = 90;
// A term is at least a burst of memory away from the next of its row.
constexpr double kLeastBytesPerTerm = 80;
// A pass of the sort, or the sums after it, take as long as so many empty launches.
constexpr double kLaunchesPerStep = 3;
constexpr int kManyLoadsOfTerm = 5;
constexpr int kMostHistogramColumns = 8;
constexpr int64_t kCellsForCopies = 4096;
constexpr int64_t kBytesOfTables = 16 << 10;  // A block has several tables if they fit in so much.
// The times for a warp's 32 terms: its turn at the histogram, and the SM's work on keys and data.
constexpr double kNsForTurn = 66;
constexpr double kNsToMatchKeys = 27;
constexpr double kNsForColumn = 3;
constexpr double kNsForLine = 1.5;
constexpr double kNsForCell = 0.2;  // This clears and stores one cell.

// Gives the axes that `index` counts through in row-major order, from 0.
std::optional<std::vector<int>> counted_axes(const Loop& loop, Expr index) {
  std::vector<int> axes = axes_in(index->axes);
  std::ranges::stable_sort(axes, std::greater<>(),
                           [&](int axis) { return stride_along(index, axis).value_or(0)->hint; });
  Expr flat = 0;
  for (const int axis : axes) flat = flat * loop.extents[axis] + loop.axis(axis);
  return flat == index ? std::optional(axes) : std::nullopt;
}

ValueId match_of(const Loop& loop, const Op& reduction) {
  const Op& chosen = loop.ops[reduction.args[0]];
  if (!reduction.is(OpKind::Reduce) || reduction.combine != Combine::Sum ||
      !chosen.is(OpKind::Select))
    return kNone;
  const Op& otherwise = loop.ops[chosen.args[2]];
  const bool adds_nothing = otherwise.is(OpKind::Constant) && otherwise.literal == Scalar();
  return adds_nothing && loop.ops[chosen.args[0]].is(OpKind::Eq) ? chosen.args[0] : kNone;
}

class KeyedPlanner : GpuPlanner {
 public:
  KeyedPlanner(const Profile& profile, const Target& target, const KeyedSum& sum)
      : GpuPlanner(profile, target), sum_(sum), terms_(loop.points(passes.reduced)) {
    for (const int axis : sum.row_axes) rows_ *= loop.extents[axis];
  }

  [[nodiscard]] std::vector<Choice> choices() const {
    if (max(terms_, rows_)->range.high > kMostTermsOrRows) return {};
    if (sum_.has_own_keys) return row_tables();
    std::vector<Choice> found = {sorted()};
    for (int columns = kMostHistogramColumns; columns > 0; --columns) {
      if (auto choice = histogram(columns)) found.push_back(std::move(*choice));
    }
    return found;
  }

  [[nodiscard]] Estimate estimate(const SortedSum& tiling) const {
    Estimate total = streaming();
    const auto terms = static_cast<double>(terms_->hint);
    const double launches_ns = kLaunchesPerStep * target.launch_ns;
    total.ns =
        std::max(total.ns, terms * kLeastBytesPerTerm / target.bytes_per_ns) + launches_ns +
        tiling.sort_passes * (launches_ns + terms * kBytesToSortOneKey / target.bytes_per_ns);
    // The sort has up to two copies of keys and positions, and each run has a row of sums.
    const int64_t row = vectors(Mapping(), sum_.column_axes);
    total.workspace_bytes = 4 * (2 * terms_->hint * std::min(tiling.sort_passes, 2) +
                                 terms_->hint / tiling.run_length * row + rows_->hint +
                                 int64_t{tiling.sort_blocks} * tiling.sort_bins);
    return total;
  }

  [[nodiscard]] Estimate estimate(const Histogram& tiling) const {
    const int64_t width = vectors(Mapping(), sum_.column_axes);
    const auto strips = static_cast<double>(ceil_quotient(width, tiling.columns_per_block));
    const double steps = strips * static_cast<double>(terms_->hint) / kWarp;
    const double blocks = strips * tiling.splits;
    const double slots = target.sms * tiling.blocks_per_sm;
    const Access* leading = profile.leading(tiling.vector_axis);
    const int64_t term_bytes = width * (leading != nullptr ? leading->element_size : 4);
    const double lines = std::min<double>(kWarp, static_cast<double>(term_bytes) / 4);
    const double step_ns = std::max(
        kNsToMatchKeys, kNsForLine * (lines + 4) + kNsForColumn * tiling.columns_per_block);
    const double cells = static_cast<double>(tiling.bytes(rows_->range.high)) / 4;
    Estimate estimate = streaming();
    estimate.ns =
        std::max({estimate.ns, steps / std::min(slots, blocks) * kNsForTurn,
                  steps / std::min<double>(target.sms, blocks) * step_ns}) +
        cells * (kNsForCell * std::ceil(blocks / slots) + 8 * blocks / target.bytes_per_ns) +
        kLaunchesPerStep * target.launch_ns;
    return estimate;
  }

  [[nodiscard]] Estimate estimate(const RowTables& /*tiling*/) const {
    const auto columns = static_cast<double>(vectors(Mapping(), sum_.column_axes));
    const double steps = std::ceil(static_cast<double>(terms_->hint) / kWarp);
    Estimate total = streaming();
    total.ns =
        target.launch_ns + target.latency_ns +
        std::max({total.ns, steps * kNsForTurn, columns * steps * kNsToMatchKeys / target.sms});
    return total;
  }

 private:
  [[nodiscard]] std::vector<Choice> row_tables() const {
    const auto is_sum = [](const Op& op) { return op.is(OpKind::Reduce); };
    RowTables tiling{{profile.mapping_along(sum_.row_axes.back())}, sum_};
    tiling.vector_width = aligned_width_of(tiling.vector_axis);
    const int64_t bytes = 4 * tiling.pitch(rows_->range.high);
    if (bytes > room_for_tiles(target, 1) || std::ranges::count_if(loop.ops, is_sum) != 1 ||
        std::ranges::find_if(loop.ops, is_sum)->dtype != DType::F32)
      return {};
    tiling.reduction_threads = kWarp;
    tiling.parallel_threads = static_cast<int>(std::clamp<int64_t>(kBytesOfTables / bytes, 1, 4));
    tiling.unroll = clamp_to_power_of_two(ceil_quotient(terms_->hint, kWarp), 1, 8);
    return {{tiling, estimate(tiling)}};
  }

  [[nodiscard]] GpuMapping mapping() const {
    return {profile.mapping_along(sum_.column_axes.empty() ? kNone : sum_.column_axes.back())};
  }

  [[nodiscard]] Choice sorted() const {
    SortedSum tiling{mapping()};
    tiling.sum = sum_;
    choose_vector_width(tiling, true);
    // Threads share a row's terms only as far as they are needed to fill the GPU.
    const int64_t average = ceil_quotient(terms_->hint, std::max<int64_t>(1, rows_->hint));
    const int64_t to_fill = busy_threads() / vectors(tiling, tiling.parallel_axes);
    tiling.reduction_threads = clamp_to_power_of_two(std::min(to_fill, average / 8), 1, kWarp);
    // Left to itself, the compiler would save registers by making the loads wait for each other.
    if (average >= 8) tiling.blocks_per_sm = 4;
    tiling.parallel_threads = kBlock / tiling.reduction_threads;
    tiling.unroll = clamp_to_power_of_two(average / tiling.reduction_threads, 2, 4);
    // More threads hide latency better than more terms do, if these are rare or take many
    // registers.
    const auto is_of_term = [&](const Op& op) {
      return op.is(OpKind::Load) && passes.is_inner(op);
    };
    if (to_fill == 0 && (std::ranges::count_if(loop.ops, is_of_term) >= kManyLoadsOfTerm ||
                         terms_->hint < rows_->hint / 4)) {
      tiling.unroll = 1;
      tiling.blocks_per_sm = 8;
    }
    // A row with all the terms then has about as many runs as a run has terms.
    const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(terms_->hint)));
    tiling.run_length =
        std::max(clamp_to_power_of_two(root / 4, 16, 1024), 64 * (tiling.reduction_threads - 1));
    plan_sort(tiling);
    return {tiling, estimate(tiling)};
  }

  [[nodiscard]] std::optional<Choice> histogram(int columns) const {
    Histogram tiling{mapping()};
    tiling.sum = sum_;
    const int64_t rows = rows_->range.high;
    const int64_t width = vectors(tiling, sum_.column_axes);
    tiling.columns_per_block = columns;
    tiling.copies =
        static_cast<int>(std::min<int64_t>(power_of_two_below(kCellsForCopies / rows), kWarp));
    const int64_t bytes = tiling.bytes(rows);
    const auto sums = [](const Op& op) { return op.is(OpKind::Reduce); };
    if (columns > width || bytes > room_for_tiles(target, 1) ||
        std::ranges::count_if(loop.ops, sums) != 1 ||
        std::ranges::find_if(loop.ops, sums)->dtype != DType::F32)
      return std::nullopt;
    if (columns >= 4 && sum_.column_axes.size() == 1)
      tiling.vector_width = static_cast<int>(power_of_two_above(columns));
    tiling.blocks_per_sm = columns <= 4 ? 3 : 2;
    while (bytes > room_for_tiles(target, tiling.blocks_per_sm)) --tiling.blocks_per_sm;
    // Each warp needs one of a block's 16 barriers.
    tiling.reduction_threads = kWarp * std::array{15, 12, 10}[tiling.blocks_per_sm - 1];
    tiling.unroll = 4;
    const int64_t strips = ceil_quotient(width, columns);
    const int64_t trips = ceil_quotient(terms_->hint, int64_t{tiling.threads()} * tiling.unroll);
    const int64_t slots = int64_t{target.sms} * tiling.blocks_per_sm;
    tiling.splits = static_cast<int>(std::max<int64_t>(1, std::min(slots / strips, trips / 2)));
    return Choice{tiling, estimate(tiling)};
  }

  // Estimates what the terms and the rows cost, apart from bringing them together.
  [[nodiscard]] Estimate streaming() const {
    double bytes = 0;
    for (const Access& access : profile.accesses) {
      bytes += access.bytes;
      // Terms come in any order, so each fetches a sector for every column that lies apart.
      const Op& op = loop.ops[access.value];
      if (passes.is_inner(op) && !sum_.column_axes.empty() &&
          profile.stride(access, sum_.column_axes.back()) * access.element_size >= kSectorBytes)
        bytes += profile.points(op.support | passes.reduced) * kSectorBytes * target.cache_cost;
    }
    double ops = 0;
    for (const Op& op : loop.ops) {
      const bool is_for_a_match = passes.is_inner(op) && has_axis(op.support, sum_.row_axes[0]);
      if (!is_for_a_match) ops += info(op.kind).cost * profile.points(op.support);
    }
    const double compute = ops / target.ops_per_ns;
    return {std::max(bytes / target.bytes_per_ns, compute), bytes, compute};
  }

  void plan_sort(SortedSum& tiling) const {
    const int64_t keys = rows_->range.high + 1;
    const int64_t most_bins = std::min({kMostBins, std::max<int64_t>(1024, terms_->hint / 64),
                                        room_for_tiles(target, 1) / 4 / SortedSum::kPlacingWarps});
    for (tiling.sort_passes = 1;; ++tiling.sort_passes) {
      tiling.sort_bins =
          1 + static_cast<int>(std::pow(static_cast<double>(keys), 1.0 / tiling.sort_passes));
      if (tiling.sort_bins <= most_bins) break;
    }
    const int64_t resident = std::clamp<int64_t>(
        room_for_tiles(target, 1) / (int64_t{4} * SortedSum::kPlacingWarps * tiling.sort_bins), 1,
        4);
    tiling.sort_blocks = static_cast<int>(std::clamp<int64_t>(
        terms_->hint / std::max(1024, 2 * tiling.sort_bins), 1, resident * target.sms));
  }

  const KeyedSum& sum_;
  Expr terms_;
  Expr rows_ = 1;
};

}  // namespace

std::optional<KeyedSum> find_keyed_sum(const Loop& loop, const Passes& passes) {
  if (!passes.can_split() || passes.subrow_axis != kNone) return std::nullopt;
  KeyedSum sum;
  std::vector<ValueId> selections;
  for (const ValueId root : passes.roots[0]) {
    const Op& op = loop.ops[root];
    if (op.is(OpKind::Assert)) {
      sum.asserts.push_back(root);
      continue;
    }
    const ValueId match = match_of(loop, op);
    if (match == kNone || (sum.match != kNone && match != sum.match)) return std::nullopt;
    sum.match = match;
    selections.push_back(op.args[0]);
  }
  if (sum.match == kNone) return std::nullopt;
  sum.key = loop.ops[sum.match].args[0];
  const Op& row = loop.ops[loop.ops[sum.match].args[1]];
  const auto row_axes = row.is(OpKind::Index) ? counted_axes(loop, row.index) : std::nullopt;
  const AxisSet of_key = loop.ops[sum.key].support;
  const auto varies_apart = [&](ValueId check) {
    return (loop.ops[check].axes & ~passes.reduced & ~of_key) != 0;
  };
  if (!row_axes || row_axes->empty() || passes.is_inner(row) || (of_key & row.support) != 0 ||
      std::ranges::any_of(sum.asserts, varies_apart))
    return std::nullopt;
  sum.has_own_keys = (of_key & ~passes.reduced) != 0;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    const bool is_for_a_match = value == sum.match || contains(selections, value);
    if (passes.is_inner(op) && (op.support & row.support) != 0 && !is_for_a_match)
      return std::nullopt;
  }
  sum.row_axes = *row_axes;
  sum.column_axes = axes_in(loop.all_axes() & ~passes.reduced & ~row.support);
  return sum;
}

std::vector<Choice> keyed_choices(const Profile& profile, const Target& target) {
  const auto sum = find_keyed_sum(profile.loop, profile.passes);
  return sum ? KeyedPlanner(profile, target, *sum).choices() : std::vector<Choice>();
}

Estimate estimate_keyed(const Profile& profile, const SortedSum& tiling, const Target& target) {
  return KeyedPlanner(profile, target, tiling.sum).estimate(tiling);
}

Estimate estimate_keyed(const Profile& profile, const Histogram& tiling, const Target& target) {
  return KeyedPlanner(profile, target, tiling.sum).estimate(tiling);
}

Estimate estimate_keyed(const Profile& profile, const RowTables& tiling, const Target& target) {
  return KeyedPlanner(profile, target, tiling.sum).estimate(tiling);
}

}  // namespace fw
