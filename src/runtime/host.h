#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "ir/loop.h"

namespace fw {

// An owning reference to an object of the host: a tensor, a number, a list.
using Ref = std::unique_ptr<void, void (*)(void*)>;
inline Ref no_ref() {
  return {nullptr, [](void*) {}};
}

// These stay valid while the tensor lives and is not changed.
struct TensorFacts {
  void* data = nullptr;
  DType dtype = DType::Opaque;
  DeviceId device = kCpu;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
  int element_bytes = 0;
};

// A strided tensor of any type, on any device.
struct OpaqueTensor {
  void* data = nullptr;
  int element_bytes = 0;
  std::vector<int64_t> layout;  // The sizes, and then the strides.

  [[nodiscard]] TensorFacts facts() const {
    const std::span numbers(layout);
    const size_t rank = numbers.size() / 2;
    return {data, DType::Opaque, kCpu, numbers.first(rank), numbers.last(rank), element_bytes};
  }
};

// What a launch needs from whoever makes it.
class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual void* stream(DeviceId device) = 0;
  virtual int cpu_threads() = 0;
  // Lets the host's other threads run meanwhile. `work` must not use the host.
  virtual void run_unlocked(const std::function<void()>& work) = 0;
};

// All that the executor needs from PyTorch. Its methods throw what PyTorch raises.
class Host : public Launcher {
 public:
  using Numbers = std::span<const int64_t>;

  // Allocates on the current device.
  virtual Ref allocate(DType dtype, DeviceId device, Numbers sizes, Numbers strides) = 0;
  // `offset` counts from the first element of `base`.
  virtual Ref view(void* base, Numbers sizes, Numbers strides, int64_t offset) = 0;

  virtual Ref copy_as(void* tensor, DType dtype, Numbers strides) = 0;
  virtual Ref clone(void* value) = 0;
  // These three work along the first dimension.
  virtual int64_t length(void* tensor) = 0;
  virtual Ref select(void* tensor, int64_t position) = 0;
  virtual Ref stack(std::span<Ref> tensors) = 0;
  virtual bool is_tensor(void* object) = 0;
  virtual TensorFacts describe(void* tensor) = 0;

  [[nodiscard]] virtual bool is_on(const TensorFacts& tensor, DeviceId device) const = 0;
  // Describes a tensor that describe() cannot take.
  virtual OpaqueTensor describe_opaque(void* tensor) = 0;
  virtual int64_t storage_offset(void* tensor) = 0;
  // A lazy clone shares its memory until it is written. Unless an input is announced so,
  // describe() takes that copy.
  virtual void announce_input(void* tensor, bool is_written) = 0;
  virtual int64_t to_integer(void* number) = 0;
  virtual double to_real(void* number) = 0;

  virtual Ref share(void* object) = 0;
  virtual Ref none() = 0;
  virtual Ref boolean(bool value) = 0;
  virtual Ref integer(int64_t value) = 0;
  virtual Ref real(double value) = 0;
  virtual Ref text(const std::string& value) = 0;
  virtual Ref object(int place) = 0;
  virtual Ref list(std::span<Ref> items) = 0;
  // Returns the leaves of the result.
  virtual std::vector<Ref> call(int callee, std::span<const Ref> arguments,
                                const std::vector<std::string>& keywords) = 0;
  // Does the same for a plain matmul, which writes into `result`.
  virtual std::vector<Ref> call_into(void* result, std::span<const Ref> arguments,
                                     const std::vector<std::string>& keywords) = 0;

  // Makes a CUDA device current, and returns the one that was.
  virtual DeviceId exchange_device(DeviceId device) = 0;
  // Goes back to the caller's device, without creating a context on it.
  virtual void restore_device(DeviceId device) = 0;
  // Throws if the user has pressed Ctrl-C.
  virtual void check_for_interrupt() = 0;
  // Tells whether nothing but this one reference can reach the tensor's memory.
  virtual bool is_sole_owner(void* tensor) = 0;
  // Counts the bytes that the tensor keeps alive.
  virtual int64_t storage_bytes(void* tensor) = 0;

  // Does now what would slow a first capture of library calls.
  virtual void expect_capture(DeviceId device) = 0;
  // Makes a memory pool for the CUDA graphs that are captured on `stream`.
  virtual Ref new_pool(DeviceId device, void* stream) = 0;
  enum class Outcome : uint8_t { Done, Failed, NotNow };
  // Runs `work` on the pool's stream, with all allocations in the pool. Throws only what a signal's
  // handler raises, and for a fault of ours.
  virtual Outcome run_in_pool(void* pool, bool calls_libraries,
                              const std::function<void()>& work) = 0;
  // Gives a number that changes whenever library calls might launch something else. It is negative
  // if the calls must not be replayed.
  virtual int64_t library_settings() = 0;

  // A profiler names the launches that it sees, and a stopwatch has to see them all.
  enum class Watcher : uint8_t { None, Profiler, Stopwatch };
  virtual Watcher watcher() = 0;
  struct Watched {
    const std::string& label;
    const void* executable;
    int node;
    DeviceId device;
  };
  virtual void run_watched(const Watched& launch, const std::function<void()>& work) = 0;
  // Waits for the current stream. Returns the device's error, if it has one.
  virtual std::string synchronize(DeviceId device) = 0;
  // Gives an empty string if all elements are finite.
  virtual std::string describe_non_finite(void* tensor) = 0;
  virtual Ref copy_to_cpu(void* tensor) = 0;
  virtual void save(void* object, const std::string& path) = 0;
};

}  // namespace fw
