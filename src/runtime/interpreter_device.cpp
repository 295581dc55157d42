// Runs kernels in the reference interpreter, on host memory.

#include "ir/interpreter.h"
#include "runtime/device.h"

namespace fw {
namespace {

class Interpreted final : public Runnable {
 public:
  explicit Interpreted(const PlannedLaunch& launch_plan) {
    for (const PlannedKernel& family : launch_plan.families)
      loops_.insert(loops_.end(), family.members, family.kernel.loop);
    workspace_bytes.resize(launch_plan.families.size());
  }

  void run(std::span<const Arguments> members, DeviceId /*device*/,
           Launcher& /*launcher*/) const override {
    for (size_t i = 0; i < members.size(); ++i)
      interpret(loops_[i], members[i].pointers, members[i].symbols);
  }

 private:
  std::vector<Loop> loops_;  // By member.
};

class InterpreterDevice final : public Device {
 public:
  using Device::Device;

  Runnables build(std::span<const PlannedLaunch> batch) override {
    Runnables built;
    for (const PlannedLaunch& launch_plan : batch)
      built.push_back(std::make_unique<Interpreted>(launch_plan));
    return built;
  }
};

}  // namespace

std::shared_ptr<Device> make_interpreter_device(const Target& target) {
  return std::make_shared<InterpreterDevice>(target);
}

}  // namespace fw
