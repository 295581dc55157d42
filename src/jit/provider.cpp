#include "jit/provider.h"

#include <set>
#include <thread>

#include "ir/verifier.h"
#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/error.h"
#include "support/float_environment.h"
#include "support/parallel.h"

namespace fw {
namespace {

using RunKernel = Executable::RunKernel;

constexpr int kMostThreads = 16;
constexpr int kFewestInABatch = 4;

template <class ValueOf>
LaunchVariants::Key key_for(const Executable& executable, const RunKernel& run, ValueOf value_of) {
  std::vector<std::vector<int64_t>> values;
  std::vector<Arguments> members;
  for (const Executable::Member& member : run.members) {
    values.emplace_back(member.symbols.size());
    std::ranges::transform(member.symbols, values.back().begin(), value_of);
    members.push_back({{}, values.back()});
  }
  LaunchVariants::Key key;
  executable.kernels[run.kernel]->write_key(members, key);
  return key;
}

class Builder {
 public:
  explicit Builder(const Executable& executable) : executable_(executable) {}

  void want(const RunKernel& run, LaunchVariants::Key key) {
    LaunchVariants& kernel = *executable_.kernels[run.kernel];
    if (kernel.find(key) != nullptr || !seen_.emplace(run.kernel, key).second) return;

    wanted_[&kernel.device()].push_back({&kernel, std::move(key)});
    nodes_.emplace(&kernel, run.node);
  }

  void build() const {
    const DefaultFloatEnvironment environment;
    const int threads = std::clamp<int>(std::thread::hardware_concurrency(), 1, kMostThreads);
    std::vector<std::span<const LaunchVariants::Request>> batches;
    for (const auto& [device, requests] : wanted_) {
      const int share = std::max<int>(kFewestInABatch, ceil_quotient(count(requests), threads));
      const int size = std::min(share, device->batch_size());
      for (int first = 0; first < count(requests); first += size) {
        batches.push_back(
            std::span(requests).subspan(first, std::min(size, count(requests) - first)));
      }
    }
    std::atomic<size_t> done = 0;
    run_in_parallel(count(batches), threads, [&](int batch) {
      set_activity(cat("building kernels, ", done.load(), " of ", seen_.size(), " done"));
      build(batches[batch]);
      done += batches[batch].size();
    });
  }

 private:
  void build(std::span<const LaunchVariants::Request> batch) const {
    try {
      LaunchVariants::build(batch);
    } catch (const InternalError& error) {
      // Alone, the kernel that is at fault names itself.
      for (size_t i = 0; batch.size() > 1 && i < batch.size(); ++i) build(batch.subspan(i, 1));
      const Node& node = executable_.program.nodes[nodes_.at(batch[0].launch)];
      bug(error.what(), "\nThe kernel comes from ", describe_origins(executable_.program, node));
    }
  }

  const Executable& executable_;
  std::set<std::pair<int, LaunchVariants::Key>> seen_;

  std::map<const Device*, std::vector<LaunchVariants::Request>> wanted_;
  std::map<const LaunchVariants*, int> nodes_;
};

}  // namespace

LaunchVariants::Key traced_key(const Executable& executable, const RunKernel& run) {
  return key_for(executable, run, [](Expr size) { return size->hint; });
}

void build_for_traced_sizes(const Executable& executable) {
  Builder builder(executable);
  for (const auto& instruction : executable.instructions) {
    if (const auto* run = std::get_if<RunKernel>(&instruction))
      builder.want(*run, traced_key(executable, *run));
    if (const auto* run = std::get_if<Executable::RunUserKernel>(&instruction)) {
      const Program& program = executable.program;
      run->launch->build(
          traced_values(program.nodes[run->node].call()->arguments, program.buffers));
    }
  }
  builder.build();
}

void build_for_launch(const Executable& executable, const RunKernel& run, LaunchVariants::Key key,
                      std::span<const int64_t> symbols, const SizeHistory::Visit& visit) {
  Builder builder(executable);
  builder.want(run, std::move(key));
  const auto value_of = [&](Expr size) { return evaluate(size, {symbols}); };
  for (const auto& instruction : executable.instructions) {
    const auto* other = std::get_if<RunKernel>(&instruction);
    if (other == nullptr || !other->is_sized_by_inputs || other->node <= run.node) continue;
    const auto exact = key_for(executable, *other, value_of);
    builder.want(*other, executable.kernels[other->kernel]->key_to_serve(exact, visit));
  }
  builder.build();
}

}  // namespace fw
