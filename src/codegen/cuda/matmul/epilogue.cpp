#include "codegen/cuda/matmul/epilogue.h"

#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/matmul/cost.h"

namespace fw {
namespace {

constexpr int kBurstBytes = 64;
constexpr int kMergingWarps = 4;
// With fewer tiles in a row, a second version without masks is not worth its compile time.
constexpr int kFewestTilesForTwoVersions = 4;

std::string name_of(const Accumulator& accumulator, int state) {
  return cat(accumulator.name, "_", state);
}

}  // namespace

MatmulEpilogue::MatmulEpilogue(MatmulWriter& writer)
    : mm_(writer),
      w_(writer.w),
      matmul_(writer.matmul),
      tiling_(writer.w.tiling),
      warps_(epilogue_warps(writer.shape)),
      accumulators_(w_.body.accumulators_of(0)),
      partials_(w_, part_of(0, 0, 0, 0).second) {}

bool MatmulEpilogue::carries_states() const {
  const MatmulShape& shape = mm_.shape;
  const int64_t across = mm_.column_tiles().constant().value_or(0);
  return shape.is_warp_specialized && !mm_.is_split() && reduces_m() && !reduces_n() &&
         matmul_.batch_axes.empty() && !matmul_.has_ragged_rows && shape.raster_group == 1 &&
         across > 0 && shape.most_blocks % across == 0;
}

int MatmulEpilogue::vectors() const {
  return mm_.shape.tile_n / (tiling_.parallel_threads * tiling_.vector_width);
}

std::pair<Expr, Expr> MatmulEpilogue::part_of(Expr batch, Expr row, Expr warp, Expr column) const {
  Expr part = 0;
  Expr parts = 1;
  const auto count_in = [&](const std::vector<int>& axes, Expr position, Expr extent) {
    if (!matmul_.reduces(axes)) return;
    part = part * extent + position;
    parts *= extent;
  };
  count_in(matmul_.batch_axes, batch, w_.elements(matmul_.batch_axes));
  const Expr rows = carries_states()
                        ? min(mm_.row_tiles(), floor_div(mm_.shape.most_blocks, mm_.column_tiles()))
                        : mm_.row_tiles();
  count_in(matmul_.m_axes, row * warps_ + warp, rows * warps_);
  count_in(matmul_.n_axes, column, mm_.column_tiles());
  return {part, parts};
}

int MatmulEpilogue::state_of(int row, int vector) const {
  return !reduces_m() ? row : reduces_n() ? 0 : vector;
}

void MatmulEpilogue::prefetch(const MatmulTile& tile, Expr thread) {
  if (matmul_.n_axes.empty()) return;
  const auto needed = needed_in_epilogue(w_.loop, matmul_);
  for (ValueId value = 0; value < w_.loop.size(); ++value) {
    const Op& op = w_.loop.ops[value];
    if (!needed[value] || !op.is(OpKind::Load) || op.mask != kNone || op.in_bits ||
        op.index->has_indirect || stride_along(op.index, matmul_.n_axes.back()) != 1)
      continue;
    const int elements = kBurstBytes / size_of(op.dtype);
    const int64_t in_row = ceil_quotient(mm_.shape.tile_n, elements);
    const int64_t bursts =
        in_row * ((op.support & set_of(matmul_.m_axes)) != 0 ? mm_.shape.tile_m : 1);
    Point point = tile.point;
    w_.out.open("FW_ROLLED for (idx burst = ", w_.text(thread, point), "; burst < ", bursts,
                "; burst += ", warps_ * kWarp, ")");
    const Expr burst = point.variable("burst", bursts);
    mm_.place_row(point, "row", tile, floor_div(burst, in_row));
    mm_.place(point, "column", tile.column * mm_.shape.tile_n + mod(burst, in_row) * elements,
              matmul_.n_axes);
    const std::string address = mm_.address_of(point, op);
    w_.out.line("fw::prefetch(", address, ");");
    w_.out.close();
  }
}

void MatmulEpilogue::finish(const MatmulTile& tile, Expr thread, int warps) {
  Role role{tile, mod(thread, kWarp), floor_div(thread, kWarp), warps, false};
  const Expr columns = w_.elements(matmul_.n_axes);
  const bool has_costly_masks =
      !is_multiple(columns, reduces_n() ? mm_.shape.tile_n : tiling_.vector_width);
  if (!has_costly_masks || mm_.column_tiles()->hint < kFewestTilesForTwoVersions)
    return walk_rows(role);
  for (const bool is_inside : {true, false}) {
    role.is_inside = is_inside;
    w_.out.open("if (", w_.text((tile.column + 1) * mm_.shape.tile_n, tile.point),
                is_inside ? " <= " : " > ", w_.text(columns, tile.point), ")");
    walk_rows(role);
    w_.out.close();
  }
}

void MatmulEpilogue::start_block() {
  if (carries_states()) start_states(vectors());
}

// The block's first tile stands for all of them.
void MatmulEpilogue::finish_block(const Point& root, Expr thread) {
  if (!carries_states()) return;
  const MatmulTile first = mm_.locate(root, w_.block);
  store_column_states({first, mod(thread, kWarp), floor_div(thread, kWarp), warps_, false});
}

void MatmulEpilogue::start_states(int states) {
  for (const Accumulator& a : accumulators_) {
    for (int state = 0; state < states; ++state)
      w_.start(name_of(a, state), a.first, reduces_n() ? 0 : tiling_.vector_width);
  }
}

void MatmulEpilogue::store_state(const Role& role, const Point& point, int state) {
  const int first = reduces_n() ? 1 : tiling_.parallel_threads;
  const int end = reduces_m() ? kWarp : tiling_.parallel_threads;
  const Expr part = part_of(role.tile.batch, role.tile.row, role.warp, role.tile.column).first;
  for (const Accumulator& a : accumulators_) {
    const std::string name = name_of(a, state) + (reduces_n() ? "" : "[e]");
    w_.out.line("FW_ELEMENTS(", point.vector_width, ") fw::merge_lanes<", first, ", ", end, ">(",
                name, ");");
    const Expr along = floor_div(mod(role.lane, end), first);
    reduces_n() ? partials_.store(a, part, point, along, name)
                : partials_.store_vector(a, part, point, along, name_of(a, state));
  }
}

void MatmulEpilogue::store_column_states(const Role& role) {
  for (int state = 0; state <= state_of(0, vectors() - 1); ++state) {
    Point point = role.tile.point.nested(cat("_c", state));
    if (!reduces_n()) place_vector(point, role, state);
    store_state(role, point, state);
  }
}

Expr MatmulEpilogue::place_vector(Point& point, const Role& role, int vector) {
  const Expr in_tile = mod(role.lane, tiling_.parallel_threads) + vector * tiling_.parallel_threads;
  mm_.place(point, "column", role.tile.column * (mm_.shape.tile_n / tiling_.vector_width) + in_tile,
            matmul_.n_axes, tiling_.vector_width, role.is_inside);
  return in_tile * tiling_.vector_width;
}

void MatmulEpilogue::read_results(Point& point, Expr row, Expr column) {
  const int vector_width = tiling_.vector_width;
  const int width = std::min(vector_width, kCopiedBytes / size_of(mm_.memory.result_type));
  for (int dot = 0; dot < count(matmul_.dots); ++dot) {
    const ValueId value = (mm_.shape.rounds_tile ? matmul_.rounded : matmul_.dots)[dot];
    const std::string name = cat("v", value, point.suffix);
    const int parts = mm_.shape.is_streamed() ? mm_.shape.warps_k : mm_.shape.splits;
    const std::string sum =
        cat("sum_split_k<", parts, ", ", mm_.memory.lines[0] * mm_.result_pitch(), ", ");
    w_.out.line("const auto ", name, " = fw::", parts > 1 ? sum : "load<", vector_width, ", ",
                width, ">(result + ", w_.text(mm_.place_in_result(dot, row, column), point), ");");
    point.values[value] = {.text = name + (vector_width > 1 ? "[e]" : "[0]"),
                           .per_element = vector_width > 1,
                           .is_words = vector_width > 1};
  }
}

void MatmulEpilogue::walk_rows(const Role& role) {
  const int down = kWarp / tiling_.parallel_threads;
  const int per_trip = down * tiling_.unroll;
  const int states = state_of(tiling_.unroll - 1, vectors() - 1) + 1;
  const Expr trips =
      min(ceil_div(role.tile.end_row - role.tile.first_row, per_trip), mm_.shape.tile_m / per_trip);
  const bool has_own_columns = reduces_m() && !carries_states();
  if (has_own_columns) start_states(states);
  Point inside = role.tile.point;
  w_.out.open("FW_ROLLED for (idx trip = ", w_.text(role.warp, inside), "; trip < ",
              w_.text(trips, inside), "; trip += ", role.warps, ")");
  const Expr trip = inside.variable("trip", mm_.shape.tile_m / per_trip);
  if (!reduces_m()) start_states(states);

  std::vector<Point> rows;
  std::vector<std::vector<Point>> by_state(states);
  for (int slot = 0; slot < tiling_.unroll; ++slot) {
    const Expr row = trip * per_trip + slot * down + floor_div(role.lane, tiling_.parallel_threads);
    mm_.place_row(rows.emplace_back(inside.nested(cat("_r", slot))), "row", role.tile, row);
    for (int vector = 0; vector < vectors(); ++vector) {
      Point& point =
          by_state[state_of(slot, vector)].emplace_back(rows.back().nested(cat("_", vector)));
      read_results(point, row, place_vector(point, role, vector));
    }
  }
  std::vector<Point> points;
  for (const auto& sharing : by_state) extend(points, sharing);
  const int sharing = count(points) / states;
  w_.emit_all(points, w_.body.work_of(0), [&](int slot) {
    const int state = slot / sharing;
    for (const Accumulator& a : accumulators_) {
      w_.accumulate(std::span(points).subspan(slot - slot % sharing, sharing), slot % sharing,
                    w_.loop.ops[a.first], name_of(a, state), !reduces_n());
    }
  });
  for (int state = 0; state < states && !reduces_m(); ++state)
    store_state(role, rows[state], state);
  w_.out.close();
  if (has_own_columns) store_column_states(role);
}

// The first launch must not trigger this one by programmatic dependent launch (PDL): its blocks
// would all crowd onto the few idle SMs.
void MatmulEpilogue::write_second_launch() {
  if (w_.passes.reduced != 0) partials_.write_second_launch();
  if (!mm_.is_split()) return;
  const int threads = kMergingWarps * kWarp;
  const int64_t rows = std::min<int64_t>(mm_.shape.tile_m, w_.elements(matmul_.m_axes)->hint);
  const auto strips = static_cast<int>(ceil_quotient(rows * tiling_.parallel_threads, threads));
  const Point root = w_.begin(mm_.tiles() * strips, threads, true, false);
  const MatmulTile tile = mm_.locate(root, floor_div(w_.block, strips));
  w_.out.line("const fw::f32* result = ", mm_.split_in_workspace(tile), ";");
  finish(tile, mod(w_.block, strips) * threads + w_.thread, strips * kMergingWarps);
  w_.out.close();
}

}  // namespace fw
