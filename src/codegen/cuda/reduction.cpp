// The GPU tilings of reductions and scans: which rows or columns a block and its threads take.

#include "codegen/cuda/pass_walker.h"
#include "codegen/cuda/tiles.h"
#include "support/containers.h"

namespace fw {
namespace {

using Role = PassWalker::Role;

class Reduction {
 public:
  // `rows` is the same tiling, or null for columns.
  Reduction(EntryWriter& writer, const GpuReduction& tiling, const RowReduction* rows)
      : w_(writer),
        loop_(writer.loop),
        passes_(writer.passes),
        tiling_(tiling),
        rows_(rows),
        out_(writer.out),
        batches_(loop_.points(passes_.batch)),
        rows_of_batch_(w_.vectors(axes_in(set_of(tiling.parallel_axes) & ~passes_.batch))),
        parts_(rows != nullptr && rows->is_persistent()
                   ? ceil_div(rows->persistent_teams, max(batches_, 1))
                   : tiling.splits),
        partials_(writer, parts_),
        walker_(writer, tiling, rows != nullptr && rows->reloads, partials_),
        tiles_(writer, rows) {}

  void rows_or_columns() {
    const Expr parallel_blocks =
        ceil_div(w_.vectors(tiling_.parallel_axes), tiling_.rows_per_block());
    Point root = begin(parallel_blocks * tiling_.splits);
    const Role role{is_column() ? floor_div(w_.thread, across()) : mod(w_.thread, down()), rank(),
                    tiling_.splits > 1 ? floor_div(team(), parallel_blocks) : 0};
    if (is_column() && down() > 1) {
      std::vector<Accumulator> all;
      for (int pass = 0; pass < passes_.count(); ++pass) extend(all, w_.body.accumulators_of(pass));
      w_.declare_scratch(all, tiling_.vector_width, tiling_.threads(), across());
    }
    const Tiles::Place place = from_row(mod(team(), parallel_blocks) * tiling_.rows_per_block());
    start_block(root, place);
    tiles_.enter(root, place, 0);
    !is_column() && rows_->rounds_in_flight > 1 ? copy_rows(root, place.first, role)
                                                : walk_rows(root, place.first, role);
    tiles_.leave(root, place, false);
    out_.close();
    if (tiling_.splits > 1) partials_.write_second_launch();
  }

  // A persistent block loops over its rows, and each thread keeps the states of its columns.
  void rows_and_columns() {
    Point root = begin(batches_ * parts_);
    const Role role{mod(w_.thread, down()), rank(), team()};
    if (passes_.batch != 0)
      batch_ = w_.body.declare(root, "batch", w_.text(floor_div(team(), parts_), root), batches_);
    const Expr first = mod(team(), parts_) * tiling_.rows_per_block();
    start_block(root, from_row(first));
    start_columns(root, role);

    Point inside = root;
    const Expr stride = parts_ * tiling_.rows_per_block();
    out_.open("FW_ROLLED for (idx first = ", w_.text(first, root), ", iteration = 0; first < ",
              w_.text(rows_of_batch_, root), "; first += ", w_.text(stride, root),
              ", ++iteration)");
    Role now = role;
    now.iteration = inside.variable("iteration", rows_of_batch_ + 2);
    const Expr own = inside.variable("first", rows_of_batch_ + 1);
    const Tiles::Place place = from_row(own, rows_->prefetches ? 0 : mod(now.iteration, 2));
    const Tiles::Place next =
        from_row(own + stride, rows_->prefetches ? 0 : mod(now.iteration + 1, 2));
    if (!rows_->prefetches) tiles_.fetch(inside, next);
    tiles_.enter(inside, place, rows_->prefetches ? 0 : 1);
    // Else the compiler would hold every weight, widened, in registers of its own.
    now.thread = w_.body.declare(inside, "column",
                                 cat("fw::unknown(", w_.text(role.thread, root), ")"), down());
    if (rows_->prefetches) {
      tiles_.empty() ? prefetch(inside, own + stride + parallel_thread(), now)
                     : tiles_.prefetch(inside, next);
    }
    walk_rows(inside, own, now);
    tiles_.leave(inside, place, true);
    if (rows_->prefetches) tiles_.fetch(inside, next);
    out_.close();

    store_columns(root, role);
    out_.close();
    partials_.write_second_launch();
  }

 private:
  [[nodiscard]] bool is_column() const { return rows_ == nullptr; }
  [[nodiscard]] int across() const { return tiling_.parallel_threads; }
  [[nodiscard]] int down() const { return tiling_.reduction_threads; }
  [[nodiscard]] Expr team() const { return floor_div(w_.block, tiling_.cluster); }
  [[nodiscard]] Expr rank() const { return mod(w_.block, tiling_.cluster); }

  [[nodiscard]] Expr parallel_thread() const {
    if (is_column()) return mod(w_.thread, across());
    return row_of_thread(*rows_, w_.thread);
  }

  // Rows are counted within the block's batch.
  [[nodiscard]] Tiles::Place from_row(Expr first, Expr copy = 0) const {
    return {batch_ * rows_of_batch_ + first, (batch_ + 1) * rows_of_batch_, rank(), copy};
  }
  void place_row(Point& row, Expr position) {
    if (passes_.batch != 0) position = w_.clamped(row, "in_batch", position, rows_of_batch_);
    w_.place(row, "row", batch_ * rows_of_batch_ + position, tiling_.parallel_axes);
  }

  Point begin(Expr teams) {
    Point root = w_.begin(teams * tiling_.cluster, tiling_.threads(),
                          !passes_.has_column_reductions && tiling_.splits == 1);
    w_.code.launches.back().cluster = tiling_.cluster;
    w_.code.launches.back().dynamic_shared_bytes = tiles_.bytes();
    return root;
  }

  void start_block(const Point& root, const Tiles::Place& place) {
    walker_.open_mailboxes();
    tiles_.fetch(root, place);
    if (tiling_.cluster > 1) out_.line("fw::await_cluster();");
  }

  void walk_rows(Point row, Expr first, Role role) {
    if (tiling_.rounds > 1) {
      out_.open("FW_ROLLED for (int round = 0; round < ", tiling_.rounds, "; ++round)");
      const Expr round = row.variable("round", tiling_.rounds);
      first += round * across();
      role.iteration = round;  // A barrier ends the iteration.
    }
    place_row(row, first + parallel_thread());
    walker_.walk(row, role);
    if (tiling_.splits == 1) {
      w_.finish(row, role.rank * down() + role.thread, tiling_.reduction_axes,
                passes_.final_effects);
    } else {
      for (const Accumulator& a : partials_.spread) {
        is_column() ? partials_.store_vector(a, role.part, row, role.thread, a.name)
                    : partials_.store(a, role.part, row, role.thread, a.name);
      }
    }
    if (tiling_.rounds > 1) out_.close();
  }

  // Where nothing is reduced, the loads of several rounds are in flight together.
  void copy_rows(Point root, Expr first, const Role& role) {
    const int together = rows_->rounds_in_flight;
    out_.open("FW_ROLLED for (int trip = 0; trip < ", tiling_.rounds / together, "; ++trip)");
    first += root.variable("trip", tiling_.rounds / together) * together * across();
    std::vector<Point> rows;
    std::vector<Point> points;
    for (int round = 0; round < together; ++round) {
      Point& row = rows.emplace_back(root.nested(cat("_r", round)));
      w_.place(row, "row", first + round * across() + parallel_thread(), tiling_.parallel_axes);
      w_.body.hoist(row, w_.body.work_of(0), passes_.reduced);
      w_.body.flush();
      extend(points, walker_.resident_points(row, role));
    }
    w_.emit_all(points, w_.body.work_of(0));
    for (Point& row : rows)
      w_.finish(row, role.thread, tiling_.reduction_axes, passes_.final_effects);
    out_.close();
  }

  // Columns that do not fit in registers have their states in the workspace.
  void start_columns(const Point& root, const Role& role) {
    for (const Accumulator& a : partials_.full_reductions) w_.start(a.name, a.first, 1);
    for (int slot = 0; slot < tiling_.unroll && tiling_.resident; ++slot) {
      for (const Accumulator& a : partials_.spread)
        w_.start(cat(a.name, "_", slot), a.first, tiling_.vector_width);
    }
    if (tiling_.resident || partials_.spread.empty()) return;
    for (const Point& point : walker_.open_trips(root, role)) {
      for (const Accumulator& a : partials_.spread) {
        partials_.store(a, role.part, point, 0,
                        w_.body.accumulator_type(loop_.ops[a.first], 1) + "::start()");
      }
    }
    out_.close();
  }

  void store_columns(const Point& root, const Role& role) {
    if (across() > 1) {
      if (!tiles_.empty()) out_.line("fw::barrier();");  // The scratch reuses the tiles' memory.
      w_.declare_scratch(w_.body.column_accumulators(), tiling_.vector_width, tiling_.threads(),
                         down());
    }
    const auto store = [&](const Accumulator& a, const std::string& states, const Point& point,
                           Expr reduction_thread) {
      if (across() > 1)
        out_.line("fw::merge_columns<", down(), ", ", across(), ">(", states, ", scratch);");
      partials_.store_vector(a, role.part, point, reduction_thread, states);
    };
    for (const Accumulator& a : partials_.full_reductions)
      store(a, a.name, root, role.rank + w_.thread);
    if (!tiling_.resident || partials_.spread.empty()) return;
    const auto points = walker_.resident_points(root, role);
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      for (const Accumulator& a : partials_.spread)
        store(a, cat(a.name, "_", slot), points[slot], floor_div(w_.thread, down()));
    }
  }

  // Prefetches a later row into L2, which takes no registers.
  void prefetch(const Point& row, Expr position, const Role& role) {
    Point ahead = row.nested("_ahead");
    place_row(ahead, position);
    for (const Point& point : walker_.resident_points(ahead, role)) {
      std::vector<Expr> first = point.coordinates;
      first[point.vector_axis] = first[point.vector_axis] - point.element();
      for (const Op& op : loop_.ops) {
        if (!op.is(OpKind::Load) || op.support != loop_.all_axes() || op.mask != kNone ||
            op.in_bits || op.index->has_indirect || !point.live.empty())
          continue;
        out_.line("fw::prefetch(b", op.buffer, " + ",
                  w_.text(substitute_axes(op.index, first), point), ");");
      }
    }
  }

  EntryWriter& w_;
  const Loop& loop_;
  const Passes& passes_;
  const GpuReduction& tiling_;
  const RowReduction* rows_;
  Writer& out_;
  Expr batches_;  // Without batched columns, all rows are one batch.
  Expr rows_of_batch_;
  Expr parts_;  // So many teams share a reduction, or the rows of a batch.
  Expr batch_ = 0;
  Partials partials_;
  PassWalker walker_;
  Tiles tiles_;
};

}  // namespace

void write_kernel(EntryWriter& w, const RowReduction& tiling) {
  Reduction reduction(w, tiling, &tiling);
  tiling.is_persistent() ? reduction.rows_and_columns() : reduction.rows_or_columns();
}

void write_kernel(EntryWriter& w, const ColumnReduction& tiling) {
  Reduction(w, tiling, nullptr).rows_or_columns();
}

}  // namespace fw
