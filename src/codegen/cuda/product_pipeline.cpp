// A matrix product on Hopper's wgmma and copy engine. A block stays for many tiles, and its warps
// have three jobs: one fetches, one or two groups multiply, and the others run the epilogue.

#include "codegen/cuda/product_epilogue.h"
#include "support/containers.h"
#include "tiling/gpu_cost.h"
#include "tiling/product_cost.h"

namespace fw {
namespace {

// Each thread starts with 128 registers. These two add up to the same.
constexpr int kRegistersToMultiply = 160;
constexpr int kRegistersOfOthers = 96;
constexpr int kMostSumsInOwnRegisters = 64;

// As cuTensorMapEncodeTiled numbers them. With TF32's, the engine rounds as it copies.
constexpr int kSwizzleOf128Bytes = 3;
int engine_type_of(DType type) { return type == DType::F16 ? 6 : type == DType::BF16 ? 9 : 11; }

class Pipeline {
 public:
  explicit Pipeline(EntryWriter& writer)
      : w_(writer), p_(writer), out_(writer.out), shape_(p_.shape), epilogue_(p_) {}

  void write() {
    for (const int side : {0, 1}) {
      for (const Factor& factor : p_.sides[side].factors)
        w_.code.tensor_maps.push_back(map_of(side, factor));
    }
    const Point root = w_.begin(blocks(), kWarpsInPipeline * kWarp);
    w_.code.launches.back().tile_bytes = p_.memory.bytes(shape_);
    out_.line("fw::Pipeline<", shape_.stages, ", ", p_.memory.stage_bytes(), "> pipeline(maps, ",
              shape_.warps(), ", ", finishing_warps(shape_), ");");
    if (!p_.is_split())
      out_.line("auto* result = pipeline.result<", tag_of(p_.memory.result_type), ">();");
    // This way the compiler knows that a warp takes one branch.
    out_.line("const fw::u32 warp = fw::shuffle_word(thread / 32, 0);");
    const bool moves_registers = p_.sums_of_thread() > kMostSumsInOwnRegisters;

    out_.open("if (warp < ", shape_.warps(), ")");
    if (moves_registers) out_.line("fw::take_registers<", kRegistersToMultiply, ">();");
    multiply(root);
    out_.close();
    out_.open("else");
    if (moves_registers) out_.line("fw::give_up_registers<", kRegistersOfOthers, ">();");
    out_.open("if (thread == ", shape_.warps() * kWarp, ")");
    fetch(root);
    out_.close();
    if (!p_.is_split()) finish(root);
    out_.close();
    out_.close();
    epilogue_.write_second_launch();
  }

 private:
  [[nodiscard]] Expr blocks() const { return min(p_.turns(), shape_.most_blocks); }
  [[nodiscard]] int lines_of(int side) const { return side == 0 ? shape_.rows : shape_.columns; }

  // The copy engine is slow to make zeros. What stays in the lines past a box reaches no result.
  [[nodiscard]] int lines_in_box(int side) const {
    if (!p_.sides[side].is_along_depth) return shape_.depth;
    return static_cast<int>(
        std::min<int64_t>(lines_of(side), w_.elements(p_.sides[side].axes)->range.high));
  }

  // Planes lie one vector apart, so any aligned start is a plane.
  [[nodiscard]] MappedTensor map_of(int side, const Factor& factor) const {
    const auto [start, pitch] = factor.matrix.value_or(Factor::Matrix());
    const BufferId buffer = w_.loop.ops[factor.value].buffer;
    const bool is_along_depth = p_.sides[side].is_along_depth;
    Layout layout{{1, w_.elements(p_.sides[side].axes), w_.elements(p_.product.depth)},
                  {factor.lanes, pitch, 1}};
    if (!is_along_depth) std::swap(layout.sizes[1], layout.sizes[2]);
    if (start != 0)
      layout.sizes[0] = floor_div(w_.kernel.reach(buffer) - layout.reach(), factor.lanes) + 1;
    const auto box_lines = static_cast<uint32_t>(lines_in_box(side));
    return {buffer,
            {engine_type_of(p_.factor_type()),
             size_of(p_.factor_type()),
             kSwizzleOf128Bytes,
             {1, box_lines, static_cast<uint32_t>(shape_.depth)}},
            std::move(layout)};
  }

  ProductTile open_turns(Point root) {
    out_.open("FW_ROLLED for (idx turn = fw::block_index(); turn < ", w_.text(p_.turns(), root),
              "; turn += ", shape_.most_blocks, ")");
    const Expr turn = root.variable("turn", p_.turns());
    return p_.locate(root, turn);
  }

  void fetch(const Point& root) {
    ProductTile tile = open_turns(root);
    std::vector<std::string> planes;
    for (const Side& side : p_.sides) {
      for (const Factor& factor : side.factors) {
        const Expr start = factor.matrix.value_or(Factor::Matrix()).start;
        w_.body.emit(tile.point, indirects_in(start));
        planes.push_back(w_.text(
            floor_div(substitute_axes(start, tile.point.coordinates), factor.lanes), tile.point));
      }
    }
    out_.open("FW_ROLLED for (idx trip = 0; trip < ", w_.text(p_.steps(tile), tile.point),
              "; ++trip)");
    out_.line("const int depth = (trip + ", w_.text(p_.first_step(tile), tile.point), ") * ",
              shape_.depth, ";");
    std::vector<std::string> boxes;
    int map = 0;
    int offset = 0;
    int bytes = 0;
    for (const int side : {0, 1}) {
      const bool is_along_depth = p_.sides[side].is_along_depth;
      const int step = is_along_depth ? lines_of(side) : shape_.depth;
      for (const int end = map + count(p_.sides[side].factors); map < end; ++map) {
        for (int first = 0; first < lines_of(side); first += step) {
          const std::string line =
              w_.text((side == 0 ? tile.row : tile.column) * lines_of(side) + first, tile.point);
          boxes.push_back(cat(offset, ", maps.of[", map, "], ",
                              is_along_depth ? cat("depth, ", line) : cat(line, ", depth"), ", ",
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
    const ProductTile tile = open_turns(root);
    const auto is_along_depth = [&](int side) {
      return p_.sides[side].is_along_depth ? "true" : "false";
    };
    out_.line("fw::f32 sums[", p_.sums_of_thread(), "] = {};");
    out_.line("fw::multiply_by_groups<", tag_of(p_.factor_type()), ", ", p_.memory.lines[0], ", ",
              p_.memory.lines[1], ", ", is_along_depth(0), ", ", is_along_depth(1),
              ">(sums, pipeline, warp / 4, ", w_.text(p_.steps(tile), tile.point), ");");
    p_.prepare_sums(tile);
    if (!p_.is_split()) out_.line("pipeline.await_room_for_result();");
    p_.store_sums(tile);
    if (!p_.is_split()) out_.line("pipeline.pass_result();");
    out_.close();
  }

  void finish(Point root) {
    out_.open("if (warp > ", shape_.warps(), ")");
    const Expr thread =
        w_.body.declare(root, "finisher", cat("thread - ", (shape_.warps() + 1) * kWarp),
                        finishing_warps(shape_) * kWarp);
    const ProductTile tile = open_turns(root);
    epilogue_.prefetch(tile, thread);
    out_.line("pipeline.await_result();");
    epilogue_.finish(tile, thread);
    out_.line("pipeline.release_result();");
    out_.close();
    out_.close();
  }

  EntryWriter& w_;
  ProductWriter p_;
  Writer& out_;
  const ProductTiling& shape_;
  ProductEpilogue epilogue_;
};

}  // namespace

void write_pipelined_product(EntryWriter& writer) { Pipeline(writer).write(); }

}  // namespace fw
