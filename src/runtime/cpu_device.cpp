// Compiles CPU kernels, and runs them on PyTorch's OpenMP threads.

#include <atomic>

#include "codegen/cpu/generate.h"
#include "runtime/binary_cache.h"
#include "runtime/device.h"
#include "runtime/system_compiler.h"

namespace fw {
namespace {

// Waking a thread takes a few microseconds.
constexpr double kLeastNsPerThread = 8000;
constexpr int64_t kChunksPerThread = 8;

using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

// A second pool would compete with PyTorch's, whose threads spin between operators.
ParallelRegion find_openmp() {
  for (const char* file : {"libtorch_cpu.so", "libgomp.so.1", "libomp.so", "libiomp5.so"}) {
    const auto library = SharedLibrary::if_loaded(file);
    if (const auto region = library ? library->find<ParallelRegion>("GOMP_parallel") : nullptr)
      return region;
  }
  return nullptr;
}

struct Job {
  CpuEntry entry;
  const LaunchArguments& arguments;
  int64_t items;
  int64_t chunk;
  std::atomic<int64_t> next = 0;
  std::atomic<const char*> failure = nullptr;

  static void work(void* data) {
    Job& job = *static_cast<Job*>(data);
    const char* failure = nullptr;
    for (int64_t begin = 0; (begin = job.next.fetch_add(job.chunk)) < job.items;) {
      job.entry(job.arguments.pointers.data(), job.arguments.symbols.data(), begin,
                std::min(begin + job.chunk, job.items), &failure);
    }
    if (failure != nullptr) job.failure = failure;
  }
};

class CpuKernel final : public Runnable {
 public:
  CpuKernel(Generated generated, const SharedLibrary& library, double work_ns) : work_ns_(work_ns) {
    code = std::move(generated);
    for (const Launch& launch : code.launches) library.bind(entries_.emplace_back(), launch.entry);
  }

  void run(const LaunchArguments& arguments) const override {
    static const ParallelRegion in_parallel = find_openmp();
    const bool is_long = work_ns_ >= 2 * kLeastNsPerThread;
    const double available = is_long && in_parallel != nullptr ? arguments.host.cpu_threads() : 1;
    for (size_t i = 0; i < entries_.size(); ++i) {
      const int64_t items = evaluate(code.launches[i].blocks, {arguments.symbols});
      // The second launch only merges the parts of a split reduction.
      const double useful =
          i > 0 ? 1 : std::min(work_ns_ / kLeastNsPerThread, static_cast<double>(items));
      const auto threads = static_cast<unsigned>(std::clamp(useful, 1.0, available));
      const int64_t chunk = threads == 1 ? items : items / (kChunksPerThread * threads);
      Job job{entries_[i], arguments, items, std::max<int64_t>(chunk, 1)};
      const auto work = [&] {
        threads > 1 ? in_parallel(Job::work, &job, threads, 0) : Job::work(&job);
      };
      is_long ? arguments.host.run_unlocked(work) : work();
      if (job.failure != nullptr) fail(job.failure.load());
    }
  }

 private:
  std::vector<CpuEntry> entries_;
  double work_ns_;  // On one thread.
};

class CpuDevice final : public Device {
 public:
  using Device::Device;

  [[nodiscard]] int batch_size() const override { return kKernelsPerCompilerRun; }

  Runnables build(std::span<const Blueprint> batch) override {
    std::vector<Generated> codes;
    for (const auto& [kernel, plan] : batch) codes.push_back(generate_cpu(kernel, plan, target()));
    const auto libraries = libraries_.find(codes, [&](const Generated& code) {
      return std::make_shared<SharedLibrary>(compile_and_load(cpu_source(code), flags()));
    });
    Runnables built;
    for (size_t i = 0; i < batch.size(); ++i) {
      const double work_ns = (batch[i].plan.estimate.ns - target().launch_ns) * target().units;
      built.push_back(std::make_unique<CpuKernel>(std::move(codes[i]), *libraries[i], work_ns));
    }
    return built;
  }

 private:
  [[nodiscard]] std::vector<std::string> flags() const {
    std::vector<std::string> chosen = {"-O2",
                                       "-ffp-contract=off",
                                       "-fno-math-errno",
                                       "-fwrapv",
                                       "-fno-strict-aliasing",
                                       "-fno-exceptions",
                                       "-fvisibility=hidden"};
#ifdef __x86_64__
    // The C library's functions are found in the process, which spares the linker's time.
    chosen.insert(chosen.end(), {"-nostdlib", "-fno-stack-protector"});
    if (target().vector_bytes >= 32) chosen.emplace_back("-march=native");
    if (target().vector_bytes == 32) chosen.emplace_back("-mno-avx512f");
    if (target().vector_bytes == 64) chosen.emplace_back("-mprefer-vector-width=512");
#endif
    return chosen;
  }

  BinaryCache<SharedLibrary> libraries_;
};

}  // namespace

std::shared_ptr<Device> make_cpu_device(const Target& target) {
  return std::make_shared<CpuDevice>(target);
}

}  // namespace fw
