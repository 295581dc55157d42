#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "tiling/target.h"

namespace fw {

// The few calls we make into libcuda, which is loaded at the first use.
class CudaDriver {
 public:
  static const CudaDriver& get();

  [[nodiscard]] Target describe(DeviceId device) const;
  // A thread that has only allocated from PyTorch's cache may have no context yet.
  void make_current(DeviceId device) const;
  // These three work in the current context.
  [[nodiscard]] void* load(const std::string& cubin) const;
  [[nodiscard]] void* function(void* module, const std::string& name) const;
  void launch(void* function, unsigned blocks, unsigned threads, void* stream,
              void** parameters) const;

 private:
  CudaDriver();
  void check(int status, const char* action) const;

  int (*error_text_)(int, const char**) = nullptr;
  int (*attribute_)(int*, int, int) = nullptr;
  int (*current_context_)(void**) = nullptr;
  int (*primary_context_)(void**, int) = nullptr;
  int (*set_context_)(void*) = nullptr;
  int (*load_module_)(void**, const void*) = nullptr;
  int (*find_function_)(void**, void*, const char*) = nullptr;
  int (*launch_)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                 void**, void**) = nullptr;
  mutable std::mutex mutex_;
  mutable std::vector<void*> contexts_;  // By device.
};

}  // namespace fw
