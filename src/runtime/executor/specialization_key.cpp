#include "runtime/executor/specialization_key.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/arithmetic.h"
#include "support/containers.h"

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
// Sizes of 0 and 1 change a loop's structure, so no general key covers them with others.
constexpr int64_t kLeastOrdinarySize = 2;
constexpr std::array<int64_t, kNumbersPerSymbol> kBlankBucket = {8, kLeastOrdinarySize, 0};

constexpr std::array<int64_t, kNumbersPerSymbol> kAnySize = {1, 1, 0};

// Each doubling has two buckets, so a row fills at least two thirds of the registers meant for it.
Bucket bucket_of(int64_t value, bool decides_alignment) {
  if (value < 0 || value > kLargestBucket) return {1, {}};
  if (value <= 1) return {1, Range::exactly(value)};
  const int64_t unit = !decides_alignment ? 1 : value % 64 == 0 ? 64 : value % 8 == 0 ? 8 : 1;
  const int64_t top = power_of_two_above(value);
  if (top <= 8) return {unit, {2, 8}};
  const int64_t middle = top / 4 * 3;
  return {unit, value > middle ? Range{middle + 1, top} : Range{top / 2 + 1, middle}};
}

// Finds the symbols whose divisors decide the vector width of the large accesses.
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

// The tensors of a list should share code, so there are few buckets. A reduction along the first
// axis is the one thing whose tiling depends much on its length.
Bucket bucket_of_length(int64_t value, const Loop& loop) {
  constexpr int64_t kShortest = 4096;
  constexpr int64_t kMostPointsIn32Bits = int64_t{1} << 29;
  if (value == 0) return {1, Range::exactly(0)};
  const bool is_reduced = std::ranges::any_of(
      loop.ops, [](const Op& op) { return op.combines_axes() && has_axis(op.axes, 0); });
  const int64_t others = std::max<int64_t>(1, loop.points(loop.all_axes() - 1)->hint);
  int64_t top = is_reduced ? kShortest : std::max(kShortest, kMostPointsIn32Bits / others);
  while (top < value) top *= 16;
  return {1, {1, top}};
}

}  // namespace

Specializer::Specializer(Kernel kernel)
    : kernel_(std::move(kernel)), decides_alignment_(deciding_alignment(kernel_)) {
  for (const Op& op : kernel_.loop.ops) {
    if (kernel_.loop.device != kCpu && op.is_access() && op.index->axes != 0)
      push_unique(widely_accessed_, op.buffer);
  }
}

void Specializer::append_key(std::span<void* const> pointers, std::span<const int64_t> symbols,
                             std::vector<int64_t>& key) const {
  for (int id = 0; id < count(symbols); ++id) {
    const Bucket bucket = kernel_.has_any_length && id == kernel_.symbols - 1
                              ? bucket_of_length(symbols[id], kernel_.loop)
                              : bucket_of(symbols[id], decides_alignment_[id]);
    key.insert(key.end(), {bucket.unit, bucket.range.low, bucket.range.high});
  }
  if (pointers.empty()) return;
  for (const BufferId id : widely_accessed_) {
    if (reinterpret_cast<uintptr_t>(pointers[id]) % 16 != 0) key.push_back(id);
  }
}

void Specializer::forget_magnitudes(std::span<int64_t> key) const {
  for (int id = 0; id < kernel_.symbols; ++id) {
    const auto bucket = key.subspan(kNumbersPerSymbol * id, kNumbersPerSymbol);
    if (bucket[1] >= kLeastOrdinarySize) std::ranges::copy(kBlankBucket, bucket.begin());
  }
}

void Specializer::widen(std::span<int64_t> general, std::span<const int64_t> key) const {
  for (size_t at = 0; at < kNumbersPerSymbol * kernel_.symbols; at += kNumbersPerSymbol) {
    general[at] = std::min(general[at], key[at]);
    // The headroom keeps the number of general variants logarithmic.
    if (key[at + 2] > general[at + 2]) general[at + 2] = 2 * power_of_two_above(key[at + 2]);
  }
}

std::vector<int64_t> Specializer::universal(std::span<const int64_t> exact,
                                            const std::vector<bool>& varies,
                                            bool is_aligned) const {
  std::vector<int64_t> key(exact.begin(),
                           exact.begin() + std::ssize(varies) * std::ssize(kAnySize));
  for (int id = 0; id < kernel_.symbols; ++id) {
    if (varies[id]) std::ranges::copy(kAnySize, key.begin() + id * std::ssize(kAnySize));
  }
  if (!is_aligned) key.insert(key.end(), widely_accessed_.begin(), widely_accessed_.end());
  return key;
}

bool Specializer::is_aligned(std::span<const int64_t> key) const {
  return key.size() == kNumbersPerSymbol * kernel_.symbols;
}

Specializer::Special Specializer::specialize(std::span<const int64_t> key,
                                             bool narrows_sizes) const {
  const auto unaligned = key.subspan(kNumbersPerSymbol * kernel_.symbols);
  Special general{kernel_, std::vector<int64_t>(kernel_.symbols, 1)};
  for (const int64_t id : unaligned) general.kernel.buffers[id].aligned = false;
  if (kernel_.symbols == 0 || !narrows_sizes) return general;

  const Replace narrow = [&](Expr symbol) -> std::optional<Expr> {
    const auto bucket = key.subspan(kNumbersPerSymbol * symbol->number);
    if (std::ranges::equal(bucket.first(kNumbersPerSymbol), kAnySize)) return symbol;
    const Range range{ceil_quotient(bucket[1], bucket[0]), bucket[2] / bucket[0]};
    if (range.low == range.high) return range.low * bucket[0];
    const int64_t hint = range.is_bounded() ? range.high : symbol->hint;
    return Expr::symbol(static_cast<int>(symbol->number), range, hint) * bucket[0];
  };
  Special special = std::move(general);
  special.kernel.loop = canonical(with_sizes(kernel_.loop, narrow));
  for (Buffer& buffer : special.kernel.buffers)
    buffer.layout.sizes[0] = substitute(buffer.layout.sizes[0], narrow);
  for (int id = 0; id < kernel_.symbols; ++id)
    special.symbol_units[id] = key[kNumbersPerSymbol * id];
  return special;
}

}  // namespace fw
