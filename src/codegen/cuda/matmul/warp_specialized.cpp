// A persistent, warp-specialised matmul on Hopper's wgmma and TMA. A block's warps have three
// roles: one fetches, one or two warpgroups multiply, and the others run the epilogue.

#include <cuda.h>

#include "codegen/cuda/matmul/epilogue.h"
#include "support/containers.h"
#include "tiling/matmul/cost.h"

namespace fw {
namespace {

// Each thread starts with 128 registers, and setmaxnreg keeps that average.
constexpr int kRegistersOfMmaWarps = 160;
constexpr int kRegistersOfOthers = 96;
constexpr int kMostAccumulatorsInOwnRegisters = 64;

// With TF32 as the type, TMA rounds as it copies.
int tma_type_of(DType type) {
  if (is_fp8(type)) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (type == DType::F32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return type == DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

class WarpSpecialized {
 public:
  explicit WarpSpecialized(MatmulWriter& writer)
      : w_(writer.w), mm_(writer), out_(writer.out), shape_(mm_.shape), epilogue_(mm_) {}

  void write() {
    for (const int side : {0, 1}) {
      for (const Operand& operand : mm_.sides[side].operands)
        w_.code.tensor_maps.push_back(map_of(side, operand));
    }
    const Point root = w_.begin(blocks(), kSpecializedWarps * kWarp);
    w_.code.launches.back().dynamic_shared_bytes = mm_.memory.bytes(shape_);
    mm_.tabulate_groups(root);
    out_.line("fw::Pipeline<", shape_.stages, ", ", mm_.memory.stage_bytes(), "> pipeline(maps, ",
              shape_.warps(), ", ", epilogue_warps(shape_), ");");
    if (!mm_.is_split())
      out_.line("auto* result = pipeline.result<", tag_of(mm_.memory.result_type), ">();");
    // The shuffle tells the compiler that a whole warp takes one branch.
    out_.line("const fw::u32 warp = fw::shuffle_word(thread / 32, 0);");
    const bool moves_registers = mm_.accumulators_per_thread() * (mm_.matmul.promotes ? 2 : 1) >
                                 kMostAccumulatorsInOwnRegisters;

    out_.open("if (warp < ", shape_.warps(), ")");
    if (moves_registers) out_.line("fw::setmaxnreg_inc<", kRegistersOfMmaWarps, ">();");
    multiply(root);
    out_.close();
    out_.open("else");
    if (moves_registers) out_.line("fw::setmaxnreg_dec<", kRegistersOfOthers, ">();");
    out_.open("if (thread == ", shape_.warps() * kWarp, ")");
    fetch(root);
    out_.close();
    if (!mm_.is_split()) finish(root);
    out_.close();
    out_.close();
    epilogue_.write_second_launch();
  }

 private:
  [[nodiscard]] Expr blocks() const { return min(mm_.work_tiles(), shape_.most_blocks); }
  [[nodiscard]] int lines_of(int side) const { return side == 0 ? shape_.tile_m : shape_.tile_n; }

  // TMA is slow to fill in zeros. Stale data in the lines past a box reaches no result.
  [[nodiscard]] int lines_in_box(int side) const {
    if (!mm_.sides[side].is_k_major) return shape_.tile_k;
    return static_cast<int>(
        std::min<int64_t>(lines_of(side), w_.elements(mm_.sides[side].axes)->range.high));
  }

  // The map's planes lie one vector apart, so any aligned start is a plane.
  [[nodiscard]] MappedTensor map_of(int side, const Operand& operand) const {
    const auto [start, pitch] = operand.matrix.value_or(Operand::Matrix());
    const BufferId buffer = w_.loop.ops[operand.value].buffer;
    const bool is_k_major = mm_.sides[side].is_k_major;
    Layout layout{{1, w_.elements(mm_.sides[side].axes), w_.elements(mm_.matmul.k_axes)},
                  {operand.vector_width, pitch, 1}};
    if (!is_k_major) std::swap(layout.sizes[1], layout.sizes[2]);
    // A group's plane starts at its first line, and no box goes beyond its last.
    const Expr needed = mm_.matmul.has_ragged_depth() ? 1 : layout.reach();
    if (start != 0 || mm_.matmul.has_ragged_depth())
      layout.sizes[0] = floor_div(w_.kernel.reach(buffer) - needed, operand.vector_width) + 1;
    const auto box_lines = static_cast<uint32_t>(lines_in_box(side));
    return {buffer,
            {tma_type_of(mm_.operand_type()),
             size_of(mm_.operand_type()),
             CU_TENSOR_MAP_SWIZZLE_128B,
             {1, box_lines, static_cast<uint32_t>(shape_.tile_k)}},
            std::move(layout)};
  }

  MatmulTile open_work_tiles(Point root) {
    out_.open("FW_ROLLED for (idx work_tile = fw::block_index(); work_tile < ",
              w_.text(mm_.work_tiles(), root), "; work_tile += ", shape_.most_blocks, ")");
    const Expr work_tile = root.variable("work_tile", mm_.work_tiles());
    return mm_.locate(root, work_tile, "continue");
  }

  void fetch(const Point& root) {
    MatmulTile tile = open_work_tiles(root);
    std::vector<std::string> planes;
    for (const OperandStack& side : mm_.sides) {
      for (const Operand& operand : side.operands) {
        const auto [start, pitch] = operand.matrix.value_or(Operand::Matrix());
        w_.body.emit(tile.point, indirects_in(start));
        planes.push_back(w_.text(
            floor_div(substitute_axes(start, tile.point.coordinates) + tile.first_depth * pitch,
                      operand.vector_width),
            tile.point));
      }
    }
    out_.open("FW_ROLLED for (idx trip = 0; trip < ", w_.text(tile.steps, tile.point), "; ++trip)");
    // The steps of a group end with it. The first then starts before its plane, where TMA gives
    // zeros.
    const Expr first_depth = mm_.matmul.has_ragged_depth()
                                 ? tile.end_depth - tile.first_depth - tile.steps * shape_.tile_k
                                 : mm_.first_step(tile) * shape_.tile_k;
    out_.line("const int depth = trip * ", shape_.tile_k, " + (", w_.text(first_depth, tile.point),
              ");");
    std::vector<std::string> boxes;
    int map = 0;
    int offset = 0;
    int bytes = 0;
    for (const int side : {0, 1}) {
      const bool is_k_major = mm_.sides[side].is_k_major;
      const int step = is_k_major ? lines_of(side) : shape_.tile_k;
      for (const int end = map + count(mm_.sides[side].operands); map < end; ++map) {
        for (int first = 0; first < lines_of(side); first += step) {
          const std::string line = w_.text(
              (side == 0 ? tile.first_row : tile.column * shape_.tile_n) + first, tile.point);
          boxes.push_back(cat(offset, ", maps.of[", map, "], ",
                              is_k_major ? cat("depth, ", line) : cat(line, ", depth"), ", ",
                              planes[map]));
          offset += step * kSwizzledLineBytes;
          bytes += lines_in_box(side) * kSwizzledLineBytes;
        }
      }
    }
    out_.line("pipeline.start_filling(", bytes, ");");
    for (const std::string& box : boxes) out_.line("pipeline.fill(", box, ");");
    out_.line("pipeline.advance();");
    out_.close();
    out_.close();
  }

  void multiply(const Point& root) {
    const MatmulTile tile = open_work_tiles(root);
    const auto is_k_major = [&](int side) { return mm_.sides[side].is_k_major ? "true" : "false"; };
    out_.line("fw::f32 acc[", mm_.accumulators_per_thread(), "] = {};");
    const DType left = mm_.operand_type();
    const DType right = w_.loop.ops[mm_.matmul.right[0]].dtype;
    const std::string types = is_fp8(left)
                                  ? cat("fw::Fp8Operands<", tag_of(left), ", ", tag_of(right), ">")
                                  : tag_of(left);
    out_.line(mm_.matmul.promotes ? "fw::promoted_matmul_by_wgmma<" : "fw::matmul_by_wgmma<", types,
              ", ", mm_.memory.lines[0], ", ", mm_.memory.lines[1], ", ", is_k_major(0), ", ",
              is_k_major(1), ">(acc, pipeline, warp / 4, ", w_.text(tile.steps, tile.point), ");");
    mm_.round_accumulators(tile);
    if (!mm_.is_split()) out_.line("pipeline.await_room_for_result();");
    mm_.store_accumulators(tile);
    if (!mm_.is_split()) out_.line("pipeline.pass_result();");
    out_.close();
  }

  void finish(Point root) {
    out_.open("if (warp > ", shape_.warps(), ")");
    const Expr thread =
        w_.body.declare(root, "epilogue_thread", cat("thread - ", (shape_.warps() + 1) * kWarp),
                        epilogue_warps(shape_) * kWarp);
    epilogue_.start_block();
    const MatmulTile tile = open_work_tiles(root);
    epilogue_.prefetch(tile, thread);
    out_.line("pipeline.await_result();");
    epilogue_.finish(tile, thread);
    out_.line("pipeline.release_result();");
    out_.close();
    epilogue_.finish_block(root, thread);
    out_.close();
  }

  EntryWriter& w_;
  MatmulWriter& mm_;
  Writer& out_;
  const MatmulShape& shape_;
  MatmulEpilogue epilogue_;
};

}  // namespace

void write_warp_specialized_matmul(MatmulWriter& writer) { WarpSpecialized(writer).write(); }

}  // namespace fw
