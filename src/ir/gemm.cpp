#include "ir/gemm.h"

#include "ir/builder.h"
#include "ir/canonical.h"

namespace fw {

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

Loop Gemm::as_loop(const std::vector<Buffer>& buffers) const {
  return canonical(as_plain_loop(buffers));
}

Loop Gemm::as_plain_loop(const std::vector<Buffer>& buffers) const {
  const Buffer& stored = buffers[result.buffer];
  LoopBuilder builder(stored.device, result.sizes);
  const std::vector<Expr> at = builder.loop().axes();
  const AxisSet summed = builder.add_axis(left.sizes.back());
  const auto load = [&](const View& view, const std::vector<Expr>& position) {
    const std::vector own(position.end() - view.rank(), position.end());
    return builder.add({.kind = OpKind::Load,
                        .dtype = stored.dtype,
                        .buffer = view.buffer,
                        .index = view.address(own)});
  };
  const auto operand = [&](const View& view, int summed_from_back) {
    std::vector<Expr> position = at;
    position.end()[-summed_from_back] = builder.loop().axis(result.rank());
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
  // One row of halves is worth tensor cores where it meets a large matrix that can be streamed.
  constexpr int64_t kShortestStreamedSide = 256;
  const bool is_streamed =
      is_half(stored.dtype) && right.strides.end()[-2] == 1 && is_multiple(left.sizes.back(), 8) &&
      std::min(left.sizes.back()->hint, right.sizes.back()->hint) >= kShortestStreamedSide;
  if (stored.device == kCpu || result.sizes.end()[-1] == 1 ||
      (result.sizes.end()[-2] == 1 && !is_streamed)) {
    sum.kind = OpKind::Reduce;
    sum.args = {builder.apply(OpKind::Mul, widened(sum.args[0]), widened(sum.args[1])), kNone,
                kNone};
  }
  ValueId value = scaled(builder.add(sum), alpha);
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
