// Chooses the tiles of a matrix product.

#include "tiling/product_tiling.h"

#include <bit>
#include <cmath>
#include <memory>
#include <numeric>

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"
#include "tiling/product_cost.h"
#include "tiling/rewrites.h"

namespace fw {
namespace {

constexpr auto kTileRows = std::to_array({256, 128, 64, 32, 16});
constexpr auto kTileColumns = std::to_array({256, 192, 128, 96, 64, 48, 32, 16});
constexpr int kRowsOfGroup = 64;
constexpr int kFragment = 16;
constexpr int kMostSumsOfThread = 128;
constexpr int kMostStages = 12;
constexpr int kFewestStepsInPart = 4;
// What a thread loads before it computes.
constexpr int kMostHeldBytes = 192;

struct Candidate {
  ProductTiling shape;
  int splits;
  Estimate estimate;
};

// Its vectors must not span two column axes, and a warp must cover a piece.
int epilogue_lanes(const Profile& profile, const Product& product) {
  if (product.columns.empty()) return 1;
  const Loop& loop = profile.loop;
  const int axis = product.columns.back();
  const Expr extent = loop.extents[axis];
  int lanes = 8;
  for (const Access& access : profile.accesses) {
    const Op& op = loop.ops[access.value];
    if (!contains(product.passes.roots[0], access.value) || !has_axis(op.axes, axis) || op.in_bits)
      continue;
    const bool is_wide = stride_along(op.index, axis) == 1 && profile.buffers[op.buffer].aligned;
    lanes = std::min(lanes, is_wide ? std::max(4, kCopiedBytes / access.element_size) : 1);
    while (!is_multiple(op.index - loop.axis(axis), lanes)) lanes /= 2;
  }
  while (product.columns.size() > 1 && !is_multiple(extent, lanes)) lanes /= 2;
  while (product.passes.piece_axis != kNone && lanes * kWarp < extent->hint) lanes *= 2;
  return lanes;
}

class ProductPlanner {
 public:
  ProductPlanner(const Loop& loop, Product product, bool is_transposed,
                 const std::vector<Buffer>& buffers, const Target& target)
      : loop_(loop),
        product_(std::move(product)),
        is_transposed_(is_transposed),
        target_(target),
        profile_(loop, product_.passes, buffers),
        sides_(sides_of(loop, product_, buffers)),
        lanes_(epilogue_lanes(profile_, product_)),
        work_(profile_, product_, sides_, target, lanes_) {}

  [[nodiscard]] double epilogue_ops() const { return work_.epilogue_ops; }

  [[nodiscard]] bool can_pipeline() const {
    return target_.has_warp_groups() && sides_[0].has_matrices() && sides_[1].has_matrices();
  }

  [[nodiscard]] std::vector<Candidate> candidates() const {
    std::vector<Candidate> found;
    for (const bool is_pipelined : {true, false}) {
      for (const int rows : kTileRows) {
        for (const int columns : kTileColumns) {
          ProductTiling shape{is_pipelined, is_transposed_, rows, columns};
          if (is_useful(shape) &&
              (is_pipelined ? can_pipeline() && fit_groups(shape) : fit_warps(shape)))
            add_with_splits(shape, found);
        }
      }
    }
    return found;
  }

  [[nodiscard]] Plan plan_for(const Candidate& candidate) const {
    Tiling tiling;
    tiling.kind = Tiling::Kind::Product;
    tiling.product = candidate.shape;
    tiling.splits = candidate.splits;
    tiling.blocks_per_unit = candidate.shape.is_pipelined ? 1 : 0;
    tiling.starts_early =
        target_.architecture >= 90 && candidate.estimate.ns < 5 * target_.launch_ns;
    tiling.kept = axes_in(loop_.all_axes() & ~loop_.dot_axes() & ~product_.passes.serial);
    shape_epilogue(tiling);
    return {loop_, product_.passes, std::move(tiling), candidate.estimate};
  }

 private:
  [[nodiscard]] int piece_vectors() const {
    const int axis = product_.passes.piece_axis;
    if (axis == kNone) return 0;
    return static_cast<int>(power_of_two_above(ceil_quotient(loop_.extents[axis]->hint, lanes_)));
  }

  [[nodiscard]] int tile_lines(const ProductTiling& shape, int side) const {
    return (side == 0 ? shape.rows : shape.columns) * count(sides_[side].factors);
  }

  // Whether it holds whole pieces, and a tile of half its size would not cover the matrix.
  [[nodiscard]] bool is_useful(const ProductTiling& shape) const {
    const int piece = std::max(1, piece_vectors() * lanes_);
    const int smallest = shape.is_pipelined ? kRowsOfGroup : kFragment;
    return shape.columns % piece == 0 &&
           shape.rows <= std::max<double>(smallest, 2 * work_.rows - 1) &&
           shape.columns <= std::max<double>({4.0 * kFragment, 2 * work_.columns - 1, 1.0 * piece});
  }

  bool fit_groups(ProductTiling& shape) const {
    const int rows = tile_lines(shape, 0);
    const int columns = tile_lines(shape, 1);
    shape.most_blocks = target_.units;
    shape.depth = kSwizzledLineBytes / work_.element_size;
    shape.warps_down = kWarpsInGroup * (rows > kRowsOfGroup ? 2 : 1);
    // Groups can transpose only halves, in squares of one line.
    const auto can_read = [&](int side, int lines) {
      return sides_[side].is_along_depth || (work_.element_size == 2 && lines % shape.depth == 0);
    };
    // More take the registers of other warps, which a kernel with checks cannot hand over.
    const int most_sums = kMostSumsOfThread / (rows > kRowsOfGroup && !work_.may_raise ? 1 : 2);
    return rows % (shape.warps_down * kFragment) == 0 && contains(kTileColumns, columns) &&
           can_read(0, shape.rows) && can_read(1, shape.columns) &&
           rows * columns <= most_sums * shape.warps() * kWarp;
  }

  // Takes the arrangement of warps that reads least from shared memory.
  bool fit_warps(ProductTiling& shape) const {
    const int rows = tile_lines(shape, 0);
    const int columns = tile_lines(shape, 1);
    const double held =
        work_.fetching[0].held_bytes * shape.rows + work_.fetching[1].held_bytes * shape.columns;
    const int most_sums = kMostSumsOfThread / (held > 0 ? 2 : 1);
    const int wanted = rows * columns > 4 * kWarp * most_sums ? 8 : 4;
    std::pair<int, int> best(0, 0);
    for (int down = 1; rows % (down * kFragment) == 0; down *= 2) {
      for (int across = 1; down * across <= wanted; ++across) {
        const std::pair merit(down * across, -rows * across - columns * down);
        if (columns % (across * kFragment) != 0 || merit <= best) continue;
        best = merit;
        std::tie(shape.warps_down, shape.warps_across) = std::pair(down, across);
      }
    }
    // Deep steps spread the cost of a barrier, and keep more loads in flight.
    const int threads = shape.warps() * kWarp;
    const int shallowest = 2 * kCopiedBytes / work_.element_size;
    const double most_stage_bytes = (held > 0 ? 48 : 32) << 10;
    // Beyond whole lines of the cache, more blocks at one time do better than more registers.
    const auto most_held = [&] {
      return kMostHeldBytes * threads / (shape.depth > 4 * shallowest ? 3 : 1);
    };
    shape.depth = 16 * shallowest;
    while (shape.depth > shallowest &&
           (shape.depth >= 2 * work_.depth || shape.depth * held > most_held() ||
            shape.depth * (rows + columns) * work_.element_size > most_stage_bytes))
      shape.depth /= 2;
    return rows * columns <= most_sums * threads;
  }

  // Returns false if it does not fit.
  bool choose_stages(ProductTiling& shape, const ProductMemory& memory, double steps) const {
    const bool is_copied = work_.fetching[0].held_bytes + work_.fetching[1].held_bytes == 0;
    const int64_t room = target_.shared_bytes - Target::kSharedBytesOfTheSystem;
    const int fewest = shape.is_pipelined ? 3 : 2;
    const int most = shape.is_pipelined ? kMostStages : is_copied ? 4 : 2;
    shape.stages = static_cast<int>(std::clamp<double>(steps + 1, fewest, most));
    while (shape.stages > fewest && memory.bytes(shape) > room / (shape.is_pipelined ? 1 : 2))
      --shape.stages;
    return memory.bytes(shape) <= room;
  }

  void add_with_splits(ProductTiling shape, std::vector<Candidate>& found) const {
    const double column_tiles = std::ceil(work_.columns / shape.columns);
    const double tiles = work_.batch * std::ceil(work_.rows / shape.rows) * column_tiles;
    const double steps = std::ceil(work_.depth / shape.depth);
    // The tiles that are summed at one time should share much of both factors.
    shape.band = column_tiles <= 8 ? 1 : column_tiles <= 16 ? 8 : 16;
    const double slots = target_.units * (shape.is_pipelined ? 1 : 2);
    const int most = static_cast<int>(std::min(slots / tiles, steps / kFewestStepsInPart));
    // Other widths leave the launch that merges the parts with too few threads.
    const bool can_split = !work_.spans_tiles && std::has_single_bit<unsigned>(shape.columns);
    for (const int splits : {1, most / 2, most}) {
      if (splits != 1 && (splits < 2 || !can_split)) continue;
      shape.rounds_tile = splits == 1 && can_round(shape);
      const ProductMemory memory(loop_, product_, sides_, shape, splits == 1);
      const double turns = shape.is_pipelined ? std::ceil(tiles * splits / target_.units) : 1;
      if (choose_stages(shape, memory, turns * std::ceil(steps / splits)))
        found.push_back({shape, splits, estimate_product(work_, shape, splits, memory, target_)});
      if (most < 2) break;
    }
  }

  // Ops before the rounding delay the next tile. Only large tiles need the room that they save.
  [[nodiscard]] bool can_round(const ProductTiling& shape) const {
    if (product_.rounded.empty()) return false;
    const auto is_next = [&](ValueId value) {
      return loop_.ops[loop_.ops[value].args[0]].is(OpKind::Dot);
    };
    const bool has_pairs = product_.columns.size() == 1 || lanes_ > 1;
    return std::ranges::all_of(product_.rounded, is_next) ||
           (shape.is_pipelined && has_pairs &&
            tile_lines(shape, 0) * tile_lines(shape, 1) > 128 * 128);
  }

  void shape_epilogue(Tiling& tiling) const {
    const ProductTiling& shape = tiling.product;
    tiling.lanes = lanes_;
    tiling.piece_vectors = piece_vectors();
    // Few threads in a row merge their states sooner.
    const bool merges_rows = product_.folds(product_.columns) && !product_.folds(product_.rows);
    const int widest = merges_rows ? std::clamp(64 / lanes_, tiling.piece_vectors, kWarp) : kWarp;
    tiling.kept_threads = std::gcd(widest, shape.columns / lanes_);
    if (tiling.splits > 1) return;
    const double bytes = work_.epilogue_bytes + work_.dots * (shape.rounds_tile ? 2 : 4);
    const auto elements = static_cast<int>(std::min({32.0, 8.0 * lanes_, kMostHeldBytes / bytes}));
    // Seven or eleven warps share the rows evenly only if each has several trips.
    const int trips = finishing_warps(shape) * (shape.is_pipelined ? 4 : 1);
    const int rows_of_trip = shape.rows * tiling.kept_threads / kWarp / trips;
    tiling.unroll = static_cast<int>(
        power_of_two_below(std::min(elements * tiling.kept_threads / shape.columns, rows_of_trip)));
  }

  const Loop& loop_;
  Product product_;
  bool is_transposed_;
  const Target& target_;
  Profile profile_;
  std::array<Side, 2> sides_;
  int lanes_;
  ProductWork work_;
};

bool is_product(const Loop& loop) { return find_product(loop, false) || find_product(loop, true); }

// A maximum and the sum that follows it take one pass only in their online form.
Loop in_final_form(const Loop& loop) {
  Loop form = without_assumptions(loop);
  if (auto online = with_online_softmax(form)) form = std::move(*online);
  while (auto unrolled = without_repeated_dots(form)) {
    if (!is_product(*unrolled)) break;
    form = std::move(*unrolled);
  }
  return form;
}

// The epilogue's vectors lie along the columns, which decides what is left and what right.
std::unique_ptr<ProductPlanner> planner_for(const Loop& form, const std::vector<Buffer>& buffers,
                                            const Target& target) {
  std::unique_ptr<ProductPlanner> planner;
  for (const bool is_transposed : {false, true}) {
    auto product = find_product(form, is_transposed);
    if (!product) continue;
    auto other =
        std::make_unique<ProductPlanner>(form, std::move(*product), is_transposed, buffers, target);
    if (!planner || other->epilogue_ops() < planner->epilogue_ops()) planner = std::move(other);
  }
  return planner;
}

}  // namespace

bool has_product_tiling(const Loop& loop) { return is_product(in_final_form(loop)); }

std::vector<Plan> product_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target, int most) {
  if (!target.has_matrix_units()) return {};
  const Loop form = in_final_form(loop);
  const auto planner = planner_for(form, buffers, target);
  if (!planner) return {};
  auto candidates = planner->candidates();
  std::ranges::stable_sort(candidates, {}, [](const Candidate& c) { return c.estimate.ns; });
  std::vector<Plan> plans;
  for (const Candidate& candidate : std::span(candidates).first(std::min(most, count(candidates))))
    plans.push_back(planner->plan_for(candidate));
  return plans;
}

bool can_be_pipelined(const Loop& loop, const std::vector<Buffer>& buffers, const Target& target) {
  const Loop form = in_final_form(loop);
  const auto planner = planner_for(form, buffers, target);
  return planner && planner->can_pipeline();
}

std::string describe_product(const Tiling& tiling) {
  const ProductTiling& shape = tiling.product;
  return cat(
      "product, ", shape.rows, " x ", shape.columns, " x ", shape.depth, " in ", shape.stages,
      " stages, ",
      shape.is_pipelined ? "pipelined" : cat(shape.warps_down, " x ", shape.warps_across, " warps"),
      ", ", tiling.lanes, " lanes x ", tiling.unroll, shape.is_transposed ? ", transposed" : "",
      tiling.splits > 1 ? cat(", ", tiling.splits, " parts") : "");
}

}  // namespace fw
