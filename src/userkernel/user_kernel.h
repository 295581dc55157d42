#pragma once

#include <array>
#include <map>
#include <memory>

#include "ir/launch.h"
#include "ir/program.h"
#include "support/error.h"

// A user's Triton kernel at one call site. A `place` is an index among that call's arguments.
namespace fw {

// Triton compiles a kernel anew for addresses and integers that are multiples of this.
inline constexpr int kSpecialMultiple = 16;

// One parameter of the entry function.
struct Parameter {
  enum class Kind : uint8_t { Pointer, Number, TensorMap };

  Kind kind = Kind::Pointer;
  int place = 0;
  DType dtype = DType::I32;  // Only a Number uses it.
  // The code may rely on it being a multiple of kSpecialMultiple, where it is one.
  bool is_specialized = true;
};

// A kernel as Triton has compiled it.
struct UserBinary {
  std::string name;
  std::string image;
  int threads = 0;
  int cluster = 1;
  int shared_bytes = 0;
  int64_t scratch_bytes = 0;  // Each block needs so much global memory.
  bool is_cooperative = false;
  std::vector<Parameter> parameters;  // They are set if it was compiled from its source.
  std::vector<TensorMapFormat> tensor_maps;
};

// Triton cannot build a kernel, or the GPU cannot hold it.
class BuildFailed : public Error {
 public:
  using Error::Error;
};

// Triton's own compiler, for one kernel. Any thread may call it.
class TritonCompiler {
 public:
  virtual ~TritonCompiler() = default;
  // Compiles as eager would. `values` has an address or an integer for each argument.
  virtual UserBinary from_source(int config, const std::vector<int64_t>& values) = 0;
  // `library` defines the functions that the IR calls.
  virtual UserBinary from_ir(int config, const std::string& ir, const std::string& library) = 0;
  // Gives the generic IR after Triton has assigned layouts to its tiles, or an empty text.
  virtual std::string with_layouts(int config, const std::string& ir) = 0;
};

// One operation of ours on scalars, which spliced code calls.
struct ScalarFunction {
  OpKind kind = OpKind::Add;
  DType result = DType::F32;
  DType operand = DType::F32;
  int random_bits = 0;

  auto operator<=>(const ScalarFunction&) const = default;  // NOLINT(*-use-nullptr)
  [[nodiscard]] std::string name() const;
  [[nodiscard]] int arity() const { return kind == OpKind::Random ? 2 : info(kind).arity; }
  // Values are passed as F32, F64, I32 or I64. An 8-bit float is passed as the F32 that it stands
  // for, and a Bitcast turns that into its bits and back.
  static DType register_for(DType type);
};

// One setting of the kernel's tunable arguments.
struct KernelConfig {
  std::string ir;  // Empty if Triton's front end did not give it.
  std::vector<Parameter> parameters;
  std::array<int, 3> grid = {};
};

struct UserKernel {
  std::string name;
  std::vector<std::string> argument_names;
  std::vector<KernelConfig> configs;
  std::vector<int> tuning_keys;  // The configs are timed anew for each value of these.
  std::shared_ptr<TritonCompiler> compiler;
  // If set, the IR is ours, and calls `functions`. Otherwise it is only for reading.
  bool is_spliced = false;
  std::vector<ScalarFunction> functions = {};
};

// The key is the callee of a kernel's call.
using UserKernels = std::map<int, UserKernel>;

// Gives each size as it was traced, and each tensor's address if its buffer started at 0.
std::vector<int64_t> traced_values(const std::vector<Argument>& arguments,
                                   const std::vector<Buffer>& buffers);

}  // namespace fw
