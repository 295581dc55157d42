#include "tiling/gpu/staging.h"

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu/cost.h"

namespace fw {
namespace {

constexpr int64_t kGranule = 16;
constexpr int kBanks = 32;
constexpr int64_t kMostElements = 1 << 24;

// Gives the distance from point to point, if `index` walks `axes` like one axis.
std::optional<Expr> flat_stride(const Loop& loop, Expr index, const std::vector<int>& axes) {
  const auto innermost = axes.empty() ? Expr(0) : stride_along(index, axes.back());
  if (!innermost || !is_nonnegative(*innermost)) return std::nullopt;
  Expr expected = *innermost;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (stride_along(index, *axis) != expected) return std::nullopt;
    expected *= loop.extents[*axis];
  }
  return innermost;
}

// Gives a row's first and last index, if the index rises along it and with each indirect value.
std::optional<std::pair<Expr, Expr>> ends_of_row(const Loop& loop, AxisSet reduced, Expr index) {
  std::vector<Expr> extents = loop.extents;
  const Expr plain = substitute(index, [&](Expr variable) -> std::optional<Expr> {
    if (!variable.is(Expr::Kind::Indirect) || count(extents) == kMaxAxes) return std::nullopt;
    reduced |= axis_bit(count(extents));
    extents.push_back(variable->operands.back());
    return Expr::axis(count(extents) - 1, extents.back());
  });
  if (plain->has_indirect) return std::nullopt;
  std::pair ends(plain, plain);
  for (const int axis : axes_in(reduced & plain->axes)) {
    const auto stride = stride_along(plain, axis);
    if (!stride || !is_nonnegative(*stride)) return std::nullopt;
    const Expr position = Expr::axis(axis, extents[axis]);
    ends.first = ends.first - *stride * position;
    ends.second += *stride * (extents[axis] - 1 - position);
  }
  return ends;
}

std::optional<RowTile> tile_for(const Loop& loop, const Passes& passes, const RowReduction& tiling,
                                ValueId value) {
  const Op& op = loop.ops[value];
  const AxisSet parallel = loop.all_axes() & ~passes.reduced;
  if (!op.is_access() || op.in_bits || op.is_scatter() || (op.index->axes & parallel) != parallel ||
      op.index->axes == 0)
    return std::nullopt;
  const auto ends = ends_of_row(loop, passes.reduced, op.index);
  if (!ends) return std::nullopt;
  const Expr length = ends->second - ends->first + 1;
  const auto pitch =
      tiling.rows_per_block() == 1 ? length : flat_stride(loop, op.index, tiling.parallel_axes);
  if (!pitch || !length.is_size() || max(length, *pitch)->range.high > kMostElements)
    return std::nullopt;

  const bool is_dense =
      flat_stride(loop, op.index, tiling.reduction_axes) == 1 && !op.index->has_indirect;
  const bool is_sliced = tiling.cluster > 1 && length != 1;
  const bool has_whole_vectors =
      tiling.shift == 0 && is_multiple(loop.extents[tiling.vector_axis], tiling.vector_width);
  if (is_sliced && !(is_dense && (tiling.reduction_axes.size() == 1 || has_whole_vectors)))
    return std::nullopt;
  const bool is_store = op.is(OpKind::Store);
  if (is_store && !(is_dense && *pitch == length && op.mask == kNone)) return std::nullopt;
  return RowTile{op.buffer, size_of(op.dtype), is_store, is_sliced, ends->first, length, *pitch,
                 {value}};
}

// Loads whose rows touch or overlap share a tile.
bool try_joining(RowTile& tile, const RowTile& other) {
  const Expr distance = other.start - tile.start;
  if (tile.buffer != other.buffer || tile.is_store || tile.is_sliced || other.is_sliced ||
      !distance.is_size() || distance->range.high > kMostElements ||
      distance->range.low < -kMostElements || distance->hint > tile.length->hint ||
      -distance->hint > other.length->hint)
    return false;
  const Expr before = min(distance, 0);
  tile.length = max(tile.length, distance + other.length) - before;
  tile.start += before;
  extend(tile.accesses, other.accesses);
  return true;
}

std::vector<RowTile> tiles_among(const Loop& loop, const Passes& passes, const RowReduction& tiling,
                                 const std::vector<ValueId>& values) {
  std::vector<RowTile> tiles;
  for (const ValueId value : values) {
    auto own = tile_for(loop, passes, tiling, value);
    const auto joins = [&](RowTile& tile) { return try_joining(tile, *own); };
    if (own && std::ranges::none_of(tiles, joins)) tiles.push_back(std::move(*own));
  }
  return tiles;
}

}  // namespace

std::vector<ValueId> stageable_accesses(const Loop& loop, const Passes& passes,
                                        const RowReduction& tiling) {
  // Tiles form around the accesses that span a row, and the others may join those.
  std::vector<ValueId> values;
  for (const bool spans_row : {true, false}) {
    for (ValueId value = 0; value < loop.size(); ++value) {
      if (((loop.ops[value].index->axes & passes.reduced) != 0) == spans_row)
        values.push_back(value);
    }
  }
  std::vector<ValueId> found;
  for (const RowTile& tile : tiles_among(loop, passes, tiling, values)) {
    int64_t used = 0;
    for (const ValueId value : tile.accesses)
      used += loop.points(loop.ops[value].index->axes & passes.reduced)->hint;
    if (4 * used >= 3 * std::max(tile.length->hint, tile.pitch->hint)) extend(found, tile.accesses);
  }
  return found;
}

RowTiles lay_out_tiles(const Loop& loop, const Passes& passes, const RowReduction& tiling) {
  RowTiles layout{tiles_among(loop, passes, tiling, tiling.staged)};
  const int per_trip = tiling.reduction_threads * tiling.unroll * tiling.vector_width;
  for (RowTile& tile : layout.tiles) {
    const Expr elements = tile.is_sliced ? trips_per_block(loop, tiling) * per_trip
                                         : tile.pitch * (tiling.rows_per_block() - 1) + tile.length;
    tile.offset = layout.bytes;
    // One granule more allows for a start that is not aligned.
    tile.bytes = (ceil_quotient(elements->range.high * tile.element_size, kGranule) + 1) * kGranule;
    // A persistent block fetches its next tile while it works on one. With no room for that, it
    // prefetches into L2.
    const bool is_double = tiling.is_persistent() && !tiling.prefetches && !tile.is_store;
    layout.bytes += (is_double ? 2 : 1) * tile.bytes;
  }
  return layout;
}

Expr row_of_thread(const RowReduction& tiling, Expr thread) {
  const int down = tiling.reduction_threads;
  if (!tiling.spreads_rows) return floor_div(thread, down);
  const Expr warp = floor_div(thread, kWarp);
  return floor_div(warp, down) * kWarp + floor_div(mod(thread, kWarp), down) * down +
         mod(warp, down);
}

double access_cycles(const Loop& loop, const Passes& passes, const RowReduction& tiling) {
  const int down = tiling.reduction_threads;
  double cycles = 0;
  for (const RowTile& tile : tiles_among(loop, passes, tiling, tiling.staged)) {
    const int64_t width = int64_t{tiling.vector_width} * tile.element_size;
    std::vector<int64_t> words;
    for (int thread = 0; thread < kWarp; ++thread) {
      const int64_t row = tiling.spreads_rows ? thread / down * down : thread / down;
      const int64_t start = row * tile.pitch->hint * tile.element_size + thread % down * width;
      for (int64_t byte = start; byte < start + width; byte += 4) words.push_back(byte / 4);
    }
    sort_unique(words);
    std::array<int, kBanks> in_bank{};
    for (const int64_t word : words) ++in_bank[word % kBanks];
    const auto spans_vector = [&](ValueId access) {
      return has_axis(loop.ops[access].index->axes, tiling.vector_axis);
    };
    cycles += std::ranges::max(in_bank) *
              static_cast<double>(std::ranges::count_if(tile.accesses, spans_vector));
  }
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (!op.is_access() || !passes.is_inner(op) || contains(tiling.staged, value)) continue;
    // Each row of the warp has a line of its own, unless the rows are neighbours.
    const bool is_across = !tiling.parallel_axes.empty() && !tiling.spreads_rows &&
                           stride_along(op.index, tiling.parallel_axes.back()) == 1;
    cycles += (op.support & ~passes.reduced) == 0
                  ? 1
                  : 2 * (is_across ? down : std::max(1.0, double{kWarp} / down));
  }
  return cycles;
}

Expr trips_per_block(const Loop& loop, const GpuReduction& tiling) {
  return ceil_div(vector_count(loop, tiling, tiling.reduction_axes),
                  tiling.cluster * tiling.reduction_threads * tiling.unroll);
}

}  // namespace fw
