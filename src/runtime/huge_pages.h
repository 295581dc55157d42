#pragma once

#include <cstdint>

namespace fw {

// Fresh memory takes a fault for each page, which can cost more than the kernel that fills it.
// This is advice, which the system may ignore. It covers only whole huge pages inside the range.
void ask_for_huge_pages(void* start, int64_t bytes);

}  // namespace fw
