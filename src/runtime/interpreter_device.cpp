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

  std::unique_ptr<Runnable> build(const Kernel& kernel, const Plan& /*plan*/) override {
    return std::make_unique<Interpreted>(kernel.loop);
  }
};

}  // namespace

std::shared_ptr<Device> make_interpreter_device(const Target& target) {
  return std::make_shared<InterpreterDevice>(target);
}

}  // namespace fw
