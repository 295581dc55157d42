// A matmul of few rows, whose time is that of reading its right operand once. Each lane loads and
// computes its own fragments, so the warps meet only to add their sums.
#include "tiling/matmul/streamed.h"
#include "codegen/cuda/matmul/epilogue.h"
#include "codegen/cuda/matmul/prologue.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

class StreamedMatmul {
 public:
  explicit StreamedMatmul(MatmulWriter& writer)
      : w_(writer.w),
        mm_(writer),
        out_(writer.out),
        shape_(writer.shape),
        width_(shape_.lane_depth()) {}

  void write() {
    const Point root = w_.begin_before_waiting(mm_.work_tiles(), shape_.warps() * kWarp);
    w_.code.launches.back().dynamic_shared_bytes = mm_.memory.bytes(shape_);
    const MatmulTile tile = mm_.locate(root, w_.block);
    out_.line("fw::f32 acc[", shape_.tile_m * ceil_quotient(mm_.memory.lines[1], 16) / 2,
              "] = {};");
    if (shape_.keeps_left) {
      out_.line("const fw::KeptRows<", tag_of(mm_.operand_type()), ", ", width_, ", ",
                mm_.memory.pitches[0], "> kept{", shared(tag_of(mm_.operand_type()), 0), "};");
    }
    w_.body.packs_halves = true;
    sum(tile);
    w_.body.packs_halves = false;
    out_.line("auto* result = ", shared("fw::f32", mm_.memory.stage_bytes()), ";");
    out_.line("fw::store_sums_of_warp<", shape_.tile_m, ", ", mm_.memory.lines[1], ", ",
              mm_.memory.result_pitch, ">(result, acc);");
    out_.line("fw::barrier();");
    MatmulEpilogue epilogue(mm_);
    epilogue.finish(tile, w_.thread);
    out_.close();
    epilogue.write_second_launch();
  }

 private:
  // A lane's part of eight lines of an operand, in each stage.
  struct Fragment {
    ValueId value;
    std::vector<Point> stages;
  };

  static std::string shared(std::string_view type, int offset) {
    return cat("reinterpret_cast<", type, "*>(fw::dynamic_shared_memory() + ", offset, ")");
  }
  // Gives the number of the lane's part of K.
  [[nodiscard]] Expr part_at(Expr step, int stage) const {
    const Expr chunk =
        (step * shape_.warps_k + floor_div(w_.thread, kWarp)) * shape_.stages + stage;
    return chunk * 4 + mod(w_.thread, 4);
  }

  // Both operands may take K in any order. This one pairs the elements that lie 16 bits apart in
  // the right operand's memory, so that one mask unpacks both.
  [[nodiscard]] Expr in_pairs(Expr element) const {
    const int apart = width_ / 8;
    return floor_div(element, 2 * apart) * (2 * apart) + floor_div(mod(element, 2 * apart), 2) +
           mod(element, 2) * apart;
  }

  std::vector<Fragment> place_fragments(const MatmulTile& tile, Expr step, int side) {
    const int lines = side == 0 ? shape_.tile_m : shape_.tile_n;
    const Expr lane = mod(w_.thread, kWarp);
    std::vector<Fragment> fragments;
    for (const Operand& operand : mm_.sides[side].operands) {
      for (int first = 0; first < lines; first += 8) {
        Point line = tile.point.nested(cat(side == 0 ? "_l" : "_r", fragments.size()));
        mm_.place(line, "line",
                  (side == 0 ? tile.row : tile.column) * lines + first + floor_div(lane, 4),
                  mm_.sides[side].axes);
        // A line past the end repeats the last one, and the epilogue ignores its sums.
        line.valid.clear();
        Fragment& fragment = fragments.emplace_back(Fragment{operand.value, {}});
        for (int stage = 0; stage < shape_.stages; ++stage) {
          Point& point = fragment.stages.emplace_back(line.nested(cat("_", stage)));
          mm_.place(point, "depth", part_at(step, stage), mm_.matmul.k_axes, width_);
          for (Expr& coordinate : point.coordinates) {
            coordinate = substitute(coordinate, [&](Expr variable) {
              return variable == point.element() ? in_pairs(variable) : variable;
            });
          }
        }
      }
    }
    return fragments;
  }

  void read_kept(Fragment& fragment, Expr step, int stage) {
    Point& point = fragment.stages[stage];
    const Expr row = min(floor_div(mod(w_.thread, kWarp), 4), w_.elements(mm_.matmul.m_axes) - 1);
    const Expr last = floor_div(w_.elements(mm_.matmul.k_axes), width_) - 1;
    out_.line("const auto kept", point.suffix, " = kept.part(", w_.text(row, point), ", ",
              w_.text(min(part_at(step, stage), last), point), ");");
    point.values[fragment.value] = {
        .text = cat("kept", point.suffix, "[e]"), .per_element = true, .is_words = true};
  }

  // Past the end of K both operands must be zero, since anything else might be infinite.
  std::string words_of(Fragment& fragment, int stage) {
    Point& point = fragment.stages[stage];
    std::string name = cat("words", point.suffix);
    w_.body.emit(point, {fragment.value});
    const std::string words = w_.body.words_of(point, cat("operand", point.suffix), fragment.value);
    w_.body.flush();
    out_.line("const auto ", name, " = fw::only_elements<", tag_of(mm_.operand_type()), ", ",
              width_, ">(", words, ", ", point.valid.empty() ? "true" : point.valid,
              " ? ~0u : 0);");
    return name;
  }

  void sum(MatmulTile tile) {
    out_.open("FW_ROLLED for (idx step = 0; step < ", w_.text(max(mm_.all_steps(), 1), tile.point),
              "; ++step)");
    const Expr step = tile.point.variable("step", mm_.all_steps());
    std::vector<Fragment> right = place_fragments(tile, step, 1);
    for (Fragment& fragment : right) w_.load_settled(fragment.stages, {fragment.value});
    out_.open("if (step == 0)");
    shape_.keeps_left ? wait_and_keep_left(mm_, tile) : w_.wait_for_launch_before();
    out_.close();
    for (Fragment& fragment : right) w_.body.emit_loads(fragment.stages, {fragment.value});
    std::vector<Fragment> left = place_fragments(tile, step, 0);
    for (Fragment& fragment : left) {
      if (!shape_.keeps_left && count(left) * shape_.stages * width_ * 2 <= kMostLeftBytesOfLane)
        w_.body.emit_loads(fragment.stages, {fragment.value});
    }
    // Else the assembler would move each load down to its use, and have one in flight at a time.
    out_.line("fw::scheduling_fence();");
    for (int stage = 0; stage < shape_.stages; ++stage) {
      std::vector<std::string> rows;
      rows.reserve(left.size());
      for (Fragment& fragment : left) {
        if (shape_.keeps_left) read_kept(fragment, step, stage);
        rows.push_back(words_of(fragment, stage));
      }
      for (int fragment = 0; fragment < count(right); fragment += 2) {
        const std::string near = words_of(right[fragment], stage);
        const std::string far =
            fragment + 1 < count(right) ? words_of(right[fragment + 1], stage) : "{}";
        for (int row = 0; row < count(rows); ++row) {
          out_.line("fw::multiply_packs(acc + ", 4 * (fragment / 2 * count(rows) + row), ", ", near,
                    ", ", far, ", ", rows[row], ");");
        }
      }
    }
    out_.close();
  }

  EntryWriter& w_;
  MatmulWriter& mm_;
  Writer& out_;
  const MatmulShape& shape_;
  int width_;  // A lane has so many elements of K in each stage.
};

}  // namespace

void write_streamed_matmul(MatmulWriter& writer) { StreamedMatmul(writer).write(); }

}  // namespace fw
