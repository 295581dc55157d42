// The GPU tilings that reduce nothing.

#include "codegen/cuda/entry_writer.h"
#include "support/containers.h"

namespace fw {
namespace {

// Where a point's vector lies in a tile: its position along the vector's axis, and across it.
struct TilePoint {
  Expr along;
  Expr across;
};
std::vector<TilePoint> cover_tile(EntryWriter& w, const GpuTranspose& tiling, const Point& root,
                                  std::vector<Point>& points, std::string_view suffix,
                                  std::array<int, 2> axes, std::array<Expr, 2> tiles,
                                  int vector_width) {
  const int size = tiling.tile_size;
  std::vector<TilePoint> positions;
  for (int first = 0; first < size * size / vector_width; first += tiling.threads()) {
    Point point = root.nested(cat(suffix, positions.size()));
    point.vector_axis = axes[0];
    point.vector_width = vector_width;
    const Expr vector = mod(w.thread + first, size / vector_width);
    const Expr row = floor_div(w.thread + first, size / vector_width);
    w.body.locate_vector(point, w.clamped(point, "x", tiles[0] * (size / vector_width) + vector,
                                          floor_div(w.loop.extents[axes[0]], vector_width)));
    point.coordinates[axes[1]] =
        w.clamped(point, "y", tiles[1] * size + row, w.loop.extents[axes[1]]);
    point.is_first[axes[1]] = cat(w.text(point.coordinates[axes[1]], point), " == 0");
    positions.push_back({vector * vector_width + point.element(), row});
    points.push_back(std::move(point));
  }
  return positions;
}

// What many rows read stays in L2, because they all finish one strip before the next.
void write_strips(EntryWriter& w, const GpuPointwise& tiling) {
  const int width = tiling.strip_vectors;
  const int per_block = tiling.threads() * tiling.unroll;
  const std::vector<int> outer(tiling.parallel_axes.begin(), tiling.parallel_axes.end() - 1);
  const Expr blocks_in_strip = ceil_div(w.vectors(outer) * width, per_block);
  const Expr strips = ceil_div(w.vectors({tiling.vector_axis}), width);
  Point root = w.begin(strips * blocks_in_strip, tiling.threads());
  std::vector<Point> points;
  for (int slot = 0; slot < tiling.unroll; ++slot) {
    Point& point = points.emplace_back(root.nested(cat("_", slot)));
    const Expr at = mod(w.block, blocks_in_strip) * per_block + slot * tiling.threads() + w.thread;
    w.place(point, "row", floor_div(at, width), outer);
    w.place(point, "at", floor_div(w.block, blocks_in_strip) * width + mod(at, width),
            {tiling.vector_axis});
  }
  w.emit_all(points, w.passes.final_effects);
  w.out.close();
}

}  // namespace

void write_kernel(EntryWriter& w, const GpuPointwise& tiling) {
  if (tiling.strip_vectors > 0) return write_strips(w, tiling);
  const int per_block = tiling.threads() * tiling.unroll;
  Point root = w.begin(ceil_div(w.vectors(tiling.parallel_axes), per_block), tiling.threads());
  std::vector<Point> points;
  for (int slot = 0; slot < tiling.unroll; ++slot) {
    points.push_back(root.nested(cat("_", slot)));
    w.place(points.back(), "at", w.block * per_block + slot * tiling.threads() + w.thread,
            tiling.parallel_axes);
  }
  w.emit_all(points, w.passes.final_effects);
  w.out.close();
}

void write_kernel(EntryWriter& w, const GpuTranspose& tiling) {
  const int size = tiling.tile_size;
  const Expr across = ceil_div(w.loop.extents[tiling.vector_axis], size);
  const Expr down = ceil_div(w.loop.extents[tiling.tile_axis], size);
  std::vector<int> others = tiling.parallel_axes;
  std::erase_if(others,
                [&](int axis) { return axis == tiling.vector_axis || axis == tiling.tile_axis; });
  Point root = w.begin(w.vectors(others) * across * down, tiling.threads());
  w.body.locate(root, floor_div(w.block, across * down), others);
  const Expr column = w.body.declare(root, "column", w.text(mod(w.block, across), root), across);
  const Expr row =
      w.body.declare(root, "row", w.text(mod(floor_div(w.block, across), down), root), down);

  std::vector<Point> readers;
  std::vector<Point> points;
  const auto read_positions =
      cover_tile(w, tiling, root, readers, "_t", {tiling.tile_axis, tiling.vector_axis},
                 {row, column}, tiling.tile_vector_width);
  const auto positions =
      cover_tile(w, tiling, root, points, "_", {tiling.vector_axis, tiling.tile_axis},
                 {column, row}, tiling.vector_width);
  w.body.emit_loads(readers, tiling.staged);
  std::vector<ValueId> direct;
  for (ValueId id = 0; id < w.loop.size(); ++id) {
    const Op& op = w.loop.ops[id];
    if (op.is(OpKind::Load) && op.mask == kNone && !op.index->has_indirect &&
        !contains(tiling.staged, id))
      direct.push_back(id);
  }
  w.body.emit_loads(points, direct);

  const auto cell = [&](ValueId id, Expr y, Expr x, const Point& point) {
    return cat("tile", id, "[", w.text(y, point), "][", w.text(x, point), "]");
  };
  for (const ValueId id : tiling.staged) {
    w.code.shared_bytes += int64_t{size} * (size + 1) * size_of(math_type(w.loop.ops[id].dtype));
    // An odd pitch spreads a column over the banks.
    w.out.line("FW_SHARED ", w.body.type_of(w.loop.ops[id].dtype, 1), " tile", id, "[", size, "][",
               size + 1, "];");
    for (size_t i = 0; i < readers.size(); ++i) {
      w.body.for_live_elements(
          readers[i], {},
          cat(cell(id, read_positions[i].along, read_positions[i].across, readers[i]), " = ",
              readers[i].values[id].text, ";"));
    }
  }
  w.body.flush();
  w.out.line("fw::barrier();");
  for (size_t i = 0; i < points.size(); ++i) {
    for (const ValueId id : tiling.staged) {
      points[i].values[id] = {cell(id, positions[i].across, positions[i].along, points[i]),
                              points[i].vector_width > 1};
    }
  }
  w.emit_all(points, w.passes.final_effects);
  w.out.close();
}

// Each warp looks at every target, 32 at a time, and applies the updates of those that it owns.
void write_kernel(EntryWriter& w, const OrderedScatter& tiling) {
  constexpr int kLookahead = 4;
  const int owners = tiling.splits * tiling.reduction_threads;
  const int per_strip = kWarp * tiling.unroll;
  const Expr strips = ceil_div(w.vectors(tiling.parallel_axes), per_strip);
  const Expr length = w.vectors(tiling.reduction_axes);
  Point root = w.begin(strips * tiling.splits, tiling.threads());
  const Expr owner =
      mod(w.block, tiling.splits) * tiling.reduction_threads + floor_div(w.thread, kWarp);
  const Op& store = *std::ranges::find_if(w.loop.ops, &Op::is_scatter);

  const Expr trips = ceil_div(length, kWarp * kLookahead);
  w.out.open("FW_ROLLED for (idx trip = 0; trip < ", w.text(trips, root), "; ++trip)");
  const Expr first = root.variable("trip", trips) * (kWarp * kLookahead);
  std::vector<Point> probes;
  for (int slot = 0; slot < kLookahead; ++slot) {
    probes.push_back(root.nested(cat("_p", slot)));
    w.place(probes.back(), "step", first + slot * kWarp + mod(w.thread, kWarp),
            tiling.reduction_axes);
  }
  w.emit_all(probes, indirects_in(store.index));
  w.out.line("fw::u32 mine = 0;");
  for (int slot = 0; slot < kLookahead; ++slot) {
    const Point& probe = probes[slot];
    const std::string index = w.text(substitute_axes(store.index, probe.coordinates), probe);
    const std::string owns =
        cat("fw::owner_of<", owners, ">(", index, ") == ", w.text(owner, probe));
    w.out.line("mine |= fw::u32(", probe.exists_and(owns), ") << ", slot, ";");
  }
  w.out.line("if (fw::ballot(mine != 0) == 0) continue;");
  w.out.open("FW_ROLLED for (int slot = 0; slot < ", kLookahead, "; ++slot)");
  w.out.open("for (fw::u32 hits = fw::ballot(mine >> slot & 1); hits != 0; hits &= hits - 1)");
  const Expr hit = w.body.declare(
      root, "hit", cat(w.text(first, root), " + slot * 32 + fw::lowest_bit(hits)"), length);
  w.body.locate(root, hit, tiling.reduction_axes);
  const auto effects = w.loop.effects();
  w.body.hoist(root, effects, w.loop.all_axes() & ~w.passes.reduced);
  std::vector<Point> points;
  for (int slot = 0; slot < tiling.unroll; ++slot) {
    points.push_back(root.nested(cat("_", slot)));
    w.place(points.back(), "at",
            floor_div(w.block, tiling.splits) * per_strip + slot * kWarp + mod(w.thread, kWarp),
            tiling.parallel_axes);
  }
  w.emit_all(points, effects);
  for (int depth = 0; depth < 4; ++depth) w.out.close();
}

}  // namespace fw
