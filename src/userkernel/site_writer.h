#pragma once

#include "userkernel/fragment.h"
#include "userkernel/splice.h"

namespace fw {

// Writes neighbouring loops at one access of a user's kernel. Its methods return false if a loop
// needs elements that are not at hand there.
class SiteWriter {
 public:
  SiteWriter(Inspection& inspection, int config, const Inspection::Site& site,
             triton::Additions& additions, AddedWork& work);

  [[nodiscard]] const std::string& text() const { return out_.text(); }

  bool replace_load(const SplicePlan::Prologue& prologue);
  bool follow_store(const SplicePlan::Epilogue& epilogue);
  void drop_store(BufferId buffer) { count_traffic(buffer, index_, -1, true); }

 private:
  using Tile = triton::Tile;

  [[nodiscard]] View whole(BufferId id) const { return {buffers_[id].layout, id, 0}; }
  void count_traffic(BufferId buffer, Expr index, double sign, bool has_every_lane);
  // Runs what `roots` need at `point`, and gives the value of the last.
  std::optional<Tile> run(const Loop& loop, const std::vector<ValueId>& roots,
                          const std::vector<Expr>& point, bool reads_outputs);
  Tile load(BufferId buffer, Expr index, const std::optional<Tile>& own_mask);
  std::optional<Tile> stored_here(BufferId buffer, Expr index);

  Inspection& inspection_;
  const std::vector<Buffer>& buffers_;
  int config_;
  const triton::Access& access_;
  Expr index_;
  triton::Fragment out_;
  AddedWork& work_;
  std::optional<Tile> live_;  // The mask of the tile's positions that stand for an element.
};

}  // namespace fw
