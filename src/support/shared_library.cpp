#include "support/shared_library.h"

#include <dlfcn.h>

#include <filesystem>

namespace fw {

std::optional<SharedLibrary> SharedLibrary::open(const std::string& file, std::string& reason) {
  if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL))
    return SharedLibrary(handle, file);
  reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread.
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::if_loaded(const std::string& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? std::optional(SharedLibrary(handle, file)) : std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::global_scope() {
  return SharedLibrary(dlopen(nullptr, RTLD_LAZY), "the program");
}

std::string SharedLibrary::own_folder() {
  Dl_info facts{};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &facts) == 0)
    fail("cannot find Fusewire's folder");
  return std::filesystem::path(facts.dli_fname).parent_path();
}

void* SharedLibrary::address_of(const std::string& name) const {
  return dlsym(handle_, name.c_str());
}

}  // namespace fw
