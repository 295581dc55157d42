// Compiles GPU kernels with NVRTC.
#include "codegen/cuda/scalar_functions.h"
#include "jit/nvrtc.h"
#include "jit/platform.h"
#include "runtime/cuda/cuda_device.h"

namespace fw {
namespace {

// A copy reaches this share of the memory bus's peak.
constexpr double kCopyEfficiency = 0.9;
// Some integrated GPUs report no memory clock.
constexpr double kLeastBytesPerNs = 100;
constexpr int kFirstDriverWithLargeParameters = 12010;
constexpr int kSmallParameterBytes = 4000;
constexpr int kOldestArchitecture = 70;

// NVRTC cannot be cancelled within one pass, and those take seconds once it has inlined this much.
bool is_long(std::string_view kernels) {
  constexpr int kMostLines = 1000;
  constexpr int kMostLongFunctions = 24;
  int calls = 0;
  for (const char* name :
       {"fw::sin(", "fw::cos(", "fw::tan(", "fw::pow(", "fw::rem(", "fw::lgamma("}) {
    for (size_t at = kernels.find(name); at != std::string_view::npos;
         at = kernels.find(name, at + 1))
      ++calls;
  }
  return calls > kMostLongFunctions || std::ranges::count(kernels, '\n') > kMostLines;
}

// Its batches hold one launch, so that the assembler's report is about that one.
class CudaPlatform final : public Platform {
 public:
  CudaPlatform(const Target& target, const std::vector<std::string>& nvrtc_files)
      : Platform(target, make_cuda_device(target.architecture.has_pdl)),
        nvrtc_files_(nvrtc_files),
        sm_(target.architecture.sm) {
    if (sm_ < kOldestArchitecture) {
      fail("Fusewire needs a GPU of compute capability 7.0 (Volta) or later, and this one has ",
           sm_ / 10, ".", sm_ % 10);
    }
  }

  [[nodiscard]] std::string machine() const override { return cat("sm_", sm_, "\n"); }
  [[nodiscard]] std::string identity() const override try {
    return nvrtc().identity();
  } catch (const Error&) {
    return "";
  }

  [[nodiscard]] Binary compile(const Generated& code) const override {
    return nvrtc().compile(cuda_source(code), sm_, is_long(code.text));
  }

 private:
  [[nodiscard]] std::string compile_functions(
      const std::vector<ScalarFunction>& functions) const override {
    const std::string source = scalar_source(functions, real_cuda());
    if (auto stored = recall_made("PTX " + source, machine(), identity())) return *stored;
    std::string library = as_llvm_module(functions, nvrtc().compile_to_ptx(source, sm_));
    remember_made("PTX " + source, machine(), identity(), library);
    return library;
  }

  // NVRTC is loaded late, because a process whose kernels are all built needs none.
  [[nodiscard]] const Nvrtc& nvrtc() const {
    const std::lock_guard lock(loading_);
    if (!nvrtc_) nvrtc_ = std::make_unique<Nvrtc>(nvrtc_files_);
    return *nvrtc_;
  }

  std::vector<std::string> nvrtc_files_;
  mutable std::mutex loading_;
  mutable std::unique_ptr<Nvrtc> nvrtc_;
  int sm_;
};

}  // namespace

std::shared_ptr<Platform> make_cuda_platform(const Target& target,
                                             const std::vector<std::string>& nvrtc_files) {
  return std::make_shared<CudaPlatform>(target, nvrtc_files);
}

Target target_of_gpu(DeviceId device) {
  const GpuProperties gpu = properties_of(device);
  Target target = Target::gpu(gpu.sm, gpu.sms,
                              std::max(kCopyEfficiency * gpu.peak_bytes_per_ns, kLeastBytesPerNs),
                              gpu.l2_bytes);
  target.shared_bytes = gpu.shared_bytes_per_sm;
  target.shared_bytes_per_block = gpu.shared_bytes_per_block;
  if (gpu.driver_version < kFirstDriverWithLargeParameters)
    target.parameter_bytes = kSmallParameterBytes;
  return target;
}

}  // namespace fw
