#include "runtime/cpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <memory>

namespace fw {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr int kPopulateForWriting = 23;  // MADV_POPULATE_WRITE, which headers before 5.14 lack.

size_t small_page() {
  static const auto bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

Bytes whole_pages_in(Bytes range, size_t page) {
  void* start = range.data();
  size_t space = range.size();
  if (std::align(page, page, start, space) == nullptr) return range.first(0);
  return {static_cast<char*>(start), space - space % page};
}

void advise(Bytes pages, int advice) {
  if (!pages.empty()) madvise(pages.data(), pages.size(), advice);
}

}  // namespace

void ask_for_huge_pages(Bytes range) { advise(whole_pages_in(range, kHugePage), MADV_HUGEPAGE); }

std::array<Bytes, 2> ends_in_small_pages(Bytes range) {
  const Bytes huge = whole_pages_in(range, kHugePage);
  const auto before = static_cast<size_t>(huge.data() - range.data());
  return {range.first(before), range.subspan(before + huge.size())};
}

void ask_for_pages(Bytes range) {
  advise(whole_pages_in(range, small_page()), kPopulateForWriting);
}

bool is_fresh(Bytes range) {
  const Bytes pages = whole_pages_in(range.subspan(range.size() / 2), small_page());
  unsigned char state = 0;
  return !pages.empty() && mincore(pages.data(), 1, &state) == 0 && (state & 1) == 0;
}

}  // namespace fw
