// The loops and the data movement of each GPU tiling.

#include "codegen/cuda/generate.h"

#include <cmath>

#include "codegen/cuda/cuda_body.h"
#include "codegen/embedded.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

constexpr int kWarp = 32;
constexpr int kFinishingThreads = 256;

// A bound on every intermediate value of the expression.
double magnitude(Expr e) {
  double total = std::abs(static_cast<double>(e.constant_term()));
  for (const Term& term : e.terms()) {
    const Range range = term.monomial->range;
    double part =
        std::max(std::abs(static_cast<double>(range.low)), static_cast<double>(range.high));
    const bool is_variable = term.monomial->kind <= Expr::Kind::Within;
    for (const Expr operand : term.monomial->operands) {
      if (!is_variable) part = std::max(part, magnitude(operand));
    }
    total += std::abs(static_cast<double>(term.coefficient)) * part;
  }
  return total;
}

class Generator {
 public:
  Generator(const Kernel& kernel, const Plan& plan)
      : kernel_(kernel),
        loop_(plan.loop),
        passes_(plan.passes),
        tiling_(plan.tiling),
        body_(kernel, plan, out_) {}

  Generated run() && {
    switch (tiling_.kind) {
      case Kind::Pointwise: pointwise(); break;
      case Kind::Transpose: transpose(); break;
      case Kind::Scatter: ordered_scatter(); break;
      default: reduction();
    }
    code_.text = out_.text();
    code_.prologue = fits_32_bits() ? "using idx = int;\n" : "using idx = long long;\n";
    return std::move(code_);
  }

 private:
  // The margin covers the positions past the end that the last block computes and discards.
  [[nodiscard]] bool fits_32_bits() const {
    constexpr double kLimit = 0x1p31 - 0x1p24;
    return magnitude(loop_.points(loop_.all_axes())) < kLimit / 2 &&
           std::ranges::all_of(loop_.ops,
                               [](const Op& op) { return magnitude(op.index) < kLimit; });
  }

  // Opens an entry point. The variables `block` and `thread` are its coordinates.
  Point begin(const std::string& name, Expr blocks, int threads, int blocks_per_unit = 0) {
    std::vector<std::string> parameters;
    parameters.reserve(kernel_.buffers.size() + 1 + kernel_.symbols);
    for (BufferId id = 0; id < count(kernel_.buffers); ++id) {
      parameters.push_back(
          kernel_.is_by_value(id)
              ? cat("fw::Bits<", CudaBody::tag_of(kernel_.buffers[id].dtype), "> b", id)
              : body_.pointer_to(id));
    }
    parameters.emplace_back("char* __restrict__ workspace");
    for (int id = 0; id < kernel_.symbols; ++id) parameters.push_back(cat("idx s", id));
    out_.line("FW_KERNEL(", threads, blocks_per_unit > 0 ? cat(", ", blocks_per_unit) : "", ") ",
              name, "(");
    out_.open("    ", join(parameters, ",\n    "), ")");
    code_.launches.push_back({name, blocks, threads});
    Point root(loop_, "");
    block_ = body_.declare(root, "block", "fw::block_index()", blocks);
    thread_ = body_.declare(root, "thread", "fw::thread_index()", threads);
    return root;
  }

  // A position past the end is moved onto the last one, so that loads need no branch.
  Expr clamped(Point& point, std::string_view name, Expr position, Expr extent) {
    const std::string text = body_.text_of(position, point);
    if (is_less(position, extent)) return body_.declare(point, name, text, extent);
    const std::string end = body_.text_of(extent, point);
    const std::string valid = cat(name, "_ok", point.suffix);
    out_.line("const bool ", valid, " = ", point.valid, point.valid.empty() ? "" : " && ", text,
              " < ", end, ";");
    point.valid = valid;
    return body_.declare(point, name, cat("fw::least(", text, ", ", end, " - 1)"), extent);
  }

  void place(Point& point, std::string_view name, Expr position, const std::vector<int>& axes) {
    body_.locate(point, clamped(point, name, position, vector_count(loop_, tiling_, axes)), axes);
    if (!contains(axes, tiling_.lane_axis)) return;
    const Expr extent = loop_.extents[tiling_.lane_axis];
    if (tiling_.shift == 0 && is_multiple(extent, tiling_.lanes)) return;
    point.live = cat("live", point.suffix);
    out_.line("const fw::u32 ", point.live, " = fw::live_lanes<", point.lanes, ">(",
              body_.text_of(point.coordinates[point.lane_axis] - point.lane(), point), ", ",
              body_.text_of(extent, point), ");");
  }

  void emit_all(std::vector<Point>& points, const std::vector<ValueId>& roots,
                const std::vector<Accumulator>& accumulators = {}) {
    body_.emit_loads(points, roots);
    for (Point& point : points) {
      body_.emit(point, roots);
      for (const Accumulator& accumulator : accumulators) body_.accumulate(point, accumulator);
      body_.flush();
    }
  }

  void pointwise() {
    const int per_block = tiling_.threads() * tiling_.unroll;
    Point root =
        begin(kernel_.name, ceil_div(vector_count(loop_, tiling_, tiling_.kept), per_block),
              tiling_.threads());
    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      points.push_back(root.nested(cat("_", slot)));
      place(points.back(), "at", block_ * per_block + slot * tiling_.threads() + thread_,
            tiling_.kept);
    }
    emit_all(points, passes_.final_effects);
    out_.close();
  }

  // The points of a tile, with `lanes` lanes along `along`, and each one's place in the tile.
  struct TilePoint {
    Expr along;
    Expr across;
  };
  std::vector<TilePoint> cover_tile(const Point& root, std::vector<Point>& points,
                                    std::string_view suffix, std::array<int, 2> axes,
                                    std::array<Expr, 2> tiles, int lanes) {
    const int size = tiling_.tile_size;
    std::vector<TilePoint> places;
    for (int first = 0; first < size * size / lanes; first += tiling_.threads()) {
      Point point = root.nested(cat(suffix, places.size()));
      point.lane_axis = axes[0];
      point.lanes = lanes;
      const Expr vector = mod(thread_ + first, size / lanes);
      const Expr row = floor_div(thread_ + first, size / lanes);
      body_.locate_lanes(point, clamped(point, "x", tiles[0] * (size / lanes) + vector,
                                        floor_div(loop_.extents[axes[0]], lanes)));
      point.coordinates[axes[1]] =
          clamped(point, "y", tiles[1] * size + row, loop_.extents[axes[1]]);
      point.is_first[axes[1]] = cat(body_.text_of(point.coordinates[axes[1]], point), " == 0");
      places.push_back({vector * lanes + point.lane(), row});
      points.push_back(std::move(point));
    }
    return places;
  }

  void transpose() {
    const int size = tiling_.tile_size;
    const Expr across = ceil_div(loop_.extents[tiling_.lane_axis], size);
    const Expr down = ceil_div(loop_.extents[tiling_.tile_axis], size);
    std::vector<int> others = tiling_.kept;
    std::erase_if(others,
                  [&](int axis) { return axis == tiling_.lane_axis || axis == tiling_.tile_axis; });
    Point root = begin(kernel_.name, vector_count(loop_, tiling_, others) * across * down,
                       tiling_.threads());
    body_.locate(root, floor_div(block_, across * down), others);
    const Expr column =
        body_.declare(root, "column", body_.text_of(mod(block_, across), root), across);
    const Expr row =
        body_.declare(root, "row", body_.text_of(mod(floor_div(block_, across), down), root), down);

    std::vector<Point> readers;
    std::vector<Point> points;
    const auto read_places = cover_tile(root, readers, "_t", {tiling_.tile_axis, tiling_.lane_axis},
                                        {row, column}, tiling_.tile_lanes);
    const auto places = cover_tile(root, points, "_", {tiling_.lane_axis, tiling_.tile_axis},
                                   {column, row}, tiling_.lanes);
    body_.emit_loads(readers, tiling_.staged);
    std::vector<ValueId> direct;
    for (ValueId id = 0; id < loop_.size(); ++id) {
      const Op& op = loop_.ops[id];
      if (op.is(OpKind::Load) && op.mask == kNone && !op.index->has_indirect &&
          !contains(tiling_.staged, id))
        direct.push_back(id);
    }
    body_.emit_loads(points, direct);

    const auto cell = [&](ValueId id, Expr y, Expr x, const Point& point) {
      return cat("tile", id, "[", body_.text_of(y, point), "][", body_.text_of(x, point), "]");
    };
    for (const ValueId id : tiling_.staged) {
      // An odd pitch spreads a column over the banks.
      out_.line("FW_SHARED ", body_.type_of(loop_.ops[id].dtype, 1), " tile", id, "[", size, "][",
                size + 1, "];");
      for (size_t i = 0; i < readers.size(); ++i) {
        body_.for_live_lanes(readers[i], {},
                             cat(cell(id, read_places[i].along, read_places[i].across, readers[i]),
                                 " = ", readers[i].values[id].text, ";"));
      }
    }
    body_.flush();
    out_.line("fw::barrier();");
    for (size_t i = 0; i < points.size(); ++i) {
      for (const ValueId id : tiling_.staged) {
        points[i].values[id] = {cell(id, places[i].across, places[i].along, points[i]),
                                points[i].lanes > 1};
      }
    }
    emit_all(points, passes_.final_effects);
    out_.close();
  }

  [[nodiscard]] bool is_column() const { return tiling_.kind == Kind::Column; }
  [[nodiscard]] Expr kept_points() const {
    return loop_.points(loop_.all_axes() & ~passes_.serial);
  }

  // `lanes` is 0 for a single state.
  void start(const std::string& name, const Op& fold, int lanes) {
    const std::string type = body_.accumulator_type(fold, 1);
    if (lanes == 0) return out_.line("auto ", name, " = ", type, "::start();");
    out_.line(type, " ", name, "[", lanes, "];");
    out_.line("FW_LANES(", lanes, ") ", name, "[l] = ", type, "::start();");
  }

  void declare_scratch(int columns, int threads, int across) {
    int widest = 0;
    for (int pass = 0; pass < passes_.count(); ++pass) {
      for (const Accumulator& accumulator : body_.accumulators_of(pass))
        widest = std::max(widest, body_.bytes_per_lane(accumulator));
    }
    const int rows = threads / std::max(across, kWarp);
    out_.line("FW_SHARED fw::u64 scratch[", ceil_quotient(int64_t{rows} * columns * widest, 8),
              "];");
  }

  void bind_results(Point& point, const Accumulator& accumulator, bool is_array) {
    const std::string state = accumulator.name + (!is_array ? "" : point.lanes > 1 ? "[l]" : "[0]");
    for (const ValueId id : accumulator.results) {
      point.values[id] = body_.define(point, cat("v", id), loop_.ops[id].dtype, point.lanes > 1,
                                      CudaBody::result_of(loop_.ops[id], state));
    }
    body_.flush();
  }

  void finish_row(Point& point, Expr serial_thread) {
    const std::string leads =
        serial_thread == 0 ? "" : cat(body_.text_of(serial_thread, point), " == 0");
    for (const int axis : tiling_.serial) point.is_first[axis] = leads;
    body_.emit(point, passes_.final_effects);
    body_.flush();
    out_.close();
  }

  // Where the result of one part of the serial axes waits for the second launch.
  std::string partial(const std::vector<Accumulator>& accumulators, size_t which, Expr part,
                      const Point& point) {
    const auto bytes = [&](const Accumulator& a) {
      return ceil_div(kept_points() * tiling_.splits * body_.bytes_per_lane(a), 8) * 8;
    };
    Expr offset = 0;
    for (size_t i = 0; i < which; ++i) offset += bytes(accumulators[i]);
    code_.workspace_bytes = offset + bytes(accumulators[which]);
    return cat("*fw::global(reinterpret_cast<",
               body_.accumulator_type(loop_.ops[accumulators[which].first], 1), "*>(workspace + ",
               body_.text_of(offset, point), ") + ",
               body_.text_of(part * kept_points() + body_.kept_position(point), point), ")");
  }

  std::vector<Point> serial_points(const Point& row, Expr first) {
    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      points.push_back(row.nested(cat("_", slot)));
      place(points.back(), "step", first + slot * tiling_.serial_threads, tiling_.serial);
    }
    return points;
  }

  void walk(const Point& row, int pass, Expr first_trip, Expr serial_thread,
            std::vector<Point>& resident) {
    const auto work = body_.work_of(pass);
    for (Point& point : resident) {
      for (ValueId id = 0; id < loop_.size(); ++id) {
        if (row.knows(id)) point.values[id] = row.values[id];
      }
    }
    if (!tiling_.resident) out_.open();
    for (const ValueId id : body_.scans_of(resident.empty() ? row : resident[0], pass)) {
      start(cat("carry", id), loop_.ops[id], is_column() ? tiling_.lanes : 0);
    }
    if (tiling_.resident) return emit_all(resident, work, body_.accumulators_of(pass));
    const int per_trip = tiling_.serial_threads * tiling_.unroll;
    const Expr trips = ceil_div(vector_count(loop_, tiling_, tiling_.serial), per_trip);
    Point inside = row;
    out_.open("FW_ROLLED for (idx trip = ", body_.text_of(first_trip, row), "; trip < ",
              body_.text_of(trips, row), "; trip += ", tiling_.splits, ")");
    const Expr trip = inside.variable("trip", trips);
    auto points = serial_points(inside, trip * per_trip + serial_thread);
    emit_all(points, work, body_.accumulators_of(pass));
    out_.close();
    out_.close();
  }

  void reduction() {
    const int across = tiling_.kept_threads;
    const int down = tiling_.serial_threads;
    const Expr kept_blocks = ceil_div(vector_count(loop_, tiling_, tiling_.kept), across);
    Point row = begin(kernel_.name, kept_blocks * tiling_.splits, tiling_.threads(),
                      tiling_.blocks_per_unit);
    const Expr kept_thread = is_column() ? mod(thread_, across) : floor_div(thread_, down);
    const Expr serial_thread = is_column() ? floor_div(thread_, across) : mod(thread_, down);
    const Expr part = tiling_.splits == 1 ? 0 : floor_div(block_, kept_blocks);
    place(row, "row", mod(block_, kept_blocks) * across + kept_thread, tiling_.kept);
    if (is_column() && down > 1) declare_scratch(across * tiling_.lanes, tiling_.threads(), across);

    std::vector<Point> resident =
        tiling_.resident ? serial_points(row, serial_thread) : std::vector<Point>();
    for (int pass = 0; pass < passes_.count(); ++pass) {
      const auto accumulators = body_.accumulators_of(pass);
      body_.hoist(row, body_.work_of(pass), passes_.serial);
      body_.flush();
      for (const Accumulator& a : accumulators)
        start(a.name, loop_.ops[a.first], is_column() ? tiling_.lanes : 0);
      walk(row, pass, part, serial_thread, resident);
      for (const Accumulator& a : accumulators) {
        if (down > 1 && is_column())
          out_.line("fw::merge_columns<", across, ", ", down, ">(", a.name, ", scratch);");
        if (down > 1 && !is_column())
          out_.line("fw::merge_row<", down, ", ", a.first, ">(", a.name, ");");
        if (tiling_.splits == 1) bind_results(row, a, is_column());
      }
    }
    if (tiling_.splits == 1) return finish_row(row, serial_thread);

    const auto accumulators = body_.accumulators_of(0);
    std::vector<std::string> conditions = {cat(body_.text_of(serial_thread, row), " == 0")};
    if (!row.valid.empty()) conditions.push_back(row.valid);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      body_.for_live_lanes(row, conditions,
                           cat(partial(accumulators, i, part, row), " = ", accumulators[i].name,
                               is_column() ? "[l];" : ";"));
    }
    body_.flush();
    out_.close();
    merge_parts(accumulators);
  }

  // The second launch of a split reduction: a thread for each kept point and every few parts.
  void merge_parts(const std::vector<Accumulator>& accumulators) {
    const int down = static_cast<int>(std::min<int64_t>(
        power_of_two_above(tiling_.splits / 4),
        kFinishingThreads / std::min<int64_t>(4, power_of_two_above(kept_points()->hint))));
    const int across = kFinishingThreads / down;
    Point row = begin(kernel_.name + "_finish", ceil_div(kept_points(), across), kFinishingThreads);
    Expr rest = clamped(row, "row", block_ * across + mod(thread_, across), kept_points());
    for (auto axis = tiling_.kept.rbegin(); axis != tiling_.kept.rend(); ++axis) {
      row.coordinates[*axis] = mod(rest, loop_.extents[*axis]);
      row.is_first[*axis] = cat(body_.text_of(row.coordinates[*axis], row), " == 0");
      rest = floor_div(rest, loop_.extents[*axis]);
    }
    const Expr serial_thread = floor_div(thread_, across);
    declare_scratch(across, kFinishingThreads, across);
    for (const Accumulator& a : accumulators) start(a.name, loop_.ops[a.first], 1);
    Point inside = row;
    out_.open("FW_UNROLL for (idx first = 0; first < ", tiling_.splits, "; first += ", down, ")");
    const Expr part =
        clamped(inside, "part", inside.variable("first", tiling_.splits + 1) + serial_thread,
                tiling_.splits);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      out_.line("const auto p", i, " = ", partial(accumulators, i, part, inside), ";");
      out_.line("if (", inside.valid, ") ", accumulators[i].name, "[0].merge(p", i, ");");
    }
    out_.close();
    for (const Accumulator& a : accumulators) {
      out_.line("fw::merge_columns<", across, ", ", down, ">(", a.name, ", scratch);");
      bind_results(row, a, true);
    }
    finish_row(row, serial_thread);
  }

  // Each warp looks at every target, 32 at a time, and applies the updates of those that it owns.
  void ordered_scatter() {
    constexpr int kLookahead = 4;
    const int owners = tiling_.splits * tiling_.serial_threads;
    const int per_strip = kWarp * tiling_.unroll;
    const Expr strips = ceil_div(vector_count(loop_, tiling_, tiling_.kept), per_strip);
    const Expr length = vector_count(loop_, tiling_, tiling_.serial);
    Point root = begin(kernel_.name, strips * tiling_.splits, tiling_.threads());
    const Expr owner =
        mod(block_, tiling_.splits) * tiling_.serial_threads + floor_div(thread_, kWarp);
    const Op& store = *std::ranges::find_if(loop_.ops, &Op::is_scatter);

    const Expr trips = ceil_div(length, kWarp * kLookahead);
    out_.open("FW_ROLLED for (idx trip = 0; trip < ", body_.text_of(trips, root), "; ++trip)");
    const Expr first = root.variable("trip", trips) * (kWarp * kLookahead);
    std::vector<Point> probes;
    for (int slot = 0; slot < kLookahead; ++slot) {
      probes.push_back(root.nested(cat("_p", slot)));
      place(probes.back(), "step", first + slot * kWarp + mod(thread_, kWarp), tiling_.serial);
    }
    emit_all(probes, indirects_in(store.index));
    out_.line("fw::u32 mine = 0;");
    for (int slot = 0; slot < kLookahead; ++slot) {
      const Point& probe = probes[slot];
      out_.line("mine |= fw::u32(", probe.valid, probe.valid.empty() ? "" : " && ", "fw::owner_of<",
                owners, ">(", body_.text_of(substitute_axes(store.index, probe.coordinates), probe),
                ") == ", body_.text_of(owner, probe), ") << ", slot, ";");
    }
    out_.line("if (fw::ballot(mine != 0) == 0) continue;");
    out_.open("FW_ROLLED for (int slot = 0; slot < ", kLookahead, "; ++slot)");
    out_.open("for (fw::u32 hits = fw::ballot(mine >> slot & 1); hits != 0; hits &= hits - 1)");
    const Expr hit = body_.declare(
        root, "hit", cat(body_.text_of(first, root), " + slot * 32 + fw::lowest_bit(hits)"),
        length);
    body_.locate(root, hit, tiling_.serial);
    const auto effects = loop_.effects();
    body_.hoist(root, effects, loop_.all_axes() & ~passes_.serial);
    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      points.push_back(root.nested(cat("_", slot)));
      place(points.back(), "at",
            floor_div(block_, tiling_.splits) * per_strip + slot * kWarp + mod(thread_, kWarp),
            tiling_.kept);
    }
    emit_all(points, effects);
    for (int depth = 0; depth < 4; ++depth) out_.close();
  }

  const Kernel& kernel_;
  const Loop& loop_;
  const Passes& passes_;
  const Tiling& tiling_;
  Writer out_;
  CudaBody body_;
  Generated code_;
  Expr block_;
  Expr thread_;
};

}  // namespace

Generated generate_cuda(const Kernel& kernel, const Plan& plan) {
  return Generator(kernel, plan).run();
}

CudaPlatform real_cuda() {
  return {R"(#define FW_INLINE __device__ __forceinline__
#define FW_SHARED __shared__
#define FW_UNROLL _Pragma("unroll")
#define FW_ROLLED _Pragma("unroll 1")
#define FW_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
)",
          std::string(embedded_file("cuda/prelude/primitives.h"))};
}

std::string cuda_source(const Generated& code, const CudaPlatform& platform) {
  return cat(code.prologue, platform.macros,
             "#define FW_LANES(count) FW_UNROLL for (int l = 0; l < count; ++l)\n",
             embedded_file("prelude/types.h"), platform.primitives,
             embedded_file("cuda/prelude/arithmetic.h"), embedded_file("prelude/fp8.h"),
             embedded_file("prelude/accumulators.h"), embedded_file("cuda/prelude/memory.h"),
             embedded_file("cuda/prelude/cooperation.h"), "\n", code.text);
}

}  // namespace fw
