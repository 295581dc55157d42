#include "userkernel/user_kernel.h"

#include "support/text.h"

namespace fw {

std::string ScalarFunction::name() const {
  return cat("fw_", info(kind).name, random_bits > 0 ? cat(random_bits) : "", "_", name_of(result),
             "_", name_of(operand));
}

DType ScalarFunction::register_for(DType type) {
  if (is_float(type)) return math_type(type);
  return size_of(type) == 8 ? DType::I64 : DType::I32;
}

std::vector<int64_t> traced_values(const std::vector<Argument>& arguments,
                                   const std::vector<Buffer>& buffers) {
  std::vector<int64_t> values;
  values.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    const View& view = argument.view;
    const bool is_tensor =
        argument.is(Argument::Kind::Tensor) && is_native(buffers[view.buffer].dtype);
    values.push_back(is_tensor ? view.offset->hint * size_of(buffers[view.buffer].dtype)
                               : argument.number->hint);
  }
  return values;
}

}  // namespace fw
