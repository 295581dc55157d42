#include "lower/helpers/pointwise.h"

namespace fw {
namespace {

int category(DType type) {
  if (type == DType::Bool) return 0;
  return is_float(type) ? 2 : 1;
}

void compute_in(const Site& site, DType common, const Formula& formula) {
  site.compute(
      [&](Body& body, const Position& at) { return formula(Operands(site, body, at, common)); });
}

}  // namespace

// Tensors with dimensions decide first, then rank-0 tensors, then numbers. A later group counts
// only if it is of a higher category.
DType promoted_type(const Site& site, int operands) {
  std::array<std::optional<DType>, 3> groups;
  for (int arg = 0; arg < operands; ++arg) {
    const AtenArgument& argument = site.argument(arg);
    DType type = site.lowering().default_float();
    size_t group = 2;
    if (site.is_tensor(arg)) {
      type = site.tensor(arg).dtype;
      group = site.tensor(arg).rank() > 0 ? 0 : 1;
    } else if (argument.literal.is(Argument::Kind::Bool)) {
      type = DType::Bool;
    } else if (argument.literal.is(Argument::Kind::Size) ||
               (argument.value != kNone && site.lowering().traced(argument.value).size)) {
      type = DType::I64;
    }
    groups[group] = promote(groups[group].value_or(type), type);
  }
  std::optional<DType> result;
  for (const auto& type : groups) {
    if (type && (!result || category(*type) > category(*result))) result = type;
  }
  return result.value_or(site.lowering().default_float());
}

bool Operands::is_scalar(int arg) const {
  if (!site.is_tensor(arg)) return true;
  const Tensor tensor = site.tensor(arg);
  return tensor.device == kCpu && tensor.numel() == 1;
}

Value Operands::unrounded(int arg) const {
  return is_scalar(arg) ? raw(arg, math_type(common_)) : (*this)[arg];
}

Rule pointwise(const Formula& formula) {
  return [formula](const Site& site) { compute_in(site, site.result().dtype, formula); };
}

Rule predicate(int operands, const Formula& formula) {
  return [=](const Site& site) { compute_in(site, promoted_type(site, operands), formula); };
}

}  // namespace fw
