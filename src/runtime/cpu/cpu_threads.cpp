#include "runtime/cpu/cpu_threads.h"

#include <atomic>

#include "support/shared_library.h"

namespace fw {
namespace {

struct OpenMp {
  void (*in_parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
};

// A second pool would compete with PyTorch's, whose threads spin between operators. Its calls bind
// to a preloaded runtime before they bind to its own, so ours do too.
OpenMp find_openmp() {
  for (const auto& library :
       {SharedLibrary::global_scope(), SharedLibrary::if_loaded("libtorch_cpu.so")}) {
    if (!library) continue;
    const OpenMp found{library->find<decltype(OpenMp::in_parallel)>("GOMP_parallel"),
                       library->find<decltype(OpenMp::thread_number)>("omp_get_thread_num")};
    if (found.in_parallel != nullptr && found.thread_number != nullptr) return found;
  }
  return {};
}

const OpenMp& openmp() {
  static const OpenMp found = find_openmp();
  return found;
}

// All kernels on a thread share this memory, so it stays in the cache. Gives null if out of memory.
void* scratch_of_thread(int64_t bytes) noexcept {
  thread_local std::vector<Line> lines;
  try {
    lines.resize(std::max(lines.size(), bytes / sizeof(Line) + 1));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return lines.data();
}

// Each thread starts on a share of its own, as in PyTorch's operators, and then helps with the
// others. So it finds in its cache what it wrote in the kernel before, and two threads seldom wait
// for one fresh page.
class Job {
 public:
  Job(const CpuWork& work, size_t threads) : work_(work), shares_(threads) {
    for (size_t i = 0; i < threads; ++i) {
      shares_[i].next.store(work.chunks.size() * i / threads, std::memory_order_relaxed);
      shares_[i].end = work.chunks.size() * (i + 1) / threads;
    }
  }

  void run(size_t thread) {
    if (thread >= shares_.size()) return;
    for (size_t i = thread; i < work_.to_be_paged_in.size(); i += shares_.size())
      ask_for_pages(work_.to_be_paged_in[i]);
    void* scratch = scratch_of_thread(work_.scratch_bytes);
    const char* failure = scratch == nullptr ? "a CPU kernel ran out of memory" : nullptr;
    for (size_t i = 0; scratch != nullptr && i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      // Reading first leaves the line of a finished share in every cache.
      for (size_t at = 0; share.next < share.end && (at = share.next++) < share.end;) {
        const auto& [entry, member, begin, end, streams] = work_.chunks[at];
        entry(member->pointers.data(), member->symbols.data(), begin, end, scratch, streams,
              &failure);
      }
    }
    if (failure != nullptr) failure_ = failure;
  }

  [[nodiscard]] const char* failure() const { return failure_; }

 private:
  struct alignas(Line) Share {
    std::atomic<size_t> next;
    size_t end = 0;
  };

  const CpuWork& work_;
  std::vector<Share> shares_;
  std::atomic<const char*> failure_ = nullptr;
};

}  // namespace

const char* run_on_threads(const CpuWork& work, size_t threads) {
  threads = std::min(threads, work.chunks.size());
  const bool is_shared = threads > 1 && openmp().in_parallel != nullptr;
  Job job(work, is_shared ? threads : 1);
  const auto join_in = [](void* data) { static_cast<Job*>(data)->run(openmp().thread_number()); };
  // This asks for the whole team: libgomp ends the threads that a smaller one leaves out.
  is_shared ? openmp().in_parallel(join_in, &job, 0, 0) : job.run(0);
  return job.failure();
}

}  // namespace fw
