// The CPU tilings that reduce nothing.

#include "codegen/cpu/item_writer.h"

namespace fw {
namespace {

// Opens a loop over the lines of tile number `tile` along `axis`.
Expr open_tile_lines(ItemWriter& w, const CpuTranspose& tiling, Point& point, int axis, Expr tile) {
  const Expr first = tile * tiling.tile_size;
  const Expr line = w.open_loop(point, "line", w.text(first, point),
                                w.text(min(first + tiling.tile_size, w.loop.extents[axis]), point),
                                w.loop.extents[axis]);
  point.coordinates[axis] = line;
  point.is_first[axis] = "line == 0";
  return line - first;
}

}  // namespace

void write_kernel(ItemWriter& w, const CpuPointwise& tiling) {
  Point root = w.begin(w.kernel.name, w.steps(tiling.parallel_axes));
  const Expr strip = w.locate_step(root, w.item, tiling.parallel_axes);
  w.body.hoist(root, w.passes.final_effects, w.vector_axis());
  w.finish_strip(root, strip, [&](Point& point, Expr) { w.body.fetch_ahead(point); });
  w.end();
}

void write_kernel(ItemWriter& w, const CpuTranspose& tiling) {
  std::vector<int> others = w.without_vector_axis(tiling.parallel_axes);
  std::erase(others, tiling.tile_axis);
  const Expr across = ceil_div(w.loop.extents[tiling.vector_axis], tiling.tile_size);
  const Expr down = ceil_div(w.loop.extents[tiling.tile_axis], tiling.tile_size);
  Point root = w.begin(w.kernel.name, vector_count(w.loop, tiling, others) * across * down);
  w.body.locate(root, floor_div(w.item, across * down), others);
  const Expr column = w.body.declare(root, "column", w.text(mod(w.item, across), root), across);
  const Expr row =
      w.body.declare(root, "row", w.text(mod(floor_div(w.item, across), down), root), down);

  Point reader = root;
  const Expr read_line = open_tile_lines(w, tiling, reader, tiling.vector_axis, column);
  w.walk_strip(reader, tiling.tile_axis, row, [&](Point& point, Expr slot) {
    w.body.fetch_ahead(point, true);
    w.body.emit(point, tiling.staged);
    for (const ValueId id : tiling.staged) {
      w.out.line("loaded", id, "[", w.text(read_line, point), "][", w.text(slot, point),
                 "] = ", CpuBody::widened(point, point.values[id]), ";");
    }
  });
  w.out.close();
  for (const ValueId id : tiling.staged) w.out.line("fw::transpose(loaded", id, ", tile", id, ");");
  const Expr line = open_tile_lines(w, tiling, root, tiling.tile_axis, row);
  w.finish_strip(root, column, [&](Point& point, Expr slot) {
    w.body.fetch_ahead(point);
    for (const ValueId id : tiling.staged) {
      point.values[id] = {cat("tile", id, "[", w.text(line, point), "][", w.text(slot, point), "]"),
                          true};
    }
  });
  w.out.close();
  w.end();
}

}  // namespace fw
