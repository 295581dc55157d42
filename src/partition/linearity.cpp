#include "partition/linearity.h"

#include "ir/gemm.h"

namespace fw {
namespace {

// How a value depends on the source.
enum class Degree : uint8_t { Zero, Fixed, Linear, Other };

bool depends(Degree degree) { return degree >= Degree::Linear; }

Degree of_sum(Degree a, Degree b) {
  if (a == Degree::Zero || b == Degree::Zero || a == b) return std::max(a, b);
  return Degree::Other;
}

Degree of_product(Degree a, Degree b) {
  return depends(a) && depends(b) ? Degree::Other : std::max({a, b, Degree::Fixed});
}

Degree of_function(Degree argument) { return depends(argument) ? Degree::Other : Degree::Fixed; }

Degree in_type(Degree degree, DType type) {
  const bool has_range = type == DType::BF16 || type == DType::F32 || type == DType::F64;
  return depends(degree) && !has_range ? Degree::Other : degree;
}

// `values` has the degrees of the ops before it. A store has that of its buffer afterwards.
Degree degree_of(const Op& op, const std::vector<Degree>& values,
                 const std::vector<Degree>& buffers) {
  const auto argument = [&](int k) { return values[op.args[k]]; };
  Degree highest = Degree::Zero;
  for_each_input(op, [&](ValueId input) { highest = std::max(highest, values[input]); });
  // Masks and indices have no float type, so nothing that they depend on is Linear.
  if (highest == Degree::Other) return highest;
  const bool adds = op.combine == Combine::Sum || op.combine == Combine::Mean;
  switch (op.kind) {
    case OpKind::Constant:
      return is_float(op.dtype) && op.literal.real() == 0 ? Degree::Zero : Degree::Fixed;
    case OpKind::Load: return buffers[op.buffer];
    case OpKind::Store:
      return adds || op.combine == Combine::Assign
                 ? of_sum(buffers[op.buffer], argument(0))
                 : of_function(std::max(buffers[op.buffer], highest));
    case OpKind::Reduce:
    case OpKind::Scan: return adds ? argument(0) : of_function(highest);
    case OpKind::Cast:
    case OpKind::Neg: return argument(0);
    case OpKind::Add:
    case OpKind::Sub: return of_sum(argument(0), argument(1));
    case OpKind::Select:
    case OpKind::Shortcut: return of_sum(argument(1), argument(2));
    case OpKind::Mul:
    case OpKind::Dot: return of_product(argument(0), argument(1));
    case OpKind::Div: return of_product(argument(0), of_function(argument(1)));
    case OpKind::Fma: return of_sum(of_product(argument(0), argument(1)), argument(2));
    default: return of_function(highest);
  }
}

Degree degree_of(const Program& program, const Node& call, const std::vector<Degree>& buffers) {
  if (const auto gemm = Gemm::of(call.call())) {
    return of_sum(of_product(buffers[gemm->left.buffer], buffers[gemm->right.buffer]),
                  gemm->addend ? buffers[gemm->addend->buffer] : Degree::Zero);
  }
  Degree highest = Degree::Zero;
  for (const BufferId id : program.reads(call)) highest = std::max(highest, buffers[id]);
  return of_function(highest);
}

}  // namespace

std::vector<bool> proportional_to(const Program& program, BufferId source) {
  std::vector<Degree> buffers(program.buffers.size(), Degree::Fixed);
  buffers[source] = in_type(Degree::Linear, program.buffers[source].dtype);
  for (const Node& node : program.nodes) {
    for (const BufferId id : node.writes()) {
      const Buffer& buffer = program.buffers[id];
      if (node.loop() == nullptr) {
        buffers[id] = in_type(degree_of(program, node, buffers), buffer.dtype);
      } else {
        buffers[id] = buffer.updates == kNone ? Degree::Zero : buffers[buffer.updates];
      }
    }
    if (node.loop() == nullptr) continue;
    std::vector<Degree> values;
    for (const Op& op : node.loop()->ops) {
      values.push_back(in_type(degree_of(op, values, buffers), op.dtype));
      if (op.is(OpKind::Store)) buffers[op.buffer] = values.back();
    }
  }
  std::vector<bool> marks;
  marks.reserve(buffers.size());
  for (const Degree degree : buffers) marks.push_back(degree == Degree::Linear);
  return marks;
}

}  // namespace fw
