#include "tiling/gpu/planner.h"

namespace fw {
namespace {

constexpr int kSpareRegisters = 4;

// Picks the access to align vectors to. Loads can be wide wherever they start, and stores cannot.
const Access* anchor_of(const Profile& profile, int axis) {
  const Access* leading = profile.leading(axis);
  const Access* store = profile.leading(axis, true);
  return store != nullptr && 4 * store->bytes >= leading->bytes ? store : leading;
}

}  // namespace

bool GpuPlanner::covers(const GpuReduction& tiling) const {
  return vector_count(loop, tiling, tiling.reduction_axes)->range.high <=
         int64_t{tiling.reduction_threads} * tiling.unroll * tiling.cluster;
}

int GpuPlanner::preferred_unroll(const Mapping& tiling) const {
  const int wanted = tiling.vector_width == 1 ? 8 : 4;
  const int most = loop.size() > 200 ? 1 : wanted;
  return std::clamp(wanted / std::max(1, profile.streams()),
                    std::min(most, profile.streams() > 4 ? 1 : 2), most);
}

int GpuPlanner::widest_vector() const {
  const auto stores_bits = [](const Op& op) { return op.in_bits && op.is(OpKind::Store); };
  if (std::ranges::any_of(loop.ops, stores_bits)) return 8;
  std::array<double, 9> bytes_by_size{};
  for (const Access& access : profile.accesses) bytes_by_size[access.element_size] += access.bytes;
  const double narrow = bytes_by_size[1] + bytes_by_size[2];
  if (narrow >= bytes_by_size[4] && 3 * narrow >= bytes_by_size[8]) return 8;
  return 3 * (narrow + bytes_by_size[4]) >= bytes_by_size[8] ? 4 : 2;
}

int GpuPlanner::aligned_width_of(const Access& access, int axis, int vector_width) const {
  const Op& op = loop.ops[access.value];
  if (!profile.buffers[op.buffer].aligned) return 1;
  const Expr row_start = op.index - loop.axis(axis);
  while (!is_multiple(row_start, vector_width) || !is_multiple(loop.extents[axis], vector_width))
    vector_width /= 2;
  return vector_width;
}

int GpuPlanner::aligned_width_of(int axis) const {
  const Access* anchor = anchor_of(profile, axis);
  return anchor == nullptr ? 1 : aligned_width_of(*anchor, axis, widest_vector());
}

void GpuPlanner::choose_vector_width(Mapping& tiling, bool is_keyed) const {
  const Access* anchor = anchor_of(profile, tiling.vector_axis);
  if (anchor == nullptr) return;
  if (passes.has_atomics) {
    const auto adds_four = [&](const Access& access) {
      const Op& op = loop.ops[access.value];
      return !op.is_scatter() || (op.combine == Combine::Sum && op.dtype == DType::F32 &&
                                  stride_along(op.index, tiling.vector_axis) == 1 &&
                                  aligned_width_of(access, tiling.vector_axis, 4) == 4);
    };
    if (target.architecture.has_vector_atomics && std::ranges::all_of(profile.accesses, adds_four))
      tiling.vector_width = 4;
    return;
  }
  const int widest = widest_vector();
  tiling.vector_width = aligned_width_of(tiling.vector_axis);
  if ((2 * tiling.vector_width >= widest && tiling.vector_width > 1) || passes.has_scan ||
      passes.subrow_axis != kNone ||
      loop.extents[tiling.vector_axis]->hint < (is_keyed ? 4 * widest : kShortestShiftedRow))
    return;
  const Op& op = loop.ops[anchor->value];
  // A thread with column accumulators must meet the same columns in every row.
  const bool keeps_columns =
      is_keyed ? !anchor->is_store
               : (passes.reduced != 0 && !tiling.is_along_rows()) || profile.column_words() > 0;
  if (!keeps_columns && !op.index->has_indirect && profile.buffers[op.buffer].aligned) {
    tiling.vector_width = widest;
    const Expr row_start = op.index - loop.axis(tiling.vector_axis);
    tiling.peels = tiling.is_along_rows() &&
                   loop.extents[tiling.vector_axis]->range.low >= kShortestShiftedRow / 2;
    // Long rows may be divided into strips, which must not share a cache line.
    const int unit =
        loop.extents[tiling.vector_axis]->hint > 128 * widest && !tiling.is_along_rows() ? 8 : 1;
    tiling.shift = tiling.peels ? mod(row_start + widest - 1, widest) - (widest - 1)
                                : mod(row_start, widest * unit);
  } else if (!anchor->is_store) {
    tiling.vector_width = widest;
  }
}

void GpuPlanner::fit_subrows(Mapping& tiling) const {
  if (passes.subrow_axis == kNone) return;
  const int64_t padded = power_of_two_above(loop.extents[passes.subrow_axis]->hint);
  tiling.vector_width = std::max(tiling.vector_width, static_cast<int>(padded / kWarp));
  tiling.subrow_vectors = static_cast<int>(ceil_quotient(padded, tiling.vector_width));
}

void GpuPlanner::choose_splits(GpuReduction& tiling, int registers) const {
  const int64_t blocks =
      ceil_quotient(vectors(tiling, tiling.parallel_axes), tiling.parallel_threads);

  tiling.blocks_per_sm =
      std::clamp(kRegistersPerSm / ((registers + kSpareRegisters) * tiling.threads()), 1, 4);
  const int64_t wanted = int64_t{target.sms} * tiling.blocks_per_sm / blocks;
  const int64_t possible =
      vectors(tiling, tiling.reduction_axes) / (int64_t{tiling.reduction_threads} * tiling.unroll);
  tiling.splits = static_cast<int>(std::max<int64_t>(1, std::min(wanted, possible)));
}

}  // namespace fw
