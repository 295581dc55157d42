#pragma once

#include <optional>
#include <string>

#include "support/error.h"

namespace fw {

// A library stays loaded for the life of the process.
class SharedLibrary {
 public:
  // On failure, `reason` gets the loader's message.
  static std::optional<SharedLibrary> open(const std::string& file, std::string& reason);
  static std::optional<SharedLibrary> if_loaded(const std::string& file);
  // Gives the scope of the program, and of what is preloaded or loaded globally.
  static std::optional<SharedLibrary> global_scope();
  // Gives the folder of the shared object that holds this code.
  static std::string own_folder();

  template <class Function>
  [[nodiscard]] Function find(const std::string& name) const {
    return reinterpret_cast<Function>(address_of(name));
  }

  template <class Function>
  void bind(Function& function, const std::string& name) const {
    function = find<Function>(name);
    if (function == nullptr)
      fail(file_, " lacks ", name, ": it is too old, or not what its name says");
  }

 private:
  SharedLibrary(void* handle, std::string file) : handle_(handle), file_(std::move(file)) {}
  [[nodiscard]] void* address_of(const std::string& name) const;

  void* handle_;
  std::string file_;
};

// Loads a library from its bytes.
SharedLibrary load_library(const std::string& bytes);

}  // namespace fw
