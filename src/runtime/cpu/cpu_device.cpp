// Loads CPU kernels, and divides their work into chunks.

#include <chrono>
#include <cmath>
#include <cstring>

#include "runtime/cpu/cpu_threads.h"
#include "runtime/cpu/pages.h"
#include "support/containers.h"
#include "support/shared_library.h"

namespace fw {
namespace {

// Waking a thread takes a few microseconds.
constexpr double kLeastNsPerThread = 8000;
// A launch ends with its last chunk, and starting one takes a fraction of a microsecond.
constexpr double kIdealChunkNs = 50000;
constexpr double kFewestChunksPerThread = 8;
constexpr double kMostChunksPerThread = 32;

// The system clears a page when it is first written, which leaves it in the cache. A non-temporal
// store would have to evict it first.
unsigned choose_streams(const std::vector<Streamed>& streamed, const Arguments& arguments,
                        std::vector<Bytes>& to_be_paged_in) {
  unsigned streams = 0;
  for (size_t i = 0; i < streamed.size(); ++i) {
    const Bytes result(static_cast<char*>(arguments.pointers[streamed[i].buffer]),
                       evaluate(streamed[i].bytes, {arguments.symbols}));
    if (is_fresh(result)) {
      for (const Bytes end : ends_in_small_pages(result)) to_be_paged_in.push_back(end);
    } else {
      streams |= 1U << i;
    }
  }
  return streams;
}

class CpuRunnable final : public Runnable {
 public:
  // `libraries` has one for each family.
  CpuRunnable(CompiledKernel given, std::span<const std::shared_ptr<SharedLibrary>> libraries)
      : Runnable(std::move(given)) {
    for (size_t id = 0; id < libraries.size(); ++id) {
      const CompiledKernel::Family& family = compiled.families[id];
      const auto typical_items = std::max<int64_t>(1, family.entries.launches[0].blocks->hint);
      Member member{
          {}, family.work_ns / static_cast<double>(typical_items), family.entries.streamed};
      for (const Launch& launch : family.entries.launches) {
        member.stages.emplace_back(nullptr, launch.blocks);
        libraries[id]->bind(member.stages.back().first, launch.entry);
      }
      members_.insert(members_.end(), family.members.size(), member);
      scratch_bytes_ = std::max(scratch_bytes_, family.entries.scratch_bytes);
    }
  }

  void run(std::span<const Arguments> members, DeviceId /*device*/,
           Launcher& launcher) const override {
    double work_ns = 0;
    for (size_t i = 0; i < members.size(); ++i)
      work_ns += members_[i].item_ns * static_cast<double>(items_of(i, 0, members[i]));
    const bool is_long = work_ns >= 2 * kLeastNsPerThread;
    const double available = is_long ? launcher.cpu_threads() : 1;
    for (int stage = 0; stage < compiled.launches; ++stage) {
      // The second launch only merges the splits of a reduction.
      const double useful = stage > 0 ? 1 : std::clamp(work_ns / kLeastNsPerThread, 1.0, available);
      const double chunk_ns = std::clamp(kIdealChunkNs, work_ns / useful / kMostChunksPerThread,
                                         work_ns / useful / kFewestChunksPerThread);
      const CpuWork work = work_of(stage, members, useful < 2 ? HUGE_VAL : chunk_ns);
      const char* failure = nullptr;
      const auto run_it = [&] { failure = run_on_threads(work, static_cast<size_t>(useful)); };
      is_long ? launcher.run_unlocked(run_it) : run_it();
      if (failure != nullptr) fail(failure);
    }
  }

 private:
  struct Member {
    std::vector<std::pair<CpuEntry, Expr>> stages;  // Each entry point, and its number of items.
    double item_ns;                                 // One item's time on one thread.
    std::vector<Streamed> streamed;
  };

  [[nodiscard]] int64_t items_of(size_t member, int stage, const Arguments& arguments) const {
    const auto& stages = members_[member].stages;
    return stage < count(stages) ? evaluate(stages[stage].second, {arguments.symbols}) : 0;
  }

  [[nodiscard]] CpuWork work_of(int stage, std::span<const Arguments> members,
                                double chunk_ns) const {
    CpuWork work{{}, {}, scratch_bytes_};
    for (size_t i = 0; i < members.size(); ++i) {
      const int64_t items = items_of(i, stage, members[i]);
      const double wanted = std::min(chunk_ns / members_[i].item_ns, static_cast<double>(items));
      const auto size = std::max<int64_t>(1, static_cast<int64_t>(wanted));
      const unsigned streams =
          items > 0 ? choose_streams(members_[i].streamed, members[i], work.to_be_paged_in) : 0;
      for (int64_t begin = 0; begin < items; begin += size) {
        work.chunks.push_back({members_[i].stages[stage].first, &members[i], begin,
                               std::min(begin + size, items), streams});
      }
    }
    return work;
  }

  std::vector<Member> members_;
  int64_t scratch_bytes_ = 0;
};

class CpuBench final : public Bench {
 public:
  explicit CpuBench(int threads) : threads_(threads) {}

  void* allocate(int64_t bytes, uint8_t fill) override {
    Line line{};
    line.bytes.fill(fill);
    return blocks_.emplace_back(bytes / sizeof(Line) + 1, line).data();
  }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  double nanoseconds(const std::function<void()>& launches) override {
    const auto start = std::chrono::steady_clock::now();
    launches();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
        .count();
  }
  void* stream(DeviceId /*device*/) override { return nullptr; }
  int cpu_threads() override { return threads_; }

 private:
  int threads_;
  std::vector<std::vector<Line>> blocks_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads) {}

  std::unique_ptr<Runnable> load(CompiledKernel compiled) override {
    std::vector<std::shared_ptr<SharedLibrary>> libraries;
    libraries.reserve(compiled.groups.size());
    for (const CompiledKernel::Group& group : compiled.groups) {
      libraries.push_back(libraries_.find(group.binary, [&] {
        return std::make_shared<SharedLibrary>(load_library(group.binary->image));
      }));
    }
    return std::make_unique<CpuRunnable>(std::move(compiled), libraries);
  }

  [[nodiscard]] std::unique_ptr<Bench> bench(DeviceId /*device*/) const override {
    return std::make_unique<CpuBench>(threads_);
  }

 private:
  int threads_;
  LoadedBinaries<SharedLibrary> libraries_;
};

}  // namespace

std::shared_ptr<Device> make_cpu_device(int threads) {
  return std::make_shared<CpuDevice>(threads);
}

}  // namespace fw
