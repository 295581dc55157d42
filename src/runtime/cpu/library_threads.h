#pragma once

#include "ir/program.h"
#include "runtime/host.h"

namespace fw {

// Tells whether this is a CPU library call that takes less time than waking a thread would.
bool is_too_small_for_threads(const Call& call, const std::vector<Buffer>& buffers);

// While it lives, MKL stays on the calling thread. Other threads and other libraries are unchanged.
class LibraryOnOneThread {
 public:
  explicit LibraryOnOneThread(Launcher& launcher);
  LibraryOnOneThread(const LibraryOnOneThread&) = delete;
  LibraryOnOneThread& operator=(const LibraryOnOneThread&) = delete;
  ~LibraryOnOneThread();

 private:
  std::optional<int> previous_;
};

}  // namespace fw
