#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "codegen/generated.h"
#include "support/shared_library.h"
#include "tiling/target.h"

namespace fw {

inline constexpr unsigned kNonBlocking = 1;  // Of a stream.
// In the other modes, what any thread allocates or queries during a capture would fail.
inline constexpr int kRelaxedCapture = 2;

// The few calls we make into libcuda, which is loaded at the first use.
class CudaDriver {
 public:
  static const CudaDriver& get();

  [[nodiscard]] int version() const { return version_; }
  [[nodiscard]] Target describe(DeviceId device) const;
  // A thread that has only allocated from PyTorch's cache may have no context yet. One of the
  // user's own stays. It returns a number that no other context will have.
  uint64_t make_current(DeviceId device) const;  // NOLINT(*-use-nodiscard)
  // False if the stream or the thread is in a context of the user's, such as a green one.
  [[nodiscard]] bool is_primary(DeviceId device, void* stream) const;
  // These work in the current context.
  [[nodiscard]] void* load(const std::string& cubin) const;
  [[nodiscard]] void* function(void* module, const Launch& entry) const;
  [[nodiscard]] bool fits(void* function, const Launch& entry, void* stream) const;
  void launch(void* function, const Launch& entry, std::array<int64_t, 3> blocks, void* stream,
              void** parameters, bool uses_pdl) const;
  void launch_graph(void* graph, void* stream) const;
  [[nodiscard]] bool is_capturing(void* stream) const;

  // For calls that are too rare to bind ahead. The arguments must have the parameters' own types.
  template <class... Parameter>
  int try_call(const char* name, Parameter... arguments) const {
    constexpr int kNotSupported = 801;
    const auto function = library_.find<int (*)(Parameter...)>(name);
    return function != nullptr ? function(arguments...) : kNotSupported;
  }
  template <class... Parameter>
  void call(const char* name, Parameter... arguments) const {
    check(try_call(name, arguments...), cat("calling ", name).c_str());
  }

 private:
  CudaDriver();
  void check(int status, const char* action) const;
  [[nodiscard]] void* current_context() const;
  [[nodiscard]] void* primary_context(DeviceId device) const;

  SharedLibrary library_;
  int (*error_text_)(int, const char**) = nullptr;
  int (*attribute_)(int*, int, int) = nullptr;
  int (*current_context_)(void**) = nullptr;
  int (*primary_context_)(void**, int) = nullptr;
  int (*set_context_)(void*) = nullptr;
  int (*context_device_)(int*) = nullptr;
  int (*context_id_)(void*, uint64_t*) = nullptr;
  int (*stream_context_)(void*, void**) = nullptr;
  int (*largest_cluster_)(int*, void*, const void* configuration) = nullptr;
  int (*load_module_)(void**, const void*) = nullptr;
  int (*find_function_)(void**, void*, const char*) = nullptr;
  int (*launch_)(const void* configuration, void*, void**, void**) = nullptr;
  int (*launch_graph_)(void*, void*) = nullptr;
  int (*capture_status_)(void*, int*) = nullptr;
  int version_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<void*> contexts_;  // By device.
};

}  // namespace fw
