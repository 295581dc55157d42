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
  const double moving = bytes / target.bytes_per_ns;
  if (!uses_tensor_cores) share = target.library_fma_share;
  double start = target.library_slow_start_ns;
  if (uses_tensor_cores && call.is<MatmulCall>()) {
    start = type == DType::F32 ? target.library_tf32_start_ns : target.library_start_ns;
    const auto gemm = Gemm::of(&call);
    if (gemm && target.is_gpu && obstacle_to(*gemm, buffers, target).empty() &&
        !suits_library(gemm->as_loop(buffers))) {
      const double slowdown = kUnalignedMmaSlowdown / target.architecture.mma_sync_share;
      return start + overlapped(slowdown * computing, kUnalignedTrafficSlowdown * moving);
    }
  }
  return start + overlapped(computing / share, moving / target.library_memory_share);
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

std::string_view obstacle_to(const Gemm& gemm, const std::vector<Buffer>& buffers,
                             const Target& gpu) {
  const Buffer& result = buffers[gemm.result.buffer];
  const auto is_like_result = [&](const View& view) {
    return buffers[view.buffer].dtype == result.dtype &&
           buffers[view.buffer].device == result.device;
  };
  if (result.device == kCpu) {
    if (!streams_one_operand(gemm))
      return "it runs on the CPU, and is not a few rows times a large matrix";
  } else {
    if (!gpu.can_generate_matmuls()) return "the GPU is older than sm_80";
    if (result.dtype == DType::F32 && !gemm.allows_tf32) return "TF32 is not allowed";
  }
  if ((!is_half(result.dtype) && result.dtype != DType::F32) || !is_like_result(gemm.left) ||
      !is_like_result(gemm.right) || !is_like_result(gemm.addend.value_or(gemm.left)))
    return "no kernel is generated for its types";
  if (gemm.left.numel() == 0 || gemm.right.numel() == 0) return "it is empty";
  std::vector<Expr> sizes = gemm.left.sizes;
  sizes.back() = gemm.right.sizes.back();
  if (gemm.left.sizes.back() != gemm.right.sizes.end()[-2] || sizes != gemm.result.sizes)
    return "it is not known that its sizes agree";
  return "";
}

}  // namespace fw
