#include "triton_bridge.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace fw {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

std::vector<Parameter> parameters_of(nb::handle owner) {
  std::vector<Parameter> parameters;
  for (const nb::handle given : owner.attr("parameters")) {
    const auto type = field<std::string>(given, "type");
    const auto dtype = dtype_named(type);
    using enum Parameter::Kind;
    parameters.push_back({dtype               ? Number
                          : type == "pointer" ? Pointer
                                              : TensorMap,
                          field<int>(given, "place"), dtype.value_or(DType::I64),
                          field<bool>(given, "is_specialized")});
  }
  return parameters;
}

// Python gives the reason as a str if Triton has refused.
UserBinary binary_from(nb::handle given) {
  if (nb::isinstance<nb::str>(given)) throw BuildFailed(nb::cast<std::string>(given));
  const auto image = field<nb::bytes>(given, "image");
  UserBinary binary{.name = field<std::string>(given, "name"),
                    .image = {image.c_str(), image.size()},
                    .threads = field<int>(given, "threads"),
                    .cluster = field<int>(given, "cluster"),
                    .shared_bytes = field<int>(given, "shared_bytes"),
                    .scratch_bytes = field<int64_t>(given, "scratch_bytes"),
                    .is_cooperative = field<bool>(given, "is_cooperative"),
                    .parameters = parameters_of(given),
                    .tensor_maps = {}};
  for (const nb::handle map : given.attr("tensor_maps")) {
    binary.tensor_maps.push_back({field<int>(map, "element_type"), field<int>(map, "element_bytes"),
                                  field<int>(map, "swizzle"),
                                  field<std::vector<uint32_t>>(map, "box")});
  }
  return binary;
}

class PythonTriton final : public TritonCompiler {
 public:
  explicit PythonTriton(nb::object compiler) : compiler_(std::move(compiler)) {}
  PythonTriton(const PythonTriton&) = delete;
  PythonTriton& operator=(const PythonTriton&) = delete;
  ~PythonTriton() override {
    const nb::gil_scoped_acquire acquire;
    compiler_.reset();
  }

  UserBinary from_source(int config, const std::vector<int64_t>& values) override {
    const nb::gil_scoped_acquire acquire;
    return binary_from(compiler_.attr("from_source")(config, values));
  }
  UserBinary from_ir(int config, const std::string& ir, const std::string& library) override {
    const nb::gil_scoped_acquire acquire;
    return binary_from(compiler_.attr("from_ir")(config, ir, library));
  }
  std::string with_layouts(int config, const std::string& ir) override {
    const nb::gil_scoped_acquire acquire;
    return nb::cast<std::string>(compiler_.attr("with_layouts")(config, ir));
  }

 private:
  nb::object compiler_;
};

}  // namespace

UserKernels import_user_kernels(nb::handle kernels) {
  UserKernels imported;
  for (const auto [callee, given] : nb::borrow<nb::dict>(kernels)) {
    UserKernel& kernel = imported[nb::cast<int>(callee)];
    kernel.name = field<std::string>(given, "name");
    kernel.argument_names = field<std::vector<std::string>>(given, "argument_names");
    for (const nb::handle config : given.attr("configs")) {
      kernel.configs.push_back({field<std::string>(config, "ir"), parameters_of(config),
                                field<std::array<int, 3>>(config, "grid")});
    }
    kernel.tuning_keys = field<std::vector<int>>(given, "tuning_keys");
    kernel.compiler = std::make_shared<PythonTriton>(given.attr("compiler"));
  }
  return imported;
}

}  // namespace fw
