// Runs kernels in the reference interpreter, on host memory.
#include "ir/interpreter.h"

#include "platforms.h"

namespace fw {
namespace {

class Interpreted final : public Runnable {
 public:
  using Runnable::Runnable;

  void run(std::span<const Arguments> members, DeviceId /*device*/,
           Launcher& /*launcher*/) const override {
    for (const CompiledKernel::Family& family : compiled.families) {
      for (const Arguments& member : members.first(family.members.size()))
        interpret(family.kernel.loop, member.pointers, member.symbols);
      members = members.subspan(family.members.size());
    }
  }
};

class InterpreterDevice final : public Device {
 public:
  std::unique_ptr<Runnable> load(CompiledKernel compiled) override {
    return std::make_unique<Interpreted>(std::move(compiled));
  }
};

}  // namespace

std::shared_ptr<Platform> make_interpreter_platform(const Target& target) {
  return std::make_shared<Platform>(target, std::make_shared<InterpreterDevice>());
}

}  // namespace fw
