#include "tiling/matmul/obstacles.h"

#include "tiling/matmul/analysis.h"

namespace fw {
namespace {

// A CPU's loops have no register tiles, so they match a library only while memory is the limit.
bool streams_one_operand(const Gemm& gemm) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kFewestStreamed = 1 << 16;
  constexpr int64_t kShortestSum = 256;
  const auto is_short = [](Expr side) { return side.constant() && side->number <= kMostRows; };
  const auto matrix = [](const View& view) { return product(std::span(view.sizes).last(2))->hint; };
  return std::ranges::any_of(std::span(gemm.result.sizes).last(2), is_short) &&
         std::max(matrix(gemm.left), matrix(gemm.right)) >= kFewestStreamed &&
         gemm.left.sizes.back()->hint >= kShortestSum;
}

std::string_view obstacle_to_groups(const Gemm& gemm, Expr groups) {
  if (!groups.constant() || groups == 0 || groups->number > kMostGroups)
    return "its number of groups may change, or is too large";
  const Expr rows = gemm.left.sizes[0];
  const Expr depth = gemm.left.sizes[1];
  const Expr columns = gemm.right.sizes.back();
  if (!is_less(1, rows) || !is_less(1, depth) || !is_less(1, columns))
    return "one of its sides may be a single element";
  const bool agrees = gemm.has_ragged_rows()
                          ? gemm.right.sizes == std::vector{groups, depth, columns} &&
                                gemm.result.sizes == std::vector{rows, columns}
                          : gemm.right.sizes == std::vector{depth, columns} &&
                                gemm.result.sizes == std::vector{groups, rows, columns};
  return agrees ? "" : "it is not known that its sizes agree";
}

bool has_generated_types(const Gemm& gemm, const std::vector<Buffer>& buffers) {
  const Buffer& result = buffers[gemm.result.buffer];
  const auto type_of = [&](const View& view) {
    const Buffer& own = buffers[view.buffer];
    return own.device == result.device ? own.dtype : DType::Opaque;
  };
  if (!is_half(result.dtype) && result.dtype != DType::F32) return false;
  if (gemm.addend && type_of(*gemm.addend) != result.dtype) return false;
  if (gemm.ends && type_of(*gemm.ends) != DType::I32) return false;
  if (gemm.scales.empty())
    return type_of(gemm.left) == result.dtype && type_of(gemm.right) == result.dtype;
  return is_fp8(type_of(gemm.left)) && is_fp8(type_of(gemm.right)) &&
         std::ranges::all_of(gemm.scales,
                             [&](const View& view) { return type_of(view) == DType::F32; });
}

// Tells whether each scale is one number, or has one for each row or each column.
bool has_whole_scales(const Gemm& gemm) {
  const std::vector<Expr>& sizes = gemm.result.sizes;
  return (gemm.scales[0].numel() == 1 && gemm.scales[1].numel() == 1) ||
         (gemm.scales[0].sizes == std::vector<Expr>{1, sizes[1]} &&
          gemm.scales[1].sizes == std::vector<Expr>{sizes[0], 1});
}

}  // namespace

std::string_view obstacle_to(const Convolution& convolution, const std::vector<Buffer>& buffers,
                             const Target& gpu) {
  const Buffer& result = buffers[convolution.result().buffer];
  if (result.device == kCpu) return "it runs on the CPU";
  if (!gpu.can_generate_matmuls()) return "the GPU is older than sm_80";
  for (const View* view : {&convolution.image, &convolution.weight, &convolution.features}) {
    const Buffer& own = buffers[view->buffer];
    if (!is_half(own.dtype) || own.dtype != result.dtype || own.device != result.device ||
        convolution.bias)
      return "no kernel is generated for its types";
  }
  if (convolution.weight.sizes[0] == convolution.groups || convolution.weight.sizes[1] == 1)
    return "its groups have a single channel";
  return "";
}

std::string_view obstacle_to(const Gemm& gemm, const std::vector<Buffer>& buffers,
                             const Target& gpu) {
  const Buffer& result = buffers[gemm.result.buffer];
  if (result.device == kCpu) {
    if (gemm.ends || !streams_one_operand(gemm))
      return "it runs on the CPU, and is not a few rows times a large matrix";
  } else {
    if (!gpu.can_generate_matmuls()) return "the GPU is older than sm_80";
    if (buffers[gemm.left.buffer].dtype == DType::F32 && !gemm.allows_tf32)
      return "TF32 is not allowed";
  }
  if (!has_generated_types(gemm, buffers)) return "no kernel is generated for its types";
  if (gemm.left.numel() == 0 || gemm.right.numel() == 0) return "it is empty";
  if (gemm.ends) return obstacle_to_groups(gemm, gemm.ends->sizes[0]);
  if (!gemm.scales.empty() && !has_whole_scales(gemm)) return "its scales are for blocks";
  if (!gemm.scales.empty() && gemm.addend &&
      gemm.addend->sizes != std::vector{gemm.result.sizes[1]})
    return "it is not known that its sizes agree";
  std::vector<Expr> sizes = gemm.left.sizes;
  sizes.back() = gemm.right.sizes.back();
  if (gemm.left.sizes.back() != gemm.right.sizes.end()[-2] || sizes != gemm.result.sizes)
    return "it is not known that its sizes agree";
  return "";
}

}  // namespace fw
