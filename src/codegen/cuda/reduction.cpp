// The GPU tilings of reductions and scans: which rows or columns a block and its threads take.

#include "codegen/cuda/pass_walker.h"
#include "codegen/cuda/tiles.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"

namespace fw {
namespace {

using Seat = PassWalker::Seat;

class Reduction {
 public:
  explicit Reduction(EntryWriter& writer)
      : w_(writer),
        loop_(writer.loop),
        passes_(writer.passes),
        tiling_(writer.tiling),
        out_(writer.out),
        parts_(writer, writer.tiling.splits),
        walker_(writer, parts_),
        tiles_(writer) {}

  void rows_or_columns() {
    const Expr kept_blocks = ceil_div(w_.vectors(tiling_.kept), tiling_.tile_rows());
    Point root = begin(kept_blocks * tiling_.splits);
    const Seat seat{is_column() ? floor_div(w_.thread, across()) : mod(w_.thread, down()), rank(),
                    tiling_.splits > 1 ? floor_div(team(), kept_blocks) : 0};
    if (is_column() && down() > 1) {
      std::vector<Accumulator> all;
      for (int pass = 0; pass < passes_.count(); ++pass) extend(all, w_.body.accumulators_of(pass));
      w_.declare_scratch(all, tiling_.lanes, tiling_.threads(), across());
    }
    const Tiles::Place place{mod(team(), kept_blocks) * tiling_.tile_rows(), rank()};
    start_block(root, place);
    tiles_.enter(root, place, 0);
    tiling_.rounds_in_flight > 1 ? copy_rows(root, place.first, seat)
                                 : walk_rows(root, place.first, seat);
    tiles_.leave(root, place, false);
    out_.close();
    if (tiling_.splits > 1) parts_.write_second_launch();
  }

  // A block takes its share of the rows in turns, and each thread keeps the states of its columns.
  void rows_and_columns() {
    Point root = begin(tiling_.splits);
    const Seat seat{mod(w_.thread, down()), rank(), team()};
    const Expr first = team() * tiling_.tile_rows();
    start_block(root, {first, rank()});
    start_columns(root, seat);

    Point inside = root;
    const int stride = tiling_.splits * tiling_.tile_rows();
    const Expr rows = w_.vectors(tiling_.kept);
    out_.open("FW_ROLLED for (idx first = ", w_.text(first, root), ", turn = 0; first < ",
              w_.text(rows, root), "; first += ", stride, ", ++turn)");
    Seat now = seat;
    now.turn = inside.variable("turn", rows + 2);
    const Tiles::Place place{inside.variable("first", rows + 1), rank(),
                             tiling_.prefetches ? 0 : mod(now.turn, 2)};
    if (!tiling_.prefetches)
      tiles_.fetch(inside, {place.first + stride, rank(), mod(now.turn + 1, 2)});
    tiles_.enter(inside, place, tiling_.prefetches ? 0 : 1);
    // Else the compiler would hold every weight, widened, in registers of its own.
    now.thread = w_.body.declare(inside, "column",
                                 cat("fw::unknown(", w_.text(seat.thread, root), ")"), down());
    if (tiling_.prefetches) {
      tiles_.empty() ? prefetch(inside, place.first + stride + kept_thread(), now)
                     : tiles_.prefetch(inside, {place.first + stride, rank()});
    }
    walk_rows(inside, place.first, now);
    tiles_.leave(inside, place, true);
    if (tiling_.prefetches) tiles_.fetch(inside, {place.first + stride, rank()});
    out_.close();

    store_columns(root, seat);
    out_.close();
    parts_.write_second_launch();
  }

 private:
  [[nodiscard]] bool is_column() const { return tiling_.kind == Tiling::Kind::Column; }
  [[nodiscard]] int across() const { return tiling_.kept_threads; }
  [[nodiscard]] int down() const { return tiling_.serial_threads; }
  [[nodiscard]] Expr team() const { return floor_div(w_.block, tiling_.cluster); }
  [[nodiscard]] Expr rank() const { return mod(w_.block, tiling_.cluster); }

  [[nodiscard]] Expr kept_thread() const {
    if (is_column()) return mod(w_.thread, across());
    return row_of_thread(tiling_, w_.thread);
  }

  Point begin(Expr teams) {
    Point root = w_.begin(teams * tiling_.cluster, tiling_.threads(),
                          !tiling_.is_mixed && tiling_.splits == 1);
    w_.code.launches.back().cluster = tiling_.cluster;
    w_.code.launches.back().tile_bytes = tiles_.bytes();
    return root;
  }

  void start_block(const Point& root, const Tiles::Place& place) {
    walker_.open_mailboxes();
    tiles_.fetch(root, place);
    if (tiling_.cluster > 1) out_.line("fw::await_cluster();");
  }

  void walk_rows(Point row, Expr first, Seat seat) {
    if (tiling_.rounds > 1) {
      out_.open("FW_ROLLED for (int round = 0; round < ", tiling_.rounds, "; ++round)");
      const Expr round = row.variable("round", tiling_.rounds);
      first += round * across();
      seat.turn = round;  // A barrier ends the turn.
    }
    w_.place(row, "row", first + kept_thread(), tiling_.kept);
    walker_.walk(row, seat);
    if (tiling_.is_mixed || tiling_.splits == 1) {
      w_.finish(row, seat.rank * down() + seat.thread, tiling_.serial, passes_.final_effects);
    } else {
      for (const Accumulator& a : parts_.spread)
        parts_.store(a, seat.part, row, seat.thread, a.name + (is_column() ? "[l]" : ""));
    }
    if (tiling_.rounds > 1) out_.close();
  }

  // Where nothing is folded, the loads of several rounds are in flight together.
  void copy_rows(Point root, Expr first, const Seat& seat) {
    const int together = tiling_.rounds_in_flight;
    out_.open("FW_ROLLED for (int trip = 0; trip < ", tiling_.rounds / together, "; ++trip)");
    first += root.variable("trip", tiling_.rounds / together) * together * across();
    std::vector<Point> rows;
    std::vector<Point> points;
    for (int round = 0; round < together; ++round) {
      Point& row = rows.emplace_back(root.nested(cat("_r", round)));
      w_.place(row, "row", first + round * across() + kept_thread(), tiling_.kept);
      w_.body.hoist(row, w_.body.work_of(0), passes_.serial);
      w_.body.flush();
      extend(points, walker_.resident_points(row, seat));
    }
    w_.emit_all(points, w_.body.work_of(0));
    for (Point& row : rows) w_.finish(row, seat.thread, tiling_.serial, passes_.final_effects);
    out_.close();
  }

  // Columns that do not fit in registers have their states in the workspace.
  void start_columns(const Point& root, const Seat& seat) {
    for (const Accumulator& a : parts_.totals) w_.start(a.name, a.first, 1);
    for (int slot = 0; slot < tiling_.unroll && tiling_.resident; ++slot) {
      for (const Accumulator& a : parts_.spread)
        w_.start(cat(a.name, "_", slot), a.first, tiling_.lanes);
    }
    if (tiling_.resident || parts_.spread.empty()) return;
    for (const Point& point : walker_.open_trips(root, seat)) {
      for (const Accumulator& a : parts_.spread) {
        parts_.store(a, seat.part, point, 0,
                     w_.body.accumulator_type(loop_.ops[a.first], 1) + "::start()");
      }
    }
    out_.close();
  }

  void store_columns(const Point& root, const Seat& seat) {
    if (across() > 1) {
      if (!tiles_.empty()) out_.line("fw::barrier();");  // The scratch takes the tiles' place.
      w_.declare_scratch(w_.body.crosswise_accumulators(), tiling_.lanes, tiling_.threads(),
                         down());
    }
    const auto store = [&](const Accumulator& a, const std::string& states, const Point& point,
                           Expr folded_thread) {
      if (across() > 1)
        out_.line("fw::merge_columns<", down(), ", ", across(), ">(", states, ", scratch);");
      parts_.store(a, seat.part, point, folded_thread, states + "[l]");
    };
    for (const Accumulator& a : parts_.totals) store(a, a.name, root, seat.rank + w_.thread);
    if (!tiling_.resident || parts_.spread.empty()) return;
    const auto points = walker_.resident_points(root, seat);
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      for (const Accumulator& a : parts_.spread)
        store(a, cat(a.name, "_", slot), points[slot], floor_div(w_.thread, down()));
    }
  }

  // Brings a later row into the cache, which takes no registers.
  void prefetch(const Point& row, Expr position, const Seat& seat) {
    Point ahead = row.nested("_ahead");
    w_.place(ahead, "row", position, tiling_.kept);
    for (const Point& point : walker_.resident_points(ahead, seat)) {
      std::vector<Expr> first = point.coordinates;
      first[point.lane_axis] = first[point.lane_axis] - point.lane();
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
  const Tiling& tiling_;
  Writer& out_;
  Parts parts_;
  PassWalker walker_;
  Tiles tiles_;
};

}  // namespace

void write_reduction(EntryWriter& writer) {
  Reduction reduction(writer);
  writer.tiling.is_mixed ? reduction.rows_and_columns() : reduction.rows_or_columns();
}

}  // namespace fw
