#include "schedule/fusion/verdict.h"

#include <cmath>

#include "support/text.h"

namespace fw {
namespace {

struct Wording {
  std::string_view name;
  std::string_view sentence;
};

constexpr auto kWordings = std::to_array<Wording>({
    {"cycle", "other work has to run between them"},
    {"devices", "they run on different devices"},
    {"mutation", "an operator that mutates its arguments runs between them"},
    {"ordered", "the program asks for one to end before the other starts"},
    {"in_place", "one of them scatters into a buffer or updates a part of one"},
    {"shapes", "their loops do not cover the same points"},
    {"index_mismatch", "the second needs elements that other threads of the first compute"},
    {"no_tiling", "no tiling covers the axes that they reduce or scan"},
    {"too_large", "the kernel would have too many operations or arguments, or too long an index"},
    {"registers", "one kernel would need more registers than a thread has"},
    {"memory", "one kernel would gain little and raise the peak of memory"},
    {"overlap", "one of them can run during communication that the other has to wait for or feed"},
    {"disabled", "an option forbids it"},
    {"slower", "one kernel would take longer than two"},
    {"not_understood", "the Triton kernel's accesses to that tensor are not understood"},
    {"coverage", "it is not proved that the Triton kernel writes each element exactly once"},
    {"not_pointwise", "the neighbour reduces, scans, gathers, checks or packs bits"},
    {"sum_order", "Triton would take the kernel's own sums in another order"},
    {"not_built", "Triton could not build the fused kernel"},
});

}  // namespace

std::string_view name_of(Refusal::Reason reason) {
  return kWordings[static_cast<size_t>(reason)].name;
}

std::string describe(const Refusal& refusal) {
  std::string text(kWordings[static_cast<size_t>(refusal.reason)].sentence);
  if (refusal.culprit != kNone) text += cat(" (b", refusal.culprit, ")");
  if (refusal.reason == Refusal::Reason::Slower) {
    text += cat(", by an estimated ", shortest_decimal(std::round(refusal.loss / 100) / 10), " us");
  }
  if (refusal.reason == Refusal::Reason::Memory)
    text += cat(", by ", shortest_decimal(std::round(refusal.loss / 1e5) / 10), " MB");
  return text;
}

}  // namespace fw
