#include "support/shared_library.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "support/files.h"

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

SharedLibrary load_library(const std::string& bytes) {
  const TemporaryFolder folder;
  // A folder's name can come again, and the loader would then return what it loaded before.
  static std::atomic<int64_t> libraries = 0;
  const std::string file = folder / cat("kernel", libraries++, ".so");
  write_file(file, bytes);
  std::string reason;
  if (auto library = SharedLibrary::open(file, reason)) return *library;
  fail("cannot load a compiled kernel: ", reason,
       ". If the folder forbids running programs, set TMPDIR to another.");
}

}  // namespace fw
