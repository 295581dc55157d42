#include "tiling/library_cost.h"

#include "support/containers.h"
#include "tiling/matmul/cost.h"

namespace fw {
namespace {

// With rows that are not aligned a library falls back on narrow loads, and on mma.sync.
constexpr double kUnalignedMmaSlowdown = 3;
constexpr double kUnalignedTrafficSlowdown = 2;
// Attention has two matmuls, and its backward five.
constexpr double kForwardMatmuls = 2;
constexpr double kBackwardMatmuls = 5;
// With narrower heads the softmax takes more of the time. A bias, or the general kernel, costs
// more.
constexpr double kWidthOfFullShare = 128;
constexpr double kShareWithBias = 0.58;
constexpr double kShareOfGeneral = 0.6;

// This share is left if FP8 sums have to be added to float32 ones after each step.
constexpr double kShareWithPromotion = 0.8;
// A grouped matmul's kernel follows one that writes its arguments. Where PyTorch has none, it waits
// for the offsets, and then calls a matmul for each group.
constexpr double kWaitForOffsetsNs = 20000;
constexpr double kCallOfGroupNs = 10000;

// Gives a tensor with no dimensions if there is none at that place.
const View& tensor_at(const std::vector<Argument>& arguments, int place) {
  static const View kNothing;
  return place < count(arguments) ? arguments[place].view : kNothing;
}

Expr size_from_back(const View& view, int place) {
  return place <= view.rank() ? view.sizes.end()[-place] : 1;
}

// Gives the place of the first operand that is multiplied.
int first_operand(const Call& call) {
  const Overloaded place{[](const MatmulCall& own) { return own.has_addend; },
                         [](const ConvolutionCall& own) { return own.is_backward; },
                         [](const AttentionCall& own) { return own.is_backward; },
                         [](const auto&) { return false; }};
  return std::visit(place, call.kind) ? 1 : 0;
}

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

double bytes_of_idle_groups(const Call& call, DType type) {
  const auto gemm = Gemm::of_any_kind(&call);
  if (!gemm || !gemm->has_ragged_rows()) return 0;
  const auto hint = [](Expr size) { return static_cast<double>(size->hint); };
  const double groups = std::max(1.0, hint(gemm->right.sizes[0]));
  return hint(gemm->right.numel()) * size_of(type) *
         (1 - busy_groups(groups, hint(gemm->left.sizes[0])) / groups);
}

double start_of_groups_ns(const Gemm& gemm, DType type, const Target& gpu) {
  if (has_grouped_kernel(type, gpu)) return gpu.launch_ns;
  return kWaitForOffsetsNs + kCallOfGroupNs * static_cast<double>(gemm.ends.value().numel()->hint);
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

Expr multiply_adds(const Call& call) {
  const View& first = tensor_at(call.arguments, first_operand(call));
  const View& second = tensor_at(call.arguments, first_operand(call) + 1);
  if (second.rank() == 0) return 0;
  if (call.is<MatmulCall>()) return first.numel() * (second.rank() > 1 ? second.sizes.back() : 1);
  if (const auto* own = as<AttentionCall>(call.kind))
    return first.numel() * size_from_back(second, own->has_heads_inside ? 3 : 2);
  const auto* own = as<ConvolutionCall>(call.kind);
  if (own == nullptr) return 0;
  const View& result = tensor_at(own->is_backward ? call.arguments : call.results, 0);
  return (own->is_transposed ? first : result).numel() *
         product({second.sizes.begin() + 1, second.sizes.end()});
}

double library_ns(const Call& call, double bytes, const std::vector<Buffer>& buffers,
                  const Target& target) {
  const BufferId operand = tensor_at(call.arguments, first_operand(call)).buffer;
  const DType type =
      operand != kNone && is_native(buffers[operand].dtype) ? buffers[operand].dtype : DType::F64;
  double operations = 2 * static_cast<double>(multiply_adds(call)->hint);
  double share = target.library_matmul_share;
  bool uses_tensor_cores = target.is_gpu && size_of(type) <= 4;
  if (const auto* own = as<MatmulCall>(call.kind)) {
    uses_tensor_cores &= type != DType::F32 || own->allows_tf32;
  } else if (const auto* attention = as<AttentionCall>(call.kind)) {
    operations *= (attention->is_backward ? kBackwardMatmuls : kForwardMatmuls) /
                  (attention->is_causal ? 2 : 1);
    const auto width = static_cast<double>(
        size_from_back(tensor_at(call.arguments, first_operand(call)), 1)->hint);
    share = target.library_attention_share * std::min(1.0, std::sqrt(width / kWidthOfFullShare)) *
            (attention->has_bias ? kShareWithBias : 1) *
            (attention->is_general ? kShareOfGeneral : 1) *
            (attention->uses_mma_sync ? std::max(target.architecture.mma_sync_share, 0.25) : 1);
  } else {
    // A convolution's backward has a contraction for each gradient.
    operations *= std::clamp(count(buffers_in(call.results)), 1, 2);
    share = target.library_convolution_share;
  }
  const double peak = uses_tensor_cores ? target.mma_ops_per_ns * 2 / size_of(type)
                                        : target.ops_per_ns * 8 / std::max(4, size_of(type));
  const double computing = operations / peak;
  const double moving = (bytes - bytes_of_idle_groups(call, type)) / target.bytes_per_ns;
  if (!uses_tensor_cores) share = target.library_fma_share;
  double start = target.library_slow_start_ns;
  if (uses_tensor_cores && is_half(type) && call.is<ConvolutionCall>()) {
    const auto parts = Convolution::of(&call);
    if (!parts.empty() && parts[0].groups == 1 && !suits_library(parts[0]))
      return start + overlapped(kUnalignedMmaSlowdown * computing / share,
                                kUnalignedTrafficSlowdown * moving);
  }
  if (uses_tensor_cores && call.is<MatmulCall>()) {
    start = type == DType::F32 ? target.library_tf32_start_ns : target.library_start_ns;
    const auto gemm = Gemm::of_any_kind(&call);
    if (gemm && gemm->ends) {
      start += start_of_groups_ns(*gemm, type, target);
    } else if (gemm && !gemm->scales.empty()) {
      if (!gemm->sums_roughly) share *= kShareWithPromotion;
    } else if (gemm && target.is_gpu && obstacle_to(*gemm, buffers, target).empty() &&
               !suits_library(gemm->as_loop(buffers))) {
      const double slowdown = kUnalignedMmaSlowdown / target.architecture.mma_sync_share;
      return start + overlapped(slowdown * computing, kUnalignedTrafficSlowdown * moving);
    }
  }
  return start + overlapped(computing / share, moving / target.library_memory_share);
}

bool has_grouped_kernel(DType type, const Target& gpu) {
  const int generation = gpu.architecture.sm / 10;
  return type == DType::BF16 && (generation == 9 || generation == 10);
}

bool suits_library(const Loop& gemm) {
  // A matrix-vector product runs at the speed of memory in any case.
  return gemm.dot_axes() == 0 || std::ranges::all_of(gemm.ops, [&](const Op& op) {
           return !op.is_access() || std::ranges::all_of(axes_in(op.index->axes), [&](int axis) {
             const int64_t stride = stride_along(op.index, axis).value_or(1)->hint;
             return (stride == 1 ? gemm.extents[axis]->hint : stride) * size_of(op.dtype) %
                        kCopiedBytes ==
                    0;
           });
         });
}

bool suits_library(const Convolution& convolution) {
  constexpr int kHalvesInVector = 8;
  return is_multiple(convolution.image.sizes[1], kHalvesInVector) &&
         is_multiple(convolution.features.sizes[1], kHalvesInVector);
}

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
