#include "codegen/cuda/tiles.h"

#include "support/containers.h"

namespace fw {

Tiles::Tiles(EntryWriter& writer, const RowReduction* tiling) : w_(writer), tiling_(tiling) {
  if (tiling != nullptr) tiles_ = tiling->layout.tiles;
}

std::string Tiles::address(int tile, const Place& place, const Point& point) const {
  const RowTile& own = tiles_[tile];
  const Expr copy = own.is_store ? 0 : place.copy;
  return cat("reinterpret_cast<", tag_of(w_.kernel.buffers[own.buffer].dtype),
             "*>(fw::dynamic_shared_memory() + ", w_.text(own.offset + copy * own.bytes, point),
             ")");
}

std::string_view Tiles::is_aligned(int tile) const {
  return w_.kernel.buffers[tiles_[tile].buffer].aligned ? "true" : "false";
}

void Tiles::for_each_span(const Point& root, const Place& place, std::string_view suffix,
                          const Visit& visit) {
  const RowReduction& tiling = *tiling_;
  const Expr all_rows = w_.vectors(tiling.parallel_axes);
  Point row = root.nested(suffix);
  const Expr first = w_.body.declare(row, "first", w_.text(place.first, row), all_rows);
  w_.body.locate(row, first, tiling.parallel_axes);
  const Expr further_rows = min(place.end - first, tiling.rows_per_block()) - 1;
  // A block with no slice of the row still reads the last vector, to which its threads are clamped.
  const Expr share = trips_per_block(w_.loop, tiling) * (tiling.reduction_threads * tiling.unroll);
  const Expr skipped =
      min(place.rank * share, w_.vectors(tiling.reduction_axes) - 1) * tiling.vector_width -
      substitute_axes(tiling.shift, row.coordinates);
  for (int id = 0; id < count(tiles_); ++id) {
    const RowTile& tile = tiles_[id];
    const Expr start = substitute_axes(tile.start, row.coordinates);
    if (tile.is_sliced) {
      visit(
          id, w_.text(start + max(skipped, 0), row),
          w_.text(min(skipped + share * tiling.vector_width, tile.length) - max(skipped, 0), row));
    } else {
      const Expr between = tiling.rows_per_block() == 1 ? 0 : further_rows * tile.pitch;
      visit(id, w_.text(start, row), w_.text(between + tile.length, row));
    }
  }
}

void Tiles::fetch(const Point& root, const Place& place) {
  if (empty()) return;
  w_.out.open("if (", w_.text(place.first, root), " < ", w_.text(place.end, root), ")");
  for_each_span(root, place, "_in", [&](int id, const auto& start, const auto& length) {
    const BufferId buffer = tiles_[id].buffer;
    if (tiles_[id].is_store) return;
    w_.out.line("fw::fetch_tile<", w_.tiling.threads(), ", ", is_aligned(id), ">(",
                address(id, place, root), ", b", buffer, ", ", start, ", ", length, ", ",
                w_.text(w_.kernel.reach(buffer), root), ");");
  });
  w_.out.close();
  w_.out.line("fw::cp_async_commit();");
}

void Tiles::prefetch(const Point& root, const Place& place) {
  w_.out.open("if (", w_.text(place.first, root), " < ", w_.text(place.end, root), ")");
  for_each_span(root, place, "_ahead", [&](int id, const auto& start, const auto& length) {
    if (tiles_[id].is_store) return;
    w_.out.line("fw::prefetch_span<", w_.tiling.threads(), ">(b", tiles_[id].buffer, ", ", start,
                ", ", length, ", ", w_.text(w_.kernel.reach(tiles_[id].buffer), root), ");");
  });
  w_.out.close();
}

void Tiles::enter(const Point& root, const Place& place, int pending) {
  if (empty()) return;
  for_each_span(root, place, "_tile", [&](int id, const auto& start, const auto&) {
    w_.out.line("auto* tile", id, " = ", address(id, place, root), ";");
    w_.out.line("const idx origin", id, " = fw::origin_of<", is_aligned(id), ">(b",
                tiles_[id].buffer, ", ", start, ");");
    for (const ValueId access : tiles_[id].accesses) w_.body.tile_of[access] = id;
  });
  w_.out.line("fw::cp_async_wait<", pending, ">();");
  w_.out.line("fw::barrier();");
}

void Tiles::leave(const Point& root, const Place& place, bool is_repeated) {
  const bool has_stores = std::ranges::any_of(tiles_, &RowTile::is_store);
  if (has_stores || (is_repeated && !empty())) w_.out.line("fw::barrier();");
  if (!has_stores) return;
  for_each_span(root, place, "_out", [&](int id, const auto& start, const auto& length) {
    if (!tiles_[id].is_store) return;
    w_.out.line("fw::flush_tile<", w_.tiling.threads(), ", ", is_aligned(id), ">(tile", id, ", b",
                tiles_[id].buffer, ", ", start, ", ", length, ");");
  });
}

}  // namespace fw
