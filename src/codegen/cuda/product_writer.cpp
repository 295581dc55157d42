#include "codegen/cuda/product_writer.h"

#include "support/containers.h"
#include "support/error.h"
#include "tiling/gpu_cost.h"

namespace fw {
namespace {

Product product_of(const EntryWriter& w) {
  auto product = find_product(w.loop, w.tiling.product.is_transposed);
  if (!product) bug("a product's plan does not fit its loop");
  return std::move(*product);
}

}  // namespace

ProductWriter::ProductWriter(EntryWriter& writer)
    : w(writer),
      out(writer.out),
      shape(writer.tiling.product),
      product(product_of(writer)),
      sides(sides_of(w.loop, product, w.kernel.buffers)),
      memory(w.loop, product, sides, shape, !is_split()) {}

Expr ProductWriter::first_step(const ProductTile& tile) const {
  return tile.part * ceil_div(all_steps(), w.tiling.splits);
}

Expr ProductWriter::steps(const ProductTile& tile) const {
  return min(all_steps() - first_step(tile), ceil_div(all_steps(), w.tiling.splits));
}

int ProductWriter::sums_of_thread() const {
  return memory.lines[0] * memory.lines[1] / (shape.warps() * kWarp);
}

Expr ProductWriter::place_in_result(int dot, Expr row, Expr column) const {
  if (product.left.size() > 1) return (row + dot * shape.rows) * result_pitch() + column;
  return row * result_pitch() + (column + dot * shape.columns);
}

std::string ProductWriter::part_in_workspace(const ProductTile& tile) {
  const int sums = memory.lines[0] * memory.lines[1];
  w.code.workspace_bytes = turns() * sums * size_of(DType::F32);
  return cat("reinterpret_cast<fw::f32*>(workspace) + ",
             w.text((tile.number * w.tiling.splits + tile.part) * sums, tile.point));
}

ProductTile ProductWriter::locate(const Point& root, Expr turn) {
  ProductTile tile{root, 0};
  const auto named = [&](std::string_view name, Expr value, Expr extent) {
    return w.body.declare(tile.point, name, w.text(value, tile.point), extent);
  };
  const Expr in_matrix = row_tiles() * column_tiles();
  if (!is_less(turn, tiles())) tile.part = named("part", floor_div(turn, tiles()), w.tiling.splits);
  tile.number = named("tile", mod(turn, tiles()), tiles());
  tile.batch = floor_div(tile.number, in_matrix);
  const Expr band = floor_div(mod(tile.number, in_matrix), column_tiles() * shape.band);
  const Expr in_band = mod(mod(tile.number, in_matrix), column_tiles() * shape.band);
  const Expr height = is_multiple(row_tiles(), shape.band)
                          ? shape.band
                          : max(1, min(row_tiles() - band * shape.band, shape.band));
  tile.row = named("tile_row", band * shape.band + mod(in_band, height), row_tiles());
  tile.column = named("tile_column", floor_div(in_band, height), column_tiles());
  place(tile.point, "batch", tile.batch, product.batch, 1, true);
  return tile;
}

void ProductWriter::place(Point& point, std::string_view name, Expr vector,
                          const std::vector<int>& axes, int lanes, bool is_inside) {
  const Expr total = w.elements(axes);
  Expr first = is_inside
                   ? w.body.declare(point, name, w.text(vector, point), floor_div(total, lanes))
                   : w.clamped(point, name, vector, ceil_div(total, lanes));
  first *= lanes;
  Expr each = first;
  if (lanes > 1) {
    point.lane_axis = axes.back();
    point.lanes = lanes;
    each += point.lane();
  }
  if (!is_inside && !is_multiple(total, lanes)) w.declare_live_lanes(point, first, total);
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Expr extent = w.loop.extents[*axis];
    const bool is_outermost = *axis == axes[0];
    point.coordinates[*axis] = is_outermost ? each : mod(each, extent);
    point.is_first[*axis] = cat(w.text(is_outermost ? first : mod(first, extent), point), " == 0");
    each = floor_div(each, extent);
    first = floor_div(first, extent);
  }
}

std::string ProductWriter::address_of(Point& point, const Op& load) {
  w.body.emit(point, indirects_in(load.index));
  w.body.flush();
  const Expr index = Point::at_first_lane(substitute_axes(load.index, point.coordinates));
  return cat("b", load.buffer, " + ", w.text(index, point));
}

// As the matrix instructions have it: four threads share a row of eight columns, and a warp's
// next 16 rows follow those of all other warps.
std::pair<Expr, Expr> ProductWriter::open_pairs(Point& point) {
  const int pairs = sums_of_thread() / 2;
  out.open("FW_UNROLL for (int pair = 0; pair < ", pairs, "; ++pair)");
  const Expr pair = point.variable("pair", pairs);
  const Expr lane = mod(w.thread, kWarp);
  const Expr warp = floor_div(w.thread, kWarp);
  const int across = memory.lines[1] / shape.warps_across / 8;
  const Expr sixteen = floor_div(pair, 2 * across) * shape.warps_down + mod(warp, shape.warps_down);
  const Expr eight = mod(floor_div(warp, shape.warps_down), shape.warps_across) * across +
                     mod(floor_div(pair, 2), across);
  return {sixteen * 16 + mod(pair, 2) * 8 + floor_div(lane, 4), eight * 8 + mod(lane, 4) * 2};
}

void ProductWriter::prepare_sums(const ProductTile& tile) {
  for (int dot = 0; shape.rounds_tile && dot < count(product.dots); ++dot) {
    const ValueId rounded = product.rounded[dot];
    if (w.loop.ops[rounded].args[0] == product.dots[dot]) continue;
    Point point = tile.point;
    const auto [row, column] = open_pairs(point);
    const Expr owner = floor_div(row, shape.rows) + floor_div(column, shape.columns);
    out.line("if (", w.text(owner, point), " != ", dot, ") continue;");
    place(point, "row", tile.row * shape.rows + mod(row, shape.rows), product.rows);
    place(point, "column", floor_div(tile.column * shape.columns + mod(column, shape.columns), 2),
          product.columns, 2);
    point.values[product.dots[dot]] = {"sums[2 * pair + l]", true};
    w.body.emit(point, {rounded});
    w.body.flush();
    out.line("FW_LANES(2) sums[2 * pair + l] = ",
             point.values[w.body.before_rounding(point, rounded)].text, ";");
    out.close();
  }
}

void ProductWriter::store_sums(const ProductTile& tile) {
  if (is_split()) out.line("fw::f32* result = ", part_in_workspace(tile), ";");
  Point point = tile.point;
  const auto [row, column] = open_pairs(point);
  out.line("fw::store_pair(result + ", w.text(place_in_result(0, row, column), point),
           ", sums + 2 * pair);");
  out.close();
}

}  // namespace fw
