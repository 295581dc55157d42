#include "runtime/variants.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int64_t kWidestVector = 16;
constexpr int64_t kLargestBucket = int64_t{1} << 48;

// A key holds these three numbers for each symbol, and then the buffers that are not aligned.
struct Bucket {
  int64_t unit;
  Range range;
};
constexpr size_t kNumbersPerSymbol = 3;

// Two buckets for each doubling, so a row fills at least two thirds of the registers meant for it.
Bucket bucket_of(int64_t value, bool decides_alignment) {
  if (value < 0 || value > kLargestBucket) return {1, {}};
  if (value <= 1) return {1, Range::exactly(value)};
  const int64_t unit = !decides_alignment ? 1 : value % 64 == 0 ? 64 : value % 8 == 0 ? 8 : 1;
  const int64_t top = power_of_two_above(value);
  if (top <= 8) return {unit, {2, 8}};
  const int64_t middle = top / 4 * 3;
  return {unit, value > middle ? Range{middle + 1, top} : Range{top / 2 + 1, middle}};
}

// The symbols whose divisors decide how wide the large accesses can be.
std::vector<bool> deciding_alignment(const Kernel& kernel) {
  const Loop& loop = kernel.loop;
  std::vector<Expr> symbols;
  const auto consider = [&](Expr size) {
    if (!is_multiple(size, kWidestVector)) collect_symbols(size, symbols);
  };
  int64_t largest = 0;
  for (const Op& op : loop.ops) largest = std::max(largest, loop.points(op.index->axes)->hint);
  for (const Op& op : loop.ops) {
    if (loop.points(op.index->axes)->hint < largest / kWidestVector) continue;
    const Expr index = without_assumptions(op.index);
    for (const Term& term : index.terms()) consider(term.monomial * term.coefficient);
    for (const int axis : axes_in(index->axes)) {
      if (!is_multiple(stride_along(index, axis).value_or(1), kWidestVector))
        consider(loop.extents[axis]);
    }
  }
  std::vector<bool> decides(kernel.symbols);
  for (const Expr symbol : symbols) decides[symbol->number] = true;
  return decides;
}

}  // namespace

KernelVariants::KernelVariants(Kernel kernel, Device& device)
    : kernel_(std::move(kernel)),
      device_(device),
      decides_alignment_(deciding_alignment(kernel_)) {}

KernelVariants::Key KernelVariants::key_of(std::span<void* const> pointers,
                                           std::span<const int64_t> symbols) const {
  Key key;
  for (size_t id = 0; id < symbols.size(); ++id) {
    const Bucket bucket = bucket_of(symbols[id], decides_alignment_[id]);
    key.insert(key.end(), {bucket.unit, bucket.range.low, bucket.range.high});
  }
  for (int id = 0; device_.target().is_gpu && id < count(pointers) - 1; ++id) {
    if (reinterpret_cast<uintptr_t>(pointers[id]) % 16 != 0 && !kernel_.is_by_value(id))
      key.push_back(id);
  }
  return key;
}

std::optional<Blueprint> KernelVariants::plan(const Key& key, Variant& variant) const {
  const size_t first_buffer = kNumbersPerSymbol * kernel_.symbols;
  for (size_t at = 0; at < first_buffer; at += kNumbersPerSymbol)
    variant.symbol_units.push_back(key[at]);
  const Replace narrow = [&](Expr symbol) -> std::optional<Expr> {
    const auto bucket = std::span(key).subspan(kNumbersPerSymbol * symbol->number);
    const Range range{ceil_quotient(bucket[1], bucket[0]), bucket[2] / bucket[0]};
    if (range.low == range.high) return range.low * bucket[0];
    const int64_t hint = range.is_bounded() ? range.high : symbol->hint;
    return Expr::symbol(static_cast<int>(symbol->number), range, hint) * bucket[0];
  };
  Kernel special = kernel_;
  if (kernel_.symbols > 0) special.loop = canonical(with_sizes(kernel_.loop, narrow));
  for (Buffer& buffer : special.buffers)
    buffer.layout.sizes[0] = substitute(buffer.layout.sizes[0], narrow);
  for (size_t at = first_buffer; at < key.size(); ++at) special.buffers[key[at]].aligned = false;
  if (special.loop.ops.empty()) return std::nullopt;

  auto plan = plan_kernel(special.loop, special.buffers, device_.target());
  if (!plan) bug("no tiling covers ", kernel_.name);
  variant.tiling = describe(plan->tiling, device_.target());
  variant.estimate = plan->estimate;
  return Blueprint{std::move(special), std::move(*plan)};
}

void KernelVariants::build(std::span<const Request> batch) {
  std::vector<Variant> variants(batch.size());
  std::vector<Blueprint> blueprints;
  std::vector<Variant*> with_work;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (auto blueprint = batch[i].kernel->plan(batch[i].key, variants[i])) {
      blueprints.push_back(std::move(*blueprint));
      with_work.push_back(&variants[i]);
    }
  }
  Runnables built = batch[0].kernel->device_.build(blueprints);
  for (size_t i = 0; i < built.size(); ++i) with_work[i]->runnable = std::move(built[i]);
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::lock_guard lock(batch[i].kernel->mutex_);
    batch[i].kernel->variants_.emplace(batch[i].key, std::move(variants[i]));
  }
}

const KernelVariants::Variant* KernelVariants::find(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = variants_.find(key);
  return found == variants_.end() ? nullptr : &found->second;
}

void KernelVariants::Variant::launch(const LaunchArguments& arguments) const {
  if (!runnable) return;
  for (size_t id = 0; id < arguments.symbols.size(); ++id)
    arguments.symbols[id] /= symbol_units[id];
  Ref workspace = no_ref();
  if (const int64_t bytes = evaluate(runnable->code.workspace_bytes, {arguments.symbols});
      bytes > 0) {
    workspace = arguments.host.allocate(DType::U8, arguments.device, std::array{bytes},
                                        std::array{int64_t{1}});
    arguments.pointers.back() = arguments.host.describe(workspace.get()).data;
  }
  runnable->run(arguments);
}

}  // namespace fw
