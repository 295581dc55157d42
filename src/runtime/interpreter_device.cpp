// Runs kernels in the reference interpreter, on host memory.

#include "ir/interpreter.h"
#include "runtime/device.h"

namespace fw {
namespace {

class Interpreted final : public Runnable {
 public:
  explicit Interpreted(const Recipe& recipe) {
    for (const Blueprint& family : recipe.families)
      loops_.insert(loops_.end(), family.members, family.kernel.loop);
    workspace_bytes.resize(recipe.families.size());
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

  Runnables build(std::span<const Recipe> batch) override {
    Runnables built;
    for (const Recipe& recipe : batch) built.push_back(std::make_unique<Interpreted>(recipe));
    return built;
  }
};

}  // namespace

std::shared_ptr<Device> make_interpreter_device(const Target& target) {
  return std::make_shared<InterpreterDevice>(target);
}

}  // namespace fw
