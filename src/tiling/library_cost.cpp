#include "tiling/library_cost.h"

#include "support/containers.h"
#include "tiling/matmul/cost.h"
#include "tiling/matmul/obstacles.h"

namespace fw {
namespace {

// With rows that are not aligned a library falls back on narrow loads, and on mma.sync.
constexpr double kUnalignedMmaSlowdown = 3;
constexpr double kUnalignedTrafficSlowdown = 2;
// A launch for each group leaves most of a GPU idle. Measured: 10 times, for 16 groups and 128
// taps.
constexpr double kSlowdownOfPlainKernel = 4;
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
    if (const auto parts = Convolution::of(&call);
        target.is_gpu && !parts.empty() && has_plain_kernel(parts[0])) {
      uses_tensor_cores = false;
      operations *= kSlowdownOfPlainKernel;
    }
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

bool has_plain_kernel(const Convolution& convolution) {
  constexpr int64_t kLongestSide = 32;
  return convolution.computed == Convolution::Part::Features && convolution.groups > 1 &&
         std::ranges::any_of(std::span(convolution.weight.sizes).subspan(2),
                             [](Expr side) { return side->hint > kLongestSide; });
}

bool suits_library(const Convolution& convolution) {
  constexpr int kHalvesInVector = 8;
  return !has_plain_kernel(convolution) &&
         is_multiple(convolution.image.sizes[1], kHalvesInVector) &&
         is_multiple(convolution.features.sizes[1], kHalvesInVector);
}

}  // namespace fw
