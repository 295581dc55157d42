#include "runtime/building.h"

#include <set>
#include <thread>

#include "ir/verifier.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/parallel.h"

namespace fw {
namespace {

using RunKernel = Executable::RunKernel;

constexpr int kMostThreads = 8;
constexpr int kFewestInABatch = 4;

template <class ValueOf>
KernelVariants::Key key_for(const Executable& executable, const RunKernel& run, ValueOf value_of) {
  std::vector<int64_t> values(run.symbols.size());
  std::ranges::transform(run.symbols, values.begin(), value_of);
  return executable.kernels[run.kernel]->key_of({}, values);
}

class Builder {
 public:
  explicit Builder(const Executable& executable) : executable_(executable) {}

  void want(const RunKernel& run, KernelVariants::Key key) {
    KernelVariants& kernel = *executable_.kernels[run.kernel];
    if (kernel.find(key) != nullptr || !seen_.emplace(run.kernel, key).second) return;
    // Variants of one kernel have one name, so they cannot share a batch.
    const int round = rounds_[run.kernel]++;
    const bool is_gpu = executable_.program.nodes[run.node].loop()->device != kCpu;
    wanted_[{is_gpu, round}].push_back({&kernel, std::move(key)});
    nodes_.emplace(&kernel, run.node);
  }

  void build() const {
    const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostThreads);
    std::vector<std::span<const KernelVariants::Request>> batches;
    for (const auto& [group, requests] : wanted_) {
      const int share = std::max<int>(kFewestInABatch, ceil_quotient(count(requests), threads));
      const int size = std::min(share, requests[0].kernel->device().batch_size());
      for (int first = 0; first < count(requests); first += size) {
        batches.push_back(
            std::span(requests).subspan(first, std::min(size, count(requests) - first)));
      }
    }
    run_in_parallel(count(batches), threads, [&](int batch) { build(batches[batch]); });
  }

 private:
  void build(std::span<const KernelVariants::Request> batch) const {
    try {
      KernelVariants::build(batch);
    } catch (const InternalError& error) {
      // Alone, the kernel that is at fault names itself.
      for (size_t i = 0; batch.size() > 1 && i < batch.size(); ++i) build(batch.subspan(i, 1));
      const Node& node = executable_.program.nodes[nodes_.at(batch[0].kernel)];
      bug(error.what(), "\nThe kernel comes from ", describe_origins(executable_.program, node));
    }
  }

  const Executable& executable_;
  std::set<std::pair<int, KernelVariants::Key>> seen_;
  std::map<int, int> rounds_;
  std::map<std::pair<bool, int>, std::vector<KernelVariants::Request>> wanted_;
  std::map<const KernelVariants*, int> nodes_;
};

}  // namespace

KernelVariants::Key traced_key(const Executable& executable, const RunKernel& run) {
  return key_for(executable, run, [](Expr symbol) { return symbol->hint; });
}

void build_for_traced_sizes(const Executable& executable) {
  Builder builder(executable);
  for (const auto& instruction : executable.instructions) {
    if (const auto* run = std::get_if<RunKernel>(&instruction))
      builder.want(*run, traced_key(executable, *run));
  }
  builder.build();
}

void build_for_launch(const Executable& executable, const RunKernel& run, KernelVariants::Key key,
                      std::span<const int64_t> symbols) {
  Builder builder(executable);
  builder.want(run, std::move(key));
  const auto value_of = [&](Expr symbol) { return symbols[symbol->number]; };
  for (const auto& instruction : executable.instructions) {
    const auto* other = std::get_if<RunKernel>(&instruction);
    if (other == nullptr || !other->is_sized_by_inputs || other->node <= run.node) continue;
    builder.want(*other, key_for(executable, *other, value_of));
  }
  builder.build();
}

}  // namespace fw
