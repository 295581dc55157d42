// Runs kernels in the reference interpreter, on host memory.

#include "ir/interpreter.h"
#include "runtime/device.h"

namespace fw {
namespace {

class Interpreted final : public Runnable {
 public:
  explicit Interpreted(Loop loop) : loop_(std::move(loop)) {}

  void run(const LaunchArguments& arguments) const override {
    interpret(loop_, arguments.pointers, arguments.symbols);
  }

 private:
  Loop loop_;
};

class InterpreterDevice final : public Device {
 public:
  using Device::Device;

  Runnables build(std::span<const Blueprint> batch) override {
    Runnables built;
    for (const Blueprint& one : batch)
      built.push_back(std::make_unique<Interpreted>(one.kernel.loop));
    return built;
  }
};

}  // namespace

std::shared_ptr<Device> make_interpreter_device(const Target& target) {
  return std::make_shared<InterpreterDevice>(target);
}

}  // namespace fw
