// Compiles CPU kernels with the system's C++ compiler.
#include "codegen/cpu/generate.h"
#include "jit/platform.h"
#include "jit/system_compiler.h"

namespace fw {
namespace {

class CpuPlatform final : public Platform {
 public:
  explicit CpuPlatform(const Target& target) : Platform(target, make_cpu_device(target.threads)) {}

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

  [[nodiscard]] std::string machine() const override {
    const std::string& processor = processor_identity();
    return processor.empty() ? "" : cat(processor, " ", join(flags(), " "), "\n");
  }
  [[nodiscard]] std::string identity() const override { return compiler_identity(); }

  [[nodiscard]] Binary compile(const Generated& code) const override {
    return {compile_library(cpu_source(code), flags())};
  }

 private:
  [[nodiscard]] std::vector<std::string> flags() const {
    std::vector<std::string> chosen = {"-O2",
                                       "-ffp-contract=off",
                                       "-fno-math-errno",
                                       "-fwrapv",
                                       "-fno-strict-aliasing",
                                       "-fno-exceptions",
                                       "-fvisibility=hidden"};
#ifdef __x86_64__
    // The C library's functions are found in the process, which spares the linker's time.
    chosen.insert(chosen.end(), {"-nostdlib", "-fno-stack-protector"});
    if (target().vector_bytes >= 32) chosen.emplace_back("-march=native");
    if (target().vector_bytes == 32) chosen.emplace_back("-mno-avx512f");
    if (target().vector_bytes == 64) chosen.emplace_back("-mprefer-vector-width=512");
#endif
    return chosen;
  }
};

}  // namespace

std::shared_ptr<Platform> make_cpu_platform(const Target& target) {
  return std::make_shared<CpuPlatform>(target);
}

}  // namespace fw
