// A matmul of few rows, whose time is that of reading its right operand once. Each lane loads and
// computes its own fragments, so nothing passes through shared memory but the warps' sums.
#include "tiling/matmul/streamed.h"
#include "codegen/cuda/matmul/epilogue.h"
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
    out_.line("fw::f32 acc[", std::max(shape_.tile_m, 16) * mm_.memory.lines[1] / kWarp, "] = {};");
    w_.body.packs_halves = true;
    sum(tile);
    w_.body.packs_halves = false;
    out_.line("auto* result = reinterpret_cast<fw::f32*>(fw::dynamic_shared_memory());");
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

  // Both operands may take K in any order. This one pairs the elements that lie 16 bits apart in
  // the right operand's memory, so that one mask unpacks both.
  [[nodiscard]] Expr in_pairs(Expr element) const {
    const int apart = width_ / 8;
    return floor_div(element, 2 * apart) * (2 * apart) + floor_div(mod(element, 2 * apart), 2) +
           mod(element, 2) * apart;
  }

  std::vector<Fragment> place_fragments(const MatmulTile& tile, int side) {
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
        const Expr step = line.variable("step", mm_.all_steps());
        Fragment& fragment = fragments.emplace_back(Fragment{operand.value, {}});
        for (int stage = 0; stage < shape_.stages; ++stage) {
          Point& point = fragment.stages.emplace_back(line.nested(cat("_", stage)));
          const Expr chunk =
              (step * shape_.warps_k + floor_div(w_.thread, kWarp)) * shape_.stages + stage;
          mm_.place(point, "depth", chunk * 4 + mod(lane, 4), mm_.matmul.k_axes, width_);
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

  // Loads that nothing in flight can change need not wait for the launch before.
  void load_settled(Fragment& fragment) {
    std::vector<ValueId> loads = w_.body.missing(fragment.stages[0], {fragment.value});
    std::erase_if(loads, [&](ValueId value) {
      const Op& op = w_.loop.ops[value];
      return !op.is(OpKind::Load) || op.mask != kNone || op.index->has_indirect ||
             !contains(w_.kernel.settled, op.buffer);
    });
    w_.body.emit_loads(fragment.stages, loads);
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

  void sum(const MatmulTile& tile) {
    out_.open("FW_ROLLED for (idx step = 0; step < ", w_.text(max(mm_.all_steps(), 1), tile.point),
              "; ++step)");
    std::vector<Fragment> right = place_fragments(tile, 1);
    for (Fragment& fragment : right) load_settled(fragment);
    out_.open("if (step == 0)");
    w_.wait_for_launch_before();
    out_.close();
    for (Fragment& fragment : right) w_.body.emit_loads(fragment.stages, {fragment.value});
    std::vector<Fragment> left = place_fragments(tile, 0);
    for (Fragment& fragment : left) {
      if (count(left) * shape_.stages * width_ * 2 <= kMostLeftBytesOfLane)
        w_.body.emit_loads(fragment.stages, {fragment.value});
    }
    // Else the assembler would move each load down to its use, and have one in flight at a time.
    out_.line("fw::scheduling_fence();");
    for (int stage = 0; stage < shape_.stages; ++stage) {
      std::vector<std::string> rows;
      rows.reserve(left.size());
      for (Fragment& fragment : left) rows.push_back(words_of(fragment, stage));
      for (int column = 0; column < count(right); ++column) {
        const std::string words = words_of(right[column], stage);
        for (int row = 0; row < count(rows); row += 2) {
          out_.line("fw::multiply_packs(acc + ", 4 * (row / 2 * count(right) + column), ", ",
                    rows[row], ", ", row + 1 < count(rows) ? rows[row + 1] : "{}", ", ", words,
                    ");");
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
