#pragma once

#include "codegen/cuda/partials.h"

namespace fw {

// Writes the passes over one row or column, and the merges across threads that end them.
class PassWalker {
 public:
  // A thread's position among those that share a row, and its block's share of the work.
  struct Role {
    Expr thread;
    Expr rank = 0;  // The block's rank in its cluster.
    Expr part = 0;
    Expr iteration = 0;  // Counts the thread's earlier rows.
  };

  PassWalker(EntryWriter& writer, const GpuReduction& tiling, bool reloads, Partials& partials);

  // Call this once, at the start of an entry point, and await the cluster before the first walk.
  void open_mailboxes();
  void walk(Point& row, const Role& role);

  // Gives the points of the block's slice of a row that fits in registers.
  std::vector<Point> resident_points(const Point& row, const Role& role);
  // Opens a loop over a longer row, and returns the points of one trip.
  std::vector<Point> open_trips(Point row, const Role& role);

 private:
  [[nodiscard]] bool is_column() const { return !tiling_.is_along_rows(); }
  [[nodiscard]] int down() const { return tiling_.reduction_threads; }
  [[nodiscard]] int threads_of_row() const { return down() * tiling_.cluster * tiling_.splits; }
  [[nodiscard]] Expr thread_of_row(const Role& role) const {
    return (tiling_.splits > 1 ? role.part : role.rank) * down() + role.thread;
  }
  [[nodiscard]] Expr peeled_of_row() const;

  std::vector<Point> points_from(const Point& row, Expr first);
  // Loads what varies only from row to row, so that its latency overlaps that of the row's loads.
  void load_early(Point& row, bool indirect_too);
  // Gives this thread's peeled elements, if they are few enough to stay in registers.
  std::vector<Point> end_points(const Point& row, const Role& role);
  void walk_ends(const Point& row, int pass, const Role& role, std::vector<Point>& ends);
  void walk_pass(const Point& row, int pass, const Role& role, std::vector<Point>& resident);
  void work_on(std::vector<Point>& points, int pass, const Role& role);
  void accumulate(const std::vector<Point>& points, int slot, int pass, const Role& role);
  void merge_threads(const Point& row, int pass, const Role& role);

  EntryWriter& w_;
  Partials& partials_;
  const Loop& loop_;
  const Passes& passes_;
  const GpuReduction& tiling_;
  bool reloads_;
  Writer& out_;
  CudaBody& body_;
};

}  // namespace fw
