#include "runtime/cuda/gpu_copier.h"

#include <cstring>

#include "support/arithmetic.h"
#include "support/text.h"

namespace fw {
void GpuCopier::copy(std::span<const GpuCopy> copies, DeviceId device, Launcher& launcher) const {
  while (!copies.empty()) {
    const size_t kernel = std::ssize(copies) <= CopyKernel::kCapacities[0] ? 0 : 1;
    const int capacity = CopyKernel::kCapacities[kernel];
    const auto batch = copies.first(std::min<size_t>(capacity, copies.size()));
    copies = copies.subspan(batch.size());
    std::vector<uint64_t> table(words_for_blocks(capacity));
    table.reserve(table.size() + int64_t{CopyKernel::kWordsPerCopy} * capacity);
    std::vector<uint32_t> firsts = {0};

    for (const auto& [to, from, bytes] : batch) {
      table.insert(table.end(), {reinterpret_cast<uintptr_t>(to), reinterpret_cast<uintptr_t>(from),
                                 static_cast<uint64_t>(bytes)});
      const int64_t spanned = reinterpret_cast<intptr_t>(to) % CopyKernel::kBytesPerThread + bytes;
      firsts.push_back(firsts.back() +
                       ceil_quotient(spanned, CopyKernel::kBytesPerThread * CopyKernel::kThreads *
                                                  CopyKernel::kTrips));
    }
    firsts.resize(capacity + 1, firsts.back());
    std::memcpy(table.data(), firsts.data(), firsts.size() * sizeof(uint32_t));
    table.resize(words_for_blocks(capacity) + int64_t{CopyKernel::kWordsPerCopy} * capacity);
    void* parameter = table.data();
    module_->launch({entries_[kernel], firsts.back(), {&parameter, 1}, device, launcher, false});
  }
}

}  // namespace fw
