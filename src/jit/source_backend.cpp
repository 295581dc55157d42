// Generates kernels for a target that need not be here, and neither compiles nor runs them.

#include "codegen/cpu/generate.h"
#include "runtime/cuda/gpu_device.h"
#include "support/error.h"

namespace fw {
namespace {

class Source final : public Runnable {
 public:
  void run(std::span<const Arguments> /*members*/, DeviceId /*device*/,
           Launcher& /*launcher*/) const override {
    bug("a kernel that was only generated cannot run");
  }
};

class SourceDevice final : public Device {
 public:
  using Device::Device;

  Runnables build(std::span<const PlannedLaunch> batch) override {
    Runnables built;
    for (const PlannedLaunch& launch_plan : batch) {
      std::string& code = built.emplace_back(std::make_unique<Source>())->code;
      if (target().is_gpu) {
        code = gpu_code_of(launch_plan);
        continue;
      }
      for (const PlannedKernel& family : launch_plan.families)
        code += generate_cpu(family.kernel, family.plan, target()).text;
    }
    return built;
  }
};

}  // namespace

std::shared_ptr<Device> make_source_device(const Target& target) {
  return std::make_shared<SourceDevice>(target);
}

}  // namespace fw
