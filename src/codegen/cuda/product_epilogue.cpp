#include "codegen/cuda/product_epilogue.h"

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"
#include "tiling/product_cost.h"

namespace fw {
namespace {

constexpr int kBurstBytes = 64;
constexpr int kMergingWarps = 4;
// With fewer tiles in a row, code for those that need no masks is not worth its compile time.
constexpr int kFewestTilesForTwoVersions = 4;

std::string name_of(const Accumulator& accumulator, int state) {
  return cat(accumulator.name, "_", state);
}

}  // namespace

ProductEpilogue::ProductEpilogue(ProductWriter& writer)
    : p_(writer),
      w_(writer.w),
      product_(writer.product),
      tiling_(writer.w.tiling),
      warps_(finishing_warps(writer.shape)),
      accumulators_(w_.body.accumulators_of(0)),
      parts_(w_, part_of(0, 0, 0, 0).second) {}

int ProductEpilogue::vectors() const {
  return p_.shape.columns / (tiling_.kept_threads * tiling_.lanes);
}

std::pair<Expr, Expr> ProductEpilogue::part_of(Expr batch, Expr row, Expr warp, Expr column) const {
  Expr part = 0;
  Expr parts = 1;
  const auto count_in = [&](const std::vector<int>& axes, Expr position, Expr extent) {
    if (!product_.folds(axes)) return;
    part = part * extent + position;
    parts *= extent;
  };
  count_in(product_.batch, batch, w_.elements(product_.batch));
  count_in(product_.rows, row * warps_ + warp, p_.row_tiles() * warps_);
  count_in(product_.columns, column, p_.column_tiles());
  return {part, parts};
}

int ProductEpilogue::state_of(int row, int vector) const {
  return !folds_rows() ? row : folds_columns() ? 0 : vector;
}

void ProductEpilogue::prefetch(const ProductTile& tile, Expr thread) {
  if (product_.columns.empty()) return;
  const auto needed = needed_in_epilogue(w_.loop, product_);
  for (ValueId value = 0; value < w_.loop.size(); ++value) {
    const Op& op = w_.loop.ops[value];
    if (!needed[value] || !op.is(OpKind::Load) || op.mask != kNone || op.in_bits ||
        op.index->has_indirect || stride_along(op.index, product_.columns.back()) != 1)
      continue;
    const int elements = kBurstBytes / size_of(op.dtype);
    const int64_t in_row = ceil_quotient(p_.shape.columns, elements);
    const int64_t bursts = in_row * ((op.support & set_of(product_.rows)) != 0 ? p_.shape.rows : 1);
    Point point = tile.point;
    w_.out.open("FW_ROLLED for (idx burst = ", w_.text(thread, point), "; burst < ", bursts,
                "; burst += ", warps_ * kWarp, ")");
    const Expr burst = point.variable("burst", bursts);
    p_.place(point, "row", tile.row * p_.shape.rows + floor_div(burst, in_row), product_.rows);
    p_.place(point, "column", tile.column * p_.shape.columns + mod(burst, in_row) * elements,
             product_.columns);
    const std::string address = p_.address_of(point, op);
    w_.out.line("fw::prefetch(", address, ");");
    w_.out.close();
  }
}

void ProductEpilogue::finish(const ProductTile& tile, Expr thread, int warps) {
  Seat seat{tile, mod(thread, kWarp), floor_div(thread, kWarp), warps, false};
  const Expr columns = w_.elements(product_.columns);
  const bool has_costly_masks =
      !is_multiple(columns, folds_columns() ? p_.shape.columns : tiling_.lanes);
  if (!has_costly_masks || p_.column_tiles()->hint < kFewestTilesForTwoVersions)
    return walk_rows(seat);
  for (const bool is_inside : {true, false}) {
    seat.is_inside = is_inside;
    w_.out.open("if (", w_.text((tile.column + 1) * p_.shape.columns, tile.point),
                is_inside ? " <= " : " > ", w_.text(columns, tile.point), ")");
    walk_rows(seat);
    w_.out.close();
  }
}

void ProductEpilogue::start_states(int states) {
  for (const Accumulator& a : accumulators_) {
    for (int state = 0; state < states; ++state)
      w_.start(name_of(a, state), a.first, folds_columns() ? 0 : tiling_.lanes);
  }
}

void ProductEpilogue::store_state(const Seat& seat, const Point& point, int state) {
  const int first = folds_columns() ? 1 : tiling_.kept_threads;
  const int end = folds_rows() ? kWarp : tiling_.kept_threads;
  const Expr part = part_of(seat.tile.batch, seat.tile.row, seat.warp, seat.tile.column).first;
  for (const Accumulator& a : accumulators_) {
    const std::string name = name_of(a, state) + (folds_columns() ? "" : "[l]");
    w_.out.line("FW_LANES(", point.lanes, ") fw::merge_lanes<", first, ", ", end, ">(", name, ");");
    parts_.store(a, part, point, floor_div(mod(seat.lane, end), first), name);
  }
}

Expr ProductEpilogue::place_vector(Point& point, const Seat& seat, int vector) {
  const Expr in_tile = mod(seat.lane, tiling_.kept_threads) + vector * tiling_.kept_threads;
  p_.place(point, "column", seat.tile.column * (p_.shape.columns / tiling_.lanes) + in_tile,
           product_.columns, tiling_.lanes, seat.is_inside);
  return in_tile * tiling_.lanes;
}

void ProductEpilogue::read_results(Point& point, Expr row, Expr column) {
  const int lanes = tiling_.lanes;
  const int width = std::min(lanes, kCopiedBytes / size_of(p_.memory.result_type));
  for (int dot = 0; dot < count(product_.dots); ++dot) {
    const ValueId value = (p_.shape.rounds_tile ? product_.rounded : product_.dots)[dot];
    const std::string name = cat("v", value, point.suffix);
    const std::string parts =
        cat("sum_of_parts<", tiling_.splits, ", ", p_.memory.lines[0] * p_.memory.lines[1], ", ");
    w_.out.line("const auto ", name, " = fw::", p_.is_split() ? parts : "load<", lanes, ", ", width,
                ">(result + ", w_.text(p_.place_in_result(dot, row, column), point), ");");
    point.values[value] = {
        .text = name + (lanes > 1 ? "[l]" : "[0]"), .per_lane = lanes > 1, .is_words = lanes > 1};
  }
}

void ProductEpilogue::walk_rows(const Seat& seat) {
  const int down = kWarp / tiling_.kept_threads;
  const int per_trip = down * tiling_.unroll;
  const int states = state_of(tiling_.unroll - 1, vectors() - 1) + 1;
  const Expr first_row = seat.tile.row * p_.shape.rows;
  const Expr trips =
      min(ceil_div(w_.elements(product_.rows) - first_row, per_trip), p_.shape.rows / per_trip);
  if (folds_rows()) start_states(states);
  Point inside = seat.tile.point;
  w_.out.open("FW_ROLLED for (idx trip = ", w_.text(seat.warp, inside), "; trip < ",
              w_.text(trips, inside), "; trip += ", seat.warps, ")");
  const Expr trip = inside.variable("trip", p_.shape.rows / per_trip);
  if (!folds_rows()) start_states(states);

  std::vector<Point> rows;
  std::vector<std::vector<Point>> by_state(states);
  for (int slot = 0; slot < tiling_.unroll; ++slot) {
    const Expr row = trip * per_trip + slot * down + floor_div(seat.lane, tiling_.kept_threads);
    p_.place(rows.emplace_back(inside.nested(cat("_r", slot))), "row", first_row + row,
             product_.rows);
    for (int vector = 0; vector < vectors(); ++vector) {
      Point& point =
          by_state[state_of(slot, vector)].emplace_back(rows.back().nested(cat("_", vector)));
      read_results(point, row, place_vector(point, seat, vector));
    }
  }
  std::vector<Point> points;
  for (const auto& sharing : by_state) extend(points, sharing);
  const int sharing = count(points) / states;
  w_.emit_all(points, w_.body.work_of(0), [&](int slot) {
    const int state = slot / sharing;
    for (const Accumulator& a : accumulators_) {
      w_.accumulate(std::span(points).subspan(slot - slot % sharing, sharing), slot % sharing,
                    w_.loop.ops[a.first], name_of(a, state), !folds_columns());
    }
  });
  for (int state = 0; state < states && !folds_rows(); ++state)
    store_state(seat, rows[state], state);
  w_.out.close();

  for (int state = 0; state < states && folds_rows(); ++state) {
    Point point = seat.tile.point.nested(cat("_c", state));
    if (!folds_columns()) place_vector(point, seat, state);
    store_state(seat, point, state);
  }
}

// The first must not let it start early: its blocks would all crowd onto the few idle
// multiprocessors.
void ProductEpilogue::write_second_launch() {
  if (w_.passes.serial != 0) parts_.write_second_launch();
  if (!p_.is_split()) return;
  const int threads = kMergingWarps * kWarp;
  const int64_t rows = std::min<int64_t>(p_.shape.rows, w_.elements(product_.rows)->hint);
  const auto strips = static_cast<int>(ceil_quotient(rows * tiling_.kept_threads, threads));
  const Point root = w_.begin(p_.tiles() * strips, threads, true, false);
  const ProductTile tile = p_.locate(root, floor_div(w_.block, strips));
  w_.out.line("const fw::f32* result = ", p_.part_in_workspace(tile), ";");
  finish(tile, mod(w_.block, strips) * threads + w_.thread, strips * kMergingWarps);
  w_.out.close();
}

}  // namespace fw
