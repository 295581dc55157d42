#include "runtime/huge_pages.h"

#include <sys/mman.h>

#include <memory>

namespace fw {

void ask_for_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  auto space = static_cast<size_t>(bytes);
  if (std::align(kHugePage, kHugePage, start, space) != nullptr)
    madvise(start, space - space % kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace fw
