#include "codegen/cuda/matmul/writer.h"

#include "support/containers.h"
#include "support/error.h"

namespace fw {

Expr MatmulWriter::row_tiles() const {
  const Expr rows = w.elements(matmul.m_axes);
  if (!matmul.has_ragged_rows) return ceil_div(rows, shape.tile_m);
  // The rows behind the last group make one more.
  const Expr groups = w.loop.points(matmul.group_axes()) + 1;
  return min(rows, floor_div(rows + groups * (shape.tile_m - 1), shape.tile_m));
}

Expr MatmulWriter::first_step(const MatmulTile& tile) const {
  return tile.part * ceil_div(all_steps(), shape.splits);
}

int MatmulWriter::accumulators_per_thread() const {
  return memory.lines[0] * memory.lines[1] / (shape.warps() * kWarp);
}

Expr MatmulWriter::place_in_result(int dot, Expr row, Expr column) const {
  if (matmul.left.size() > 1) return (row + dot * shape.tile_m) * result_pitch() + column;
  return row * result_pitch() + (column + dot * shape.tile_n);
}

std::string MatmulWriter::split_in_workspace(const MatmulTile& tile) {
  const int acc = memory.lines[0] * memory.lines[1];
  w.code.workspace_bytes = work_tiles() * acc * size_of(DType::F32);
  return cat("reinterpret_cast<fw::f32*>(workspace) + ",
             w.text((tile.number * shape.splits + tile.part) * acc, tile.point));
}

MatmulTile MatmulWriter::locate(const Point& root, Expr work_tile, std::string_view leave) {
  MatmulTile tile{root, 0};
  const auto named = [&](std::string_view name, Expr value, Expr extent) {
    return w.body.declare(tile.point, name, w.text(value, tile.point), extent);
  };
  const Expr in_matrix = row_tiles() * column_tiles();
  if (!is_less(work_tile, tiles()))
    tile.part = named("part", floor_div(work_tile, tiles()), shape.splits);
  tile.number = named("tile", mod(work_tile, tiles()), tiles());
  tile.batch = floor_div(tile.number, in_matrix);
  const Expr raster_group =
      floor_div(mod(tile.number, in_matrix), column_tiles() * shape.raster_group);
  const Expr in_raster_group =
      mod(mod(tile.number, in_matrix), column_tiles() * shape.raster_group);
  const Expr height =
      is_multiple(row_tiles(), shape.raster_group)
          ? shape.raster_group
          : max(1, min(row_tiles() - raster_group * shape.raster_group, shape.raster_group));
  tile.row = named("tile_row", raster_group * shape.raster_group + mod(in_raster_group, height),
                   row_tiles());
  tile.column = named("tile_column", floor_div(in_raster_group, height), column_tiles());
  place(tile.point, "batch", tile.batch, matmul.batch_axes, 1, true);
  tile.first_row = tile.row * shape.tile_m;
  tile.end_row = w.elements(matmul.m_axes);
  tile.steps = min(all_steps() - first_step(tile), ceil_div(all_steps(), shape.splits));
  locate_in_groups(tile, leave);
  return tile;
}

void MatmulWriter::place_row(Point& point, std::string_view name, const MatmulTile& tile,
                             Expr row) {
  matmul.has_ragged_rows
      ? place_before(point, name, tile.first_row + row, tile.end_row, matmul.m_axes)
      : place(point, name, tile.first_row + row, matmul.m_axes);
}

void MatmulWriter::place_depth(Point& point, const MatmulTile& tile, Expr vector,
                               int vector_width) {
  matmul.has_ragged_depth()
      ? place_before(point, "depth", tile.first_depth + vector, tile.end_depth, matmul.k_axes)
      : place(point, "depth", vector, matmul.k_axes, vector_width);
}

void MatmulWriter::place(Point& point, std::string_view name, Expr vector,
                         const std::vector<int>& axes, int vector_width, bool is_inside) {
  const Expr total = w.elements(axes);
  Expr first =
      is_inside ? w.body.declare(point, name, w.text(vector, point), floor_div(total, vector_width))
                : w.clamped(point, name, vector, ceil_div(total, vector_width));
  first *= vector_width;
  Expr each = first;
  if (vector_width > 1) {
    point.vector_axis = axes.back();
    point.vector_width = vector_width;
    each += point.element();
  }
  if (!is_inside && !is_multiple(total, vector_width)) w.declare_live_elements(point, first, total);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Expr extent = w.loop.extents[*axis];
    const bool is_outermost = *axis == axes[0];
    point.coordinates[*axis] = is_outermost ? each : mod(each, extent);
    point.is_first[*axis] = cat(w.text(is_outermost ? first : mod(first, extent), point), " == 0");
    each = floor_div(each, extent);
    first = floor_div(first, extent);
  }
}

std::string MatmulWriter::address_of(Point& point, const Op& load) {
  w.body.emit(point, indirects_in(load.index));
  w.body.flush();
  const Expr index = Point::at_first_element(substitute_axes(load.index, point.coordinates));
  return cat("b", load.buffer, " + ", w.text(index, point));
}

// Follows the accumulator layout of mma.sync and wgmma: four threads share a row of eight columns,
// and a warp's next 16 rows follow those of all other warps.
std::pair<Expr, Expr> MatmulWriter::open_pairs(Point& point) {
  const int pairs = accumulators_per_thread() / 2;
  out.open("FW_UNROLL for (int pair = 0; pair < ", pairs, "; ++pair)");
  const Expr pair = point.variable("pair", pairs);
  const Expr lane = mod(w.thread, kWarp);
  const Expr warp = floor_div(w.thread, kWarp);
  const int across = memory.lines[1] / shape.warps_n / 8;
  const Expr sixteen = floor_div(pair, 2 * across) * shape.warps_m + mod(warp, shape.warps_m);
  const Expr eight =
      mod(floor_div(warp, shape.warps_m), shape.warps_n) * across + mod(floor_div(pair, 2), across);
  return {sixteen * 16 + mod(pair, 2) * 8 + floor_div(lane, 4), eight * 8 + mod(lane, 4) * 2};
}

void MatmulWriter::round_accumulators(const MatmulTile& tile) {
  for (int dot = 0; shape.rounds_tile && dot < count(matmul.dots); ++dot) {
    const ValueId rounded = matmul.rounded[dot];
    if (w.loop.ops[rounded].args[0] == matmul.dots[dot]) continue;
    Point point = tile.point;
    const auto [row, column] = open_pairs(point);
    const Expr owner = floor_div(row, shape.tile_m) + floor_div(column, shape.tile_n);
    out.line("if (", w.text(owner, point), " != ", dot, ") continue;");
    place_row(point, "row", tile, mod(row, shape.tile_m));
    place(point, "column", floor_div(tile.column * shape.tile_n + mod(column, shape.tile_n), 2),
          matmul.n_axes, 2);
    point.values[matmul.dots[dot]] = {"acc[2 * pair + e]", true};
    w.body.emit(point, {rounded});
    w.body.flush();
    out.line("FW_ELEMENTS(2) acc[2 * pair + e] = ",
             point.values[w.body.before_rounding(point, rounded)].text, ";");
    out.close();
  }
}

void MatmulWriter::store_accumulators(const MatmulTile& tile) {
  if (is_split()) out.line("fw::f32* result = ", split_in_workspace(tile), ";");
  Point point = tile.point;
  const auto [row, column] = open_pairs(point);
  out.line("fw::store_pair(result + ", w.text(place_in_result(0, row, column), point),
           ", acc + 2 * pair);");
  out.close();
}

void write_kernel(EntryWriter& w, const MatmulTiling& tiling) {
  MatmulWriter writer(w, tiling);
  if (tiling.is_streamed()) return write_streamed_matmul(writer);
  tiling.is_warp_specialized ? write_warp_specialized_matmul(writer)
                             : write_multistage_matmul(writer);
}

}  // namespace fw
