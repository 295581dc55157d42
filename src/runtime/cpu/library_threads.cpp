#include "runtime/cpu/library_threads.h"

#include "support/shared_library.h"

namespace fw {
namespace {

// This counts all operands and results. Matmuls break even near 100 kB.
constexpr int64_t kMostBytesForOneThread = 80 << 10;

// MKL's function returns the previous number. It is null if PyTorch was built without MKL.
using SetThreads = int (*)(int);
SetThreads set_threads() {
  static const SetThreads found = [] {
    const auto library = SharedLibrary::if_loaded("libtorch_cpu.so");
    return library ? library->find<SetThreads>("MKL_Set_Num_Threads_Local") : nullptr;
  }();
  return found;
}

}  // namespace

bool is_too_small_for_threads(const Call& call, const std::vector<Buffer>& buffers) {
  bool is_on_cpu = true;
  Expr bytes = 0;
  const auto add = [&](const Argument& leaf) {
    if (!leaf.is(Argument::Kind::Tensor)) return;
    const Buffer& buffer = buffers[leaf.view.buffer];
    is_on_cpu &= buffer.device == kCpu && is_native(buffer.dtype);
    if (is_on_cpu) bytes += leaf.view.numel() * size_of(buffer.dtype);
  };
  for_each_leaf(call.arguments, add);
  for_each_leaf(call.results, add);
  return call.is<LibraryCall>() && is_on_cpu && bytes->range.high <= kMostBytesForOneThread;
}

LibraryOnOneThread::LibraryOnOneThread(Launcher& launcher) {
  // Asking also makes PyTorch set up this thread, which would otherwise adopt our number.
  if (set_threads() != nullptr && launcher.cpu_threads() > 1) previous_ = set_threads()(1);
}

LibraryOnOneThread::~LibraryOnOneThread() {
  if (previous_) set_threads()(*previous_);
}

}  // namespace fw
