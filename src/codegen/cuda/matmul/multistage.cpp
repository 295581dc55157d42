// A multistage matmul on mma.sync. A block computes one tile, and all its threads fetch, multiply
// and run the epilogue. Operands that have to be computed pass through registers.

#include "codegen/cuda/matmul/epilogue.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// One of the vectors that a thread fetches in each step.
struct Slot {
  Point point;
  const Operand& operand;
  bool is_k_major;
  Expr in_step;          // Position along K, in vectors if the operand is K-major.
  std::string in_stage;  // This offset counts elements.
  std::string if_own;    // If it is not empty, it keeps threads that are left over from writing.
};

class Multistage {
 public:
  explicit Multistage(MatmulWriter& writer)
      : w_(writer.w),
        mm_(writer),
        out_(writer.out),
        shape_(mm_.shape),
        type_(tag_of(mm_.operand_type())) {}

  void write() {
    const Point root = w_.begin(mm_.work_tiles(), threads());
    w_.code.launches.back().dynamic_shared_bytes = mm_.memory.bytes(shape_);
    mm_.tabulate_groups(root);
    const MatmulTile tile = mm_.locate(root, w_.block);
    out_.line("auto* stages = reinterpret_cast<", type_, "*>(fw::dynamic_shared_memory());");
    out_.line("fw::f32 acc[", mm_.accumulators_per_thread(), "] = {};");
    sum(tile);
    mm_.round_accumulators(tile);
    MatmulEpilogue epilogue(mm_);
    if (!mm_.is_split()) {
      out_.line("auto* result = reinterpret_cast<", tag_of(mm_.memory.result_type), "*>(stages);");
      out_.line("fw::barrier();");
    }
    mm_.store_accumulators(tile);
    if (!mm_.is_split()) {
      out_.line("fw::barrier();");
      epilogue.finish(tile, w_.thread);
    }
    out_.close();
    epilogue.write_second_launch();
  }

 private:
  [[nodiscard]] int threads() const { return shape_.warps() * kWarp; }
  [[nodiscard]] int elements(int bytes) const { return bytes / size_of(mm_.operand_type()); }
  [[nodiscard]] std::string stage_of(std::string_view step) const {
    return cat("stages + fw::rest(", step, ", ", shape_.stages, ") * ",
               elements(mm_.memory.stage_bytes()));
  }

  // Adds an operand's slots, and emits what is the same in all K steps.
  void add_slots(const MatmulTile& tile, int side, int stacked, std::vector<Slot>& slots) {
    const Operand& operand = mm_.sides[side].operands[stacked];
    const bool is_k_major = mm_.sides[side].is_k_major;
    const int lines = side == 0 ? shape_.tile_m : shape_.tile_n;
    const int in_run = (is_k_major ? shape_.tile_k : lines) / operand.vector_width;
    const int vectors = lines * shape_.tile_k / operand.vector_width;
    const int pitch = mm_.memory.pitches[side];
    const int start =
        side * elements(mm_.memory.side_bytes[0]) + stacked * lines * (is_k_major ? pitch : 1);
    const Expr first_line = (side == 0 ? tile.row : tile.column) * lines;
    for (int first = 0; first < vectors; first += threads()) {
      const Expr vector = mod(w_.thread + first, vectors);
      const Expr run = floor_div(vector, in_run);
      const Expr along = mod(vector, in_run);
      Point point = tile.point.nested(cat("_f", slots.size()));
      if (!is_k_major) {
        mm_.place(point, "line", floor_div(first_line, operand.vector_width) + along,
                  mm_.sides[side].axes, operand.vector_width);
      } else if (side == 0) {
        mm_.place_row(point, "line", tile, run);
      } else {
        mm_.place(point, "line", first_line + run, mm_.sides[side].axes);
      }
      w_.body.hoist(point, {operand.value}, set_of(mm_.matmul.k_axes));
      w_.body.flush();
      const std::string in_stage =
          mm_.memory.is_swizzled[side]
              ? cat(start, " + fw::swizzled<", type_, ", ", pitch, ">(", w_.text(run, point), ", ",
                    w_.text(along, point), ")")
              : w_.text(start + run * pitch + along * operand.vector_width, point);
      slots.push_back(
          {std::move(point), operand, is_k_major, is_k_major ? along : run, in_stage,
           first + threads() > vectors ? cat("if (thread < ", vectors - first, ") ") : ""});
    }
  }

  void cp_async(Slot& slot) {
    Point& point = slot.point;
    const std::string from = mm_.address_of(point, w_.loop.ops[slot.operand.value]);
    const std::string to = cat("stage + ", slot.in_stage);
    if (point.valid.empty() && point.live.empty())
      return out_.line(slot.if_own, "fw::cp_async(", to, ", ", from, ");");
    const std::string bytes = point.live.empty() ? cat(kCopiedBytes)
                                                 : cat("fw::count_bits(", point.live, ") * ",
                                                       size_of(mm_.operand_type()));
    out_.line(slot.if_own, "fw::cp_async_zfill(", to, ", ", from, ", ",
              point.valid.empty() ? bytes : cat(point.valid, " ? ", bytes, " : 0"), ");");
  }

  // Past the end of K both operands must be zero, since anything else might be infinite.
  void store(Slot& slot) {
    Point& point = slot.point;
    w_.body.emit(point, {slot.operand.value});
    std::string words = w_.body.words_of(point, cat("operand", point.suffix), slot.operand.value);
    w_.body.flush();
    if (mm_.matmul.has_ragged_depth() ||
        !is_multiple(w_.elements(mm_.matmul.k_axes), shape_.tile_k)) {
      words = cat("fw::only_elements<", type_, ", ", point.vector_width, ">(", words, ", ",
                  point.valid.empty() ? "true" : point.valid, " ? ",
                  point.live.empty() ? "~0u" : point.live, " : 0)");
    }
    out_.line(slot.if_own, "fw::store<", point.vector_width, ", ", elements(kCopiedBytes),
              ">(stage + ", slot.in_stage, ", ", words, ");");
  }

  // Writes the start of a call to the prelude, up to the operands in the stage at `start`.
  [[nodiscard]] std::string call_of(std::string_view function, const std::string& more,
                                    const std::string& start) const {
    const auto reader = [&](int side) {
      return cat("fw::Fragments<", type_, ", ", mm_.memory.pitches[side], ", ",
                 mm_.sides[side].is_k_major ? "true" : "false",
                 mm_.memory.is_swizzled[side] ? ", true>{" : ">{", start, " + ",
                 side * elements(mm_.memory.side_bytes[0]), "}");
    };
    return cat("fw::", function, "<", mm_.memory.lines[0], ", ", mm_.memory.lines[1], ", ",
               shape_.tile_k, ", ", shape_.warps_m, ", ", shape_.warps_n, more, ">(acc, ",
               reader(0), ", ", reader(1));
  }

  void multiply(std::string_view condition, std::string_view step) {
    out_.line(condition, call_of("matmul_by_mma_sync", "", stage_of(step)), ");");
  }

  void place_in_step(const MatmulTile& tile, Slot& slot) {
    const int vector_width = slot.is_k_major ? slot.operand.vector_width : 1;
    const Expr step = slot.point.variable("step", mm_.all_steps());
    mm_.place_depth(slot.point, tile, step * (shape_.tile_k / vector_width) + slot.in_step,
                    vector_width);
  }

  void sum(const MatmulTile& tile) {
    std::vector<Slot> slots;
    for (const int side : {0, 1}) {
      for (int stacked = 0; stacked < count(mm_.sides[side].operands); ++stacked)
        add_slots(tile, side, stacked, slots);
    }
    out_.line("const idx steps = ", w_.text(tile.steps, tile.point), ";");
    are_copied(mm_.sides) ? sum_copies(tile, slots) : sum_through_registers(tile, slots);
  }

  void sum_copies(const MatmulTile& tile, std::vector<Slot>& slots) {
    out_.open(call_of("matmul_by_stages",
                      cat(", ", shape_.stages, ", ", elements(mm_.memory.stage_bytes())), "stages"),
              ", steps, [&](idx trip, fw::u32 offset)");
    out_.line("const idx step = trip + ", w_.text(mm_.first_step(tile), tile.point), ";");
    out_.line("auto* stage = stages + offset;");
    for (Slot& slot : slots) {
      place_in_step(tile, slot);
      cp_async(slot);
    }
    out_.close(");");
  }

  // Each trip fetches one K step, and multiplies the oldest one fetched.
  void sum_through_registers(const MatmulTile& tile, std::vector<Slot>& slots) {
    const int ahead = shape_.stages - 1;
    out_.open("FW_ROLLED for (idx trip = 0; trip < steps; ++trip)");
    out_.line("const idx step = trip + ", w_.text(mm_.first_step(tile), tile.point), ";");
    out_.line("auto* stage = ", stage_of("trip"), ";");
    for (Slot& slot : slots) {
      place_in_step(tile, slot);
      if (slot.operand.is_copied) continue;
      std::vector<Point> alone = {std::move(slot.point)};
      w_.body.emit_loads(alone, {slot.operand.value});
      slot.point = std::move(alone[0]);
    }
    out_.line("fw::cp_async_wait<", ahead - 1, ">();");
    out_.line("fw::barrier();");
    for (Slot& slot : slots) {
      if (slot.operand.is_copied) cp_async(slot);
    }
    out_.line("fw::cp_async_commit();");
    multiply(cat("if (trip >= ", ahead, ") "), "trip + 1");
    for (Slot& slot : slots) {
      if (!slot.operand.is_copied) store(slot);
    }
    out_.close();
    out_.line("fw::cp_async_wait<0>();");
    out_.line("fw::barrier();");
    multiply(
        cat("FW_ROLLED for (idx trip = fw::most(steps - ", ahead, ", 0); trip < steps; ++trip) "),
        "trip");
  }

  EntryWriter& w_;
  MatmulWriter& mm_;
  Writer& out_;
  const MatmulShape& shape_;
  std::string type_;
};

}  // namespace

void write_multistage_matmul(MatmulWriter& writer) { Multistage(writer).write(); }

}  // namespace fw
