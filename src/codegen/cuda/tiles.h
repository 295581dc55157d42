#pragma once

#include "codegen/cuda/entry_writer.h"
#include "tiling/gpu/staging.h"

namespace fw {

// Writes the copies between buffers and a block's tiles of rows.
class Tiles {
 public:
  // Where a block works: from the row `first` on and before the row `end`, as member `rank` of its
  // cluster. `copy` chooses between the two copies of a double-buffered tile.
  struct Place {
    Expr first;
    Expr end;
    Expr rank;
    Expr copy = 0;
  };

  // If `tiling` is null, there are no tiles.
  Tiles(EntryWriter& writer, const RowReduction* tiling);

  [[nodiscard]] bool empty() const { return tiles_.empty(); }
  [[nodiscard]] int64_t bytes() const { return empty() ? 0 : tiling_->layout.bytes; }

  void fetch(const Point& root, const Place& place);
  void prefetch(const Point& root, const Place& place);
  // Waits for all but the `pending` latest fetches, and sends the staged accesses to the tiles.
  void enter(const Point& root, const Place& place, int pending);
  // Writes the stored tiles back. With `is_repeated`, the block will fetch again.
  void leave(const Point& root, const Place& place, bool is_repeated);

 private:
  // A visitor gets each tile's start in its buffer, and its length.
  using Visit = std::function<void(int tile, const std::string& start, const std::string& length)>;
  void for_each_span(const Point& root, const Place& place, std::string_view suffix,
                     const Visit& visit);
  [[nodiscard]] std::string address(int tile, const Place& place, const Point& point) const;
  [[nodiscard]] std::string_view is_aligned(int tile) const;

  EntryWriter& w_;
  const RowReduction* tiling_;
  std::span<const RowTile> tiles_;
};

}  // namespace fw
