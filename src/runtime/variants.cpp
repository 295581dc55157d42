#include "runtime/variants.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr int64_t kLargestBucket = int64_t{1} << 48;

// A key holds these three numbers for each symbol, and then the buffers that are not aligned.
struct Bucket {
  int64_t unit;
  Range range;
};
constexpr size_t kNumbersPerSymbol = 3;

// Two buckets for each doubling, so a row fills at least two thirds of the registers meant for it.
Bucket bucket_of(int64_t value) {
  if (value < 0 || value > kLargestBucket) return {1, {}};
  if (value <= 1) return {1, Range::exactly(value)};
  const int64_t unit = value % 64 == 0 ? 64 : value % 8 == 0 ? 8 : 1;
  const int64_t top = power_of_two_above(value);
  if (top <= 8) return {unit, {2, 8}};
  const int64_t middle = top / 4 * 3;
  return {unit, value > middle ? Range{middle + 1, top} : Range{top / 2 + 1, middle}};
}

}  // namespace

KernelVariants::Key KernelVariants::key_of(std::span<void* const> pointers,
                                           std::span<const int64_t> symbols) const {
  Key key;
  for (const int64_t value : symbols) {
    const Bucket bucket = bucket_of(value);
    key.insert(key.end(), {bucket.unit, bucket.range.low, bucket.range.high});
  }
  for (int id = 0; device_.target().is_gpu && id < count(pointers) - 1; ++id) {
    if (reinterpret_cast<uintptr_t>(pointers[id]) % 16 != 0 && !kernel_.is_by_value(id))
      key.push_back(id);
  }
  return key;
}

KernelVariants::Variant KernelVariants::build(const Key& key) const {
  Variant variant;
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
  if (special.loop.ops.empty()) return variant;

  const auto plan = plan_kernel(special.loop, special.buffers, device_.target());
  if (!plan) bug("no tiling covers ", kernel_.name);
  variant.runnable = device_.build(special, *plan);
  variant.tiling = describe(plan->tiling, device_.target());
  variant.estimate = plan->estimate;
  return variant;
}

void KernelVariants::prepare(std::span<const int64_t> symbols) {
  prepared_key_ = key_of({}, symbols);
  prepared_ = &variants_.emplace(prepared_key_, build(prepared_key_)).first->second;
}

const KernelVariants::Variant& KernelVariants::find(const LaunchArguments& arguments) {
  const Key key = key_of(arguments.pointers, arguments.symbols);
  if (key == prepared_key_) return *prepared_;
  const Variant* variant = nullptr;
  arguments.host.run_unlocked([&] {
    const std::lock_guard lock(mutex_);
    auto found = variants_.find(key);
    if (found == variants_.end()) found = variants_.emplace(key, build(key)).first;
    variant = &found->second;
  });
  return *variant;
}

void KernelVariants::launch(const LaunchArguments& arguments) {
  const Variant& variant = find(arguments);
  if (!variant.runnable) return;
  for (size_t id = 0; id < arguments.symbols.size(); ++id)
    arguments.symbols[id] /= variant.symbol_units[id];
  Ref workspace = no_ref();
  if (const int64_t bytes = evaluate(variant.runnable->code.workspace_bytes, {arguments.symbols});
      bytes > 0) {
    workspace = arguments.host.allocate(DType::U8, arguments.device, std::array{bytes},
                                        std::array{int64_t{1}});
    arguments.pointers.back() = arguments.host.describe(workspace.get()).data;
  }
  variant.runnable->run(arguments);
}

}  // namespace fw
