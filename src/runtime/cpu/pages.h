#pragma once

#include <array>
#include <span>

// Fresh memory takes a fault for each page, which can cost more than the kernel that fills it.
// What these ask for is advice, which the system may ignore.
namespace fw {

using Bytes = std::span<char>;

// Covers the whole huge pages inside the range.
void ask_for_huge_pages(Bytes range);
// Gives what lies before and after those huge pages.
std::array<Bytes, 2> ends_in_small_pages(Bytes range);
// Takes all the faults of the range at once.
void ask_for_pages(Bytes range);
// Tells whether the system has yet to supply the page in the middle of the range.
bool is_fresh(Bytes range);

}  // namespace fw
