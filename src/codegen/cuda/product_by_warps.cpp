// A matrix product on mma.sync. A block sums one tile, and all its threads fetch, multiply and
// finish in turn. Factors that have to be computed pass through registers.

#include "codegen/cuda/product_epilogue.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"

namespace fw {
namespace {

// One of the vectors that a thread fetches in each step.
struct Slot {
  Point point;
  const Factor& factor;
  bool is_along_depth;
  Expr in_step;   // Along the depth, in vectors if they lie along it.
  Expr in_stage;  // In elements.
};

class ByWarps {
 public:
  explicit ByWarps(EntryWriter& writer)
      : w_(writer),
        p_(writer),
        out_(writer.out),
        shape_(p_.shape),
        type_(tag_of(p_.factor_type())) {}

  void write() {
    const Point root = w_.begin(p_.turns(), threads());
    w_.code.launches.back().tile_bytes = p_.memory.bytes(shape_);
    const ProductTile tile = p_.locate(root, w_.block);
    out_.line("auto* stages = reinterpret_cast<", type_, "*>(fw::tile_memory());");
    out_.line("fw::f32 sums[", p_.sums_of_thread(), "] = {};");
    sum(tile);
    p_.prepare_sums(tile);
    ProductEpilogue epilogue(p_);
    if (!p_.is_split()) {
      out_.line("auto* result = reinterpret_cast<", tag_of(p_.memory.result_type), "*>(stages);");
      out_.line("fw::barrier();");
    }
    p_.store_sums(tile);
    if (!p_.is_split()) {
      out_.line("fw::barrier();");
      epilogue.finish(tile, w_.thread);
    }
    out_.close();
    epilogue.write_second_launch();
  }

 private:
  [[nodiscard]] int threads() const { return shape_.warps() * kWarp; }
  [[nodiscard]] int elements(int bytes) const { return bytes / size_of(p_.factor_type()); }
  [[nodiscard]] std::string stage_of(std::string_view step) const {
    return cat("stages + fw::rest(", step, ", ", shape_.stages, ") * ",
               elements(p_.memory.stage_bytes()));
  }

  // What is the same in all steps is emitted here.
  void add_slots(const ProductTile& tile, int side, int stacked, std::vector<Slot>& slots) {
    const Factor& factor = p_.sides[side].factors[stacked];
    const bool is_along_depth = p_.sides[side].is_along_depth;
    const int lines = side == 0 ? shape_.rows : shape_.columns;
    const int in_run = (is_along_depth ? shape_.depth : lines) / factor.lanes;
    const int vectors = lines * shape_.depth / factor.lanes;
    const int pitch = p_.memory.pitches[side];
    const int start =
        side * elements(p_.memory.side_bytes[0]) + stacked * lines * (is_along_depth ? pitch : 1);
    const Expr first_line = (side == 0 ? tile.row : tile.column) * lines;
    for (int first = 0; first < vectors; first += threads()) {
      // Threads that are left over fetch what others do.
      const Expr vector = mod(w_.thread + first, vectors);
      const Expr run = floor_div(vector, in_run);
      const Expr along = mod(vector, in_run);
      Point point = tile.point.nested(cat("_f", slots.size()));
      is_along_depth ? p_.place(point, "line", first_line + run, p_.sides[side].axes)
                     : p_.place(point, "line", floor_div(first_line, factor.lanes) + along,
                                p_.sides[side].axes, factor.lanes);
      w_.body.hoist(point, {factor.value}, w_.loop.dot_axes());
      w_.body.flush();
      slots.push_back({std::move(point), factor, is_along_depth, is_along_depth ? along : run,
                       start + run * pitch + along * factor.lanes});
    }
  }

  void start_copy(Slot& slot) {
    Point& point = slot.point;
    const std::string from = p_.address_of(point, w_.loop.ops[slot.factor.value]);
    const std::string to = cat("stage + ", w_.text(slot.in_stage, point));
    if (point.valid.empty() && point.live.empty())
      return out_.line("fw::start_copy(", to, ", ", from, ");");
    const std::string bytes =
        point.live.empty() ? cat(kCopiedBytes)
                           : cat("fw::count_bits(", point.live, ") * ", size_of(p_.factor_type()));
    out_.line("fw::start_partial_copy(", to, ", ", from, ", ",
              point.valid.empty() ? bytes : cat(point.valid, " ? ", bytes, " : 0"), ");");
  }

  // Past the end of the depth both factors must be zero, since anything else might be infinite.
  void store(Slot& slot) {
    Point& point = slot.point;
    w_.body.emit(point, {slot.factor.value});
    std::string words = w_.body.words_of(point, cat("factor", point.suffix), slot.factor.value);
    w_.body.flush();
    if (!is_multiple(w_.elements(p_.product.depth), shape_.depth)) {
      words = cat("fw::only_lanes<", type_, ", ", point.lanes, ">(", words, ", ",
                  point.valid.empty() ? "true" : point.valid, " ? ",
                  point.live.empty() ? "~0u" : point.live, " : 0)");
    }
    out_.line("fw::store<", point.lanes, ", ", elements(kCopiedBytes), ">(stage + ",
              w_.text(slot.in_stage, point), ", ", words, ");");
  }

  void multiply(std::string_view condition, std::string_view step) {
    const auto reader = [&](int side) {
      return cat("fw::Fragments<", type_, ", ", p_.memory.pitches[side], ", ",
                 p_.sides[side].is_along_depth ? "true" : "false", ">{", stage_of(step), " + ",
                 side * elements(p_.memory.side_bytes[0]), "}");
    };
    out_.line(condition, "fw::multiply_by_warps<", p_.memory.lines[0], ", ", p_.memory.lines[1],
              ", ", shape_.depth, ", ", shape_.warps_down, ", ", shape_.warps_across, ">(sums, ",
              reader(0), ", ", reader(1), ");");
  }

  // Each trip fetches one step, and multiplies the oldest that is there.
  void sum(const ProductTile& tile) {
    std::vector<Slot> slots;
    for (const int side : {0, 1}) {
      for (int stacked = 0; stacked < count(p_.sides[side].factors); ++stacked)
        add_slots(tile, side, stacked, slots);
    }
    const int ahead = shape_.stages - 1;
    out_.line("const idx steps = ", w_.text(p_.steps(tile), tile.point), ";");
    out_.open("FW_ROLLED for (idx trip = 0; trip < steps; ++trip)");
    out_.line("const idx step = trip + ", w_.text(p_.first_step(tile), tile.point), ";");
    out_.line("auto* stage = ", stage_of("trip"), ";");
    for (Slot& slot : slots) {
      const int lanes = slot.is_along_depth ? slot.factor.lanes : 1;
      const Expr step = slot.point.variable("step", p_.all_steps());
      p_.place(slot.point, "depth", step * (shape_.depth / lanes) + slot.in_step, p_.product.depth,
               lanes);
      if (slot.factor.is_copied) continue;
      std::vector<Point> alone = {std::move(slot.point)};
      w_.body.emit_loads(alone, {slot.factor.value});
      slot.point = std::move(alone[0]);
    }
    out_.line("fw::await_copies<", ahead - 1, ">();");
    out_.line("fw::barrier();");
    for (Slot& slot : slots) {
      if (slot.factor.is_copied) start_copy(slot);
    }
    out_.line("fw::end_group_of_copies();");
    multiply(cat("if (trip >= ", ahead, ") "), "trip + 1");
    for (Slot& slot : slots) {
      if (!slot.factor.is_copied) store(slot);
    }
    out_.close();
    out_.line("fw::await_copies<0>();");
    out_.line("fw::barrier();");
    multiply(
        cat("FW_ROLLED for (idx trip = fw::most(steps - ", ahead, ", 0); trip < steps; ++trip) "),
        "trip");
  }

  EntryWriter& w_;
  ProductWriter p_;
  Writer& out_;
  const ProductTiling& shape_;
  std::string type_;
};

}  // namespace

void write_product_by_warps(EntryWriter& writer) { ByWarps(writer).write(); }

}  // namespace fw
