#pragma once

#include <memory>
#include <vector>

#include "runtime/executor/executable.h"

namespace fw {

// One run of an executable, as far as it has come.
class Frame {
 public:
  struct Slot {
    Ref tensor = no_ref();
    char* data = nullptr;  // This is set for the buffers that kernels may address.
    bool is_returned = false;
  };

  virtual ~Frame() = default;
  // Runs the instructions in [first, end). A buffer that has memory already is not allocated again.
  virtual void run_steps(int first, int end) = 0;
  virtual void allocate(BufferId id) = 0;
  // Gives the buffer the start of another one's memory, which has the same type.
  virtual void place(BufferId id, BufferId owner) = 0;
  // Gives the bytes of workspace that an instruction will need, if its tensors are aligned.
  virtual int64_t workspace_of(int step) = 0;
  virtual void enter(DeviceId device) = 0;
  // Binds the symbols that the objects define, and then holds them. `source` has given them.
  virtual void take(const std::vector<Executable::Receive>& steps, std::vector<Ref> objects,
                    std::string_view source) = 0;
  virtual std::vector<Ref> objects_for(const std::vector<Argument>& arguments) = 0;
  virtual std::vector<Ref> outputs() = 0;
  // Gives a frame with the same symbols, on the same device, that holds no buffer.
  [[nodiscard]] virtual std::unique_ptr<Frame> twin() const = 0;

  std::vector<Slot> slots;  // Indexed by buffer.
  std::vector<int64_t> symbols;
  std::span<char> workspace;  // Kernels use this, if it is large enough.
  int latest_step = 0;        // After an exception, this is the instruction that threw it.
};

}  // namespace fw
