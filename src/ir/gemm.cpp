#include "ir/gemm.h"

#include "ir/builder.h"
#include "ir/canonical.h"
#include "ir/groups.h"

namespace fw {
namespace {

// The recipe of a whole tensor comes before this one, and those of blocks after it.
constexpr int kRecipeOfRows = 1;

bool read_groups(const std::vector<Argument>& arguments, Gemm& matmul) {
  matmul.ends = arguments[2].view;
  return arguments[2].view.rank() == 1 &&
         std::min(matmul.right.rank(), matmul.result.rank()) == 2 &&
         std::max(matmul.right.rank(), matmul.result.rank()) == 3;
}

// The newer operator has a list of scales for each operand, each with a recipe and a swizzle.
bool read_scales(const std::vector<Argument>& arguments, Gemm& matmul) {
  const bool has_lists = arguments.size() == 12;
  if (!has_lists && arguments.size() != 8) return false;
  if (has_lists ? !arguments[10].items.empty() : !arguments[5].is(Argument::Kind::None))
    return false;
  for (const int place : {has_lists ? 5 : 3, 2}) {
    if (has_lists &&
        (arguments[place].items.size() != 1 || arguments[place + 1].items.size() != 1 ||
         arguments[place + 1].items[0].known_number() > kRecipeOfRows))
      return false;
    const Argument& scale = has_lists ? arguments[place].items[0] : arguments[place];
    if (!scale.is(Argument::Kind::Tensor) || scale.view.rank() > 2) return false;
    matmul.scales.push_back(scale.view);
  }
  const Argument& bias = arguments[has_lists ? 8 : 4];
  if (bias.is(Argument::Kind::Tensor)) matmul.addend = bias.view;
  matmul.sums_roughly = arguments.back().known_number() == 1;
  return matmul.right.rank() == 2 && matmul.result.rank() == 2;
}

}  // namespace

std::optional<Gemm> Gemm::of(const Call* call) {
  const auto* kind = call != nullptr ? as<MatmulCall>(call->kind) : nullptr;
  if (kind == nullptr || !kind->has_loop_form) return std::nullopt;
  const bool adds = kind->has_addend;
  if (call->arguments.size() != (adds ? 5 : 2) || call->results.empty()) return std::nullopt;
  const auto arguments = std::span(call->arguments).subspan(adds ? 1 : 0);
  Gemm matmul{arguments[0].view, arguments[1].view, call->results[0].view};
  matmul.allows_tf32 = kind->allows_tf32;
  const int rank = matmul.result.rank();
  if (rank < 2 || matmul.left.rank() != rank || matmul.right.rank() != rank ||
      (adds &&
       (!call->arguments[0].is(Argument::Kind::Tensor) || call->arguments[0].view.rank() > rank)))
    return std::nullopt;
  if (!adds) return matmul;
  const auto beta = arguments[2].known_number();
  const auto alpha = arguments[3].known_number();
  // A scale of zero means that its operand is not even read.
  if (!beta || !alpha || *alpha == 0) return std::nullopt;
  if (*beta != 0) matmul.addend = call->arguments[0].view;
  matmul.alpha = *alpha;
  matmul.beta = *beta;
  return matmul;
}

std::optional<Gemm> Gemm::of_any_kind(const Call* call) {
  const auto* kind = call != nullptr ? as<MatmulCall>(call->kind) : nullptr;
  if (kind == nullptr || (!kind->is_grouped && !kind->is_scaled)) return of(call);
  const auto& arguments = call->arguments;
  if (arguments.size() < 3 || call->results.empty() || arguments[0].view.rank() != 2)
    return std::nullopt;
  Gemm matmul{arguments[0].view, arguments[1].view, call->results[0].view};
  matmul.allows_tf32 = kind->allows_tf32;
  const bool is_read =
      kind->is_grouped ? read_groups(arguments, matmul) : read_scales(arguments, matmul);
  return is_read ? std::optional(std::move(matmul)) : std::nullopt;
}

Loop Gemm::as_loop(const std::vector<Buffer>& buffers) const {
  return canonical(as_plain_loop(buffers));
}

Loop Gemm::as_plain_loop(const std::vector<Buffer>& buffers) const {
  const Buffer& stored = buffers[result.buffer];
  LoopBuilder builder(stored.device, result.sizes);
  const std::vector<Expr> at = builder.loop().axes();
  AxisSet summed = builder.add_axis(left.sizes.back());
  const Expr depth = builder.loop().axis(result.rank());
  // Each row meets every group's right operand, and the mask leaves the terms of its own.
  std::vector<Expr> outer = at;
  if (has_ragged_rows()) {
    summed |= builder.add_axis(right.sizes[0]);
    outer.insert(outer.begin(), builder.loop().axes().back());
  }
  const auto load = [&](const View& view, const std::vector<Expr>& position) {
    const std::vector own(position.end() - view.rank(), position.end());
    return builder.add({.kind = OpKind::Load,
                        .dtype = buffers[view.buffer].dtype,
                        .buffer = view.buffer,
                        .index = view.address(own)});
  };
  const auto operand = [&](const View& view, int summed_from_back) {
    std::vector<Expr> position = outer;
    position.end()[-summed_from_back] = depth;
    return load(view, position);
  };
  const auto widened = [&](ValueId value) { return builder.cast(value, DType::F32); };
  const auto scaled = [&](ValueId value, double scale) {
    const Scalar rounded = convert(Scalar::of_real(scale), DType::F64, DType::F32);
    return builder.apply(OpKind::Mul, value, builder.constant(rounded, DType::F32));
  };

  Op sum{.kind = OpKind::Dot,
         .dtype = DType::F32,
         .combine = Combine::Sum,
         .args = {operand(left, 1), operand(right, 2), kNone},
         .axes = summed};
  if (sums_roughly) sum.literal = Scalar::of_real(1);
  // One row of halves is worth tensor cores where it meets a large matrix that can be streamed.
  constexpr int64_t kShortestStreamedSide = 256;
  const bool is_streamed =
      is_narrow_float(buffers[right.buffer].dtype) && right.strides.end()[-2] == 1 &&
      is_multiple(left.sizes.back(), 8) &&
      std::min(left.sizes.back()->hint, right.sizes.back()->hint) >= kShortestStreamedSide;
  if (ends) {
    sum.mask = add_group_mask(builder, *ends, outer[0], has_ragged_rows() ? at[0] : depth);
  } else if (stored.device == kCpu || result.sizes.end()[-1] == 1 ||
             (result.sizes.end()[-2] == 1 && !is_streamed)) {
    sum.kind = OpKind::Reduce;
    sum.literal = {};
    sum.args = {builder.apply(OpKind::Mul, widened(sum.args[0]), widened(sum.args[1])), kNone,
                kNone};
  }
  ValueId value = scaled(builder.add(sum), alpha);
  for (const View& scale : scales) value = builder.apply(OpKind::Mul, value, load(scale, at));
  if (addend) value = builder.apply(OpKind::Add, value, scaled(widened(load(*addend, at)), beta));
  builder.add({.kind = OpKind::Store,
               .dtype = stored.dtype,
               .args = {builder.cast(value, stored.dtype), kNone, kNone},
               .buffer = result.buffer,
               .index = result.address(at),
               .axes = first_axes(result.rank())});
  return std::move(builder).finish();
}

}  // namespace fw
