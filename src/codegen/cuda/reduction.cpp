// The GPU tilings of reductions and scans: rows, columns, and both together.

#include "codegen/cuda/entry_writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"

namespace fw {
namespace {

constexpr int kFinishingThreads = 256;

class Reduction {
 public:
  explicit Reduction(EntryWriter& writer)
      : w_(writer),
        loop_(writer.loop),
        passes_(writer.passes),
        tiling_(writer.tiling),
        out_(writer.out),
        body_(writer.body),
        parted_(tiling_.is_mixed ? body_.crosswise_accumulators() : body_.accumulators_of(0)),
        parted_axes_(tiling_.is_mixed ? tiling_.serial : tiling_.kept) {}

  void rows_or_columns() {
    const Expr kept_blocks = ceil_div(w_.vectors(tiling_.kept), across());
    Point row = w_.begin(w_.kernel.name, kept_blocks * tiling_.splits, tiling_.threads());
    const Expr kept_thread = is_column() ? mod(w_.thread, across()) : floor_div(w_.thread, down());
    const Expr serial_thread =
        is_column() ? floor_div(w_.thread, across()) : mod(w_.thread, down());
    if (tiling_.splits > 1) part_ = floor_div(w_.block, kept_blocks);
    w_.place(row, "row", mod(w_.block, kept_blocks) * across() + kept_thread, tiling_.kept);
    if (is_column() && down() > 1) declare_scratch(tiling_.lanes, tiling_.threads(), across());
    walk_passes(row, serial_thread);
    if (tiling_.splits == 1)
      return finish(row, serial_thread, tiling_.serial, passes_.final_effects);
    for (size_t i = 0; i < parted_.size(); ++i)
      store_part(row, serial_thread, i, parted_[i].name + (is_column() ? "[l]" : ""));
    body_.flush();
    out_.close();
    merge_parts(tiling_.serial, passes_.final_effects);
  }

  // A block walks its share of the rows, and each thread keeps the states of its columns.
  void rows_and_columns() {
    Point root = w_.begin(w_.kernel.name, tiling_.splits, tiling_.threads());
    const Expr kept_thread = floor_div(w_.thread, down());
    const Expr serial_thread = mod(w_.thread, down());
    part_ = w_.block;
    if (across() > 1) declare_scratch(tiling_.lanes, tiling_.threads(), down());
    start_columns(root, serial_thread);

    Point row = root;
    const int stride = tiling_.splits * across();
    const Expr rows = w_.vectors(tiling_.kept);
    out_.open("FW_ROLLED for (idx first = ", w_.text(w_.block * across(), row),
              ", turn = 0; first < ", w_.text(rows, row), "; first += ", stride, ", ++turn)");
    const Expr position = row.variable("first", rows + 1) + kept_thread;
    // Else the compiler would hold every weight, widened, in registers of its own.
    const Expr column =
        body_.declare(row, "column", cat("fw::unknown(", w_.text(serial_thread, row), ")"), down());
    if (tiling_.prefetches) prefetch(row, position + stride, column);
    w_.place(row, "row", position, tiling_.kept);
    walk_passes(row, column);
    finish(row, column, tiling_.serial, passes_.final_effects);

    if (tiling_.resident) store_columns(root, kept_thread, serial_thread);
    out_.close();
    merge_parts(tiling_.kept, passes_.crosswise_effects);
  }

 private:
  [[nodiscard]] bool is_column() const { return tiling_.kind == Tiling::Kind::Column; }
  [[nodiscard]] int across() const { return tiling_.kept_threads; }
  [[nodiscard]] int down() const { return tiling_.serial_threads; }
  [[nodiscard]] int serial_parts() const { return tiling_.is_mixed ? 1 : tiling_.splits; }
  [[nodiscard]] Expr parted_points() const {
    return loop_.points(tiling_.is_mixed ? passes_.serial : loop_.all_axes() & ~passes_.serial);
  }

  // `lanes` is 0 for a single state.
  void start(const std::string& name, ValueId fold, int lanes) {
    const std::string type = body_.accumulator_type(loop_.ops[fold], 1);
    if (lanes == 0) return out_.line("auto ", name, " = ", type, "::start();");
    out_.line(type, " ", name, "[", lanes, "];");
    out_.line("FW_LANES(", lanes, ") ", name, "[l] = ", type, "::start();");
  }

  // For merge_columns, over rows of `width` threads.
  void declare_scratch(int lanes, int threads, int width) {
    std::vector<Accumulator> all = parted_;
    for (int pass = 1; pass < passes_.count() && is_column(); ++pass)
      extend(all, body_.accumulators_of(pass));
    int widest = 0;
    for (const Accumulator& a : all) widest = std::max(widest, body_.bytes_per_lane(a));
    const int64_t bytes = int64_t{threads / std::max(width, kWarp)} * width * lanes * widest;
    w_.code.shared_bytes += bytes;
    out_.line("FW_SHARED fw::u64 scratch[", ceil_quotient(bytes, 8), "];");
  }

  void bind_results(Point& point, const Accumulator& accumulator, bool is_array) {
    const std::string state = accumulator.name + (!is_array ? "" : point.lanes > 1 ? "[l]" : "[0]");
    for (const ValueId id : accumulator.results) {
      point.values[id] = body_.define(point, cat("v", id), loop_.ops[id].dtype, point.lanes > 1,
                                      CudaBody::result_of(loop_.ops[id], state));
    }
    body_.flush();
  }

  // The first of the threads along the `folded` axes runs the effects. This closes a scope.
  void finish(Point& point, Expr folded_thread, const std::vector<int>& folded,
              const std::vector<ValueId>& effects) {
    const std::string leads = folded_thread == 0 ? "" : cat(w_.text(folded_thread, point), " == 0");
    for (const int axis : folded) point.is_first[axis] = leads;
    body_.emit(point, effects);
    body_.flush();
    out_.close();
  }

  // Where the state of one part waits for the second launch.
  std::string partial(size_t which, Expr part, const Point& point) {
    const auto bytes = [&](const Accumulator& a) {
      return ceil_div(parted_points() * tiling_.splits * body_.bytes_per_lane(a), 8) * 8;
    };
    Expr offset = 0;
    for (size_t i = 0; i < which; ++i) offset += bytes(parted_[i]);
    w_.code.workspace_bytes = offset + bytes(parted_[which]);
    return cat("(*fw::global(reinterpret_cast<",
               body_.accumulator_type(loop_.ops[parted_[which].first], 1), "*>(workspace + ",
               w_.text(offset, point), ") + ",
               w_.text(part * parted_points() + body_.position_among(point, parted_axes_), point),
               "))");
  }

  void store_part(const Point& point, Expr folded_thread, size_t which, const std::string& state) {
    std::vector<std::string> conditions = {cat(w_.text(folded_thread, point), " == 0")};
    if (!point.valid.empty()) conditions.push_back(point.valid);
    body_.for_live_lanes(point, conditions, cat(partial(which, part_, point), " = ", state, ";"));
  }

  std::vector<Point> serial_points(const Point& row, Expr first) {
    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      points.push_back(row.nested(cat("_", slot)));
      w_.place(points.back(), "step", first + slot * down(), tiling_.serial);
    }
    return points;
  }

  // Opens a loop over a row that is too long for registers, and returns the points of one trip.
  std::vector<Point> open_trips(Point row, Expr serial_thread) {
    const int per_trip = down() * tiling_.unroll;
    const Expr trips = ceil_div(w_.vectors(tiling_.serial), per_trip);
    out_.open("FW_ROLLED for (idx trip = ", w_.text(tiling_.is_mixed ? 0 : part_, row), "; trip < ",
              w_.text(trips, row), "; trip += ", serial_parts(), ")");
    const Expr trip = row.variable("trip", trips);
    return serial_points(row, trip * per_trip + serial_thread);
  }

  void accumulate(const Point& point, int slot, int pass) {
    for (const Accumulator& a : body_.accumulators_of(pass))
      body_.accumulate(point, loop_.ops[a.first], a.name + (is_column() ? "[l]" : ""));
    for (const Accumulator& a : body_.crosswise_accumulators(pass)) {
      const auto which = std::ranges::find(parted_, a.first, &Accumulator::first) - parted_.begin();
      body_.accumulate(
          point, loop_.ops[a.first],
          tiling_.resident ? cat(a.name, "_", slot, "[l]") : partial(which, part_, point));
    }
  }

  void walk(const Point& row, int pass, Expr serial_thread, std::vector<Point>& resident) {
    for (Point& point : resident) {
      for (ValueId id = 0; id < loop_.size(); ++id) {
        if (row.knows(id)) point.values[id] = row.values[id];
      }
    }
    if (!tiling_.resident) out_.open();
    for (const ValueId id : body_.scans_of(resident.empty() ? row : resident[0], pass))
      start(cat("carry", id), id, is_column() ? tiling_.lanes : 0);
    auto looped = tiling_.resident ? std::vector<Point>() : open_trips(row, serial_thread);
    std::vector<Point>& points = tiling_.resident ? resident : looped;
    w_.emit_all(points, body_.work_of(pass),
                [&](int slot) { accumulate(points[slot], slot, pass); });
    if (tiling_.resident) return;
    out_.close();
    out_.close();
  }

  void merge_threads(const Accumulator& a) {
    if (down() == 1) return;
    if (is_column())
      return out_.line("fw::merge_columns<", across(), ", ", down(), ">(", a.name, ", scratch);");
    w_.code.shared_bytes += int64_t{2} * kWarp * body_.bytes_per_lane(a);
    if (!tiling_.is_mixed)
      return out_.line("fw::merge_row<", down(), ", ", a.first, ">(", a.name, ");");
    out_.line("fw::merge_row<", down(), ", ", a.first, ", ", 2 * across(), ">(", a.name,
              ", turn % 2 * ", across(), " + fw::thread_index() / ", down(), ");");
  }

  void walk_passes(Point& row, Expr serial_thread) {
    auto resident = tiling_.resident ? serial_points(row, serial_thread) : std::vector<Point>();
    for (int pass = 0; pass < passes_.count(); ++pass) {
      const auto accumulators = body_.accumulators_of(pass);
      body_.hoist(row, body_.work_of(pass), passes_.serial);
      body_.flush();
      for (const Accumulator& a : accumulators)
        start(a.name, a.first, is_column() ? tiling_.lanes : 0);
      walk(row, pass, serial_thread, resident);
      for (const Accumulator& a : accumulators) {
        merge_threads(a);
        if (serial_parts() == 1) bind_results(row, a, is_column());
      }
    }
  }

  // Columns that do not fit in registers have their states in the workspace.
  void start_columns(const Point& root, Expr serial_thread) {
    for (int slot = 0; slot < tiling_.unroll && tiling_.resident; ++slot) {
      for (const Accumulator& a : parted_) start(cat(a.name, "_", slot), a.first, tiling_.lanes);
    }
    if (tiling_.resident) return;
    for (const Point& point : open_trips(root, serial_thread)) {
      for (size_t i = 0; i < parted_.size(); ++i) {
        store_part(point, 0, i,
                   body_.accumulator_type(loop_.ops[parted_[i].first], 1) + "::start()");
      }
      body_.flush();
    }
    out_.close();
  }

  void store_columns(const Point& root, Expr kept_thread, Expr serial_thread) {
    const auto points = serial_points(root, serial_thread);
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      for (size_t i = 0; i < parted_.size(); ++i) {
        const std::string states = cat(parted_[i].name, "_", slot);
        if (across() > 1)
          out_.line("fw::merge_columns<", down(), ", ", across(), ">(", states, ", scratch);");
        store_part(points[slot], kept_thread, i, states + "[l]");
        body_.flush();
      }
    }
  }

  // Brings a later row into the cache, which takes no registers.
  void prefetch(const Point& row, Expr position, Expr serial_thread) {
    Point ahead = row.nested("_ahead");
    w_.place(ahead, "row", position, tiling_.kept);
    for (const Point& point : serial_points(ahead, serial_thread)) {
      std::vector<Expr> first = point.coordinates;
      first[point.lane_axis] = first[point.lane_axis] - point.lane();
      for (const Op& op : loop_.ops) {
        if (!op.is(OpKind::Load) || op.support != loop_.all_axes() || op.mask != kNone ||
            op.in_bits || op.index->has_indirect || tiling_.piece_vectors > 0)
          continue;
        out_.line("fw::prefetch(b", op.buffer, " + ",
                  w_.text(substitute_axes(op.index, first), point), ");");
      }
    }
  }

  // The second launch: a thread for each point of the result and every few parts.
  void merge_parts(const std::vector<int>& folded, const std::vector<ValueId>& effects) {
    const int64_t points = parted_points()->hint;
    const int64_t least_width = std::min(
        power_of_two_above(points), std::clamp<int64_t>(power_of_two_below(points / 128), 4, 32));
    const int depth = static_cast<int>(
        std::min(power_of_two_above(tiling_.splits / 4), kFinishingThreads / least_width));
    const int width = kFinishingThreads / depth;
    Point row =
        w_.begin(w_.kernel.name + "_finish", ceil_div(parted_points(), width), kFinishingThreads);
    Expr rest = w_.clamped(row, "row", w_.block * width + mod(w_.thread, width), parted_points());
    for (auto axis = parted_axes_.rbegin(); axis != parted_axes_.rend(); ++axis) {
      row.coordinates[*axis] = mod(rest, loop_.extents[*axis]);
      row.is_first[*axis] = cat(w_.text(row.coordinates[*axis], row), " == 0");
      rest = floor_div(rest, loop_.extents[*axis]);
    }
    const Expr folded_thread = floor_div(w_.thread, width);
    declare_scratch(1, kFinishingThreads, width);
    for (const Accumulator& a : parted_) start(a.name, a.first, 1);
    Point inside = row;
    out_.open("FW_UNROLL for (idx first = 0; first < ", tiling_.splits, "; first += ", depth, ")");
    const Expr part =
        w_.clamped(inside, "part", inside.variable("first", tiling_.splits + 1) + folded_thread,
                   tiling_.splits);
    for (size_t i = 0; i < parted_.size(); ++i) {
      out_.line("const auto p", i, " = ", partial(i, part, inside), ";");
      out_.line("if (", inside.valid, ") ", parted_[i].name, "[0].merge(p", i, ");");
    }
    out_.close();
    for (const Accumulator& a : parted_) {
      out_.line("fw::merge_columns<", width, ", ", depth, ">(", a.name, ", scratch);");
      bind_results(row, a, true);
    }
    finish(row, folded_thread, folded, effects);
  }

  EntryWriter& w_;
  const Loop& loop_;
  const Passes& passes_;
  const Tiling& tiling_;
  Writer& out_;
  CudaBody& body_;
  // What a second launch would merge, and the axes along which that varies.
  std::vector<Accumulator> parted_;
  std::vector<int> parted_axes_;
  Expr part_;
};

}  // namespace

void write_reduction(EntryWriter& writer) {
  Reduction reduction(writer);
  writer.tiling.is_mixed ? reduction.rows_and_columns() : reduction.rows_or_columns();
}

}  // namespace fw
