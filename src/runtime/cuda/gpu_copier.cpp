#include "runtime/cuda/gpu_copier.h"

#include <cstring>

#include "codegen/cuda/pack.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace fw {
namespace {

constexpr int kThreads = 256;
constexpr int kTrips = 2;
constexpr int64_t kBytesPerThread = 16;
// A launch takes the longer the larger its parameters are, so there is a kernel for few copies.
constexpr std::array kCapacities = {8, 128};
constexpr int kWordsPerCopy = 3;

}  // namespace

Generated GpuCopier::code() {
  Generated code{"", std::string(kWideIndices), {}, {}};
  for (const int capacity : kCapacities) {
    code.launches.push_back({cat("fw_copy_up_to_", capacity), 0, kThreads});
    code.text += cat("FW_KERNEL(", kThreads, ") ", code.launches.back().entry,
                     "(const FW_CONSTANT fw::Table<", capacity, ", ", kWordsPerCopy * capacity,
                     "> table) {\n  fw::copy_ranges<", kThreads, ", ", kTrips, ">(table);\n}\n");
  }
  return code;
}

void GpuCopier::copy(std::span<const GpuCopy> copies, DeviceId device, Launcher& launcher) const {
  while (!copies.empty()) {
    const size_t kernel = std::ssize(copies) <= kCapacities[0] ? 0 : 1;
    const int capacity = kCapacities[kernel];
    const auto batch = copies.first(std::min<size_t>(capacity, copies.size()));
    copies = copies.subspan(batch.size());
    std::vector<uint64_t> table(words_for_blocks(capacity));
    table.reserve(table.size() + int64_t{kWordsPerCopy} * capacity);
    std::vector<uint32_t> firsts = {0};
    std::vector<char*> bounds;
    for (const auto& [to, from, bytes] : batch) {
      table.insert(table.end(), {reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from),
                                 static_cast<uint64_t>(bytes)});
      const int64_t spanned = reinterpret_cast<intptr_t>(to) % kBytesPerThread + bytes;
      firsts.push_back(firsts.back() + ceil_quotient(spanned, kBytesPerThread * kThreads * kTrips));
      for (void* start : {to, from}) {
        if (module_->checks_bounds)
          bounds.insert(bounds.end(),
                        {static_cast<char*>(start), static_cast<char*>(start) + bytes});
      }
    }
    firsts.resize(capacity + 1, firsts.back());
    std::memcpy(table.data(), firsts.data(), firsts.size() * sizeof(uint32_t));
    table.resize(words_for_blocks(capacity) + int64_t{kWordsPerCopy} * capacity);
    void* parameter = table.data();
    module_->launch(
        {entries_[kernel], firsts.back(), {&parameter, 1}, device, launcher, bounds, false});
  }
}

}  // namespace fw
