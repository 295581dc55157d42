#pragma once

#include "tiling/plan.h"

// What a loop does, in the numbers that tilings are chosen and costed by.
namespace fw {

struct Access {
  ValueId value;
  double bytes;      // Of the points that it touches.
  double footprint;  // The same, but no more than its buffer holds.
  int element_size;
  bool is_store;
};

// What traffic and arithmetic depend on, in a tiling of any kind.
struct Traversal {
  const Mapping& mapping;
  int reduction_threads = 1;
  int cluster = 1;
  int column_parts = 0;  // If columns are reduced beside rows, they leave so many partial results.
  bool resident = false;
  bool reloads = false;
  bool in_strips = false;
  std::span<const ValueId> staged = {};
};

class Profile {
 public:
  Profile(const Loop& loop, const Passes& passes, const std::vector<Buffer>& buffers);

  [[nodiscard]] double points(AxisSet axes) const;
  // The distance between neighbours along `axis`. Irregular accesses count as 1.
  [[nodiscard]] int64_t stride(const Access& access, int axis) const;
  // Of those that it may be, the axis that most bytes are contiguous along. kNone for rank 0.
  [[nodiscard]] int best_vector_axis() const;
  // The largest access that is contiguous along `axis`, if any.
  [[nodiscard]] const Access* leading(int axis, bool among_stores = false) const;
  // Sorts the axes into parallel and reduction ones, and leaves the widths at 1.
  [[nodiscard]] Mapping mapping_along(int vector_axis) const;
  // Finds the large loads that run across the vectors of a pointwise loop.
  [[nodiscard]] std::optional<Transposition> transposed_loads(const Mapping& mapping,
                                                              int most_staged) const;
  // Registers for each element that outlive a pass, if every value is computed once.
  [[nodiscard]] int live_words(int vector_axis) const;

  // Rough instructions for one point.
  [[nodiscard]] double cost_of(const Op& op, const Target& target) const;
  // To and from main memory, if each element travels once.
  [[nodiscard]] double least_traffic() const;

  // How many large loads, and perhaps stores, a thread issues for one vector.
  [[nodiscard]] int streams(bool with_stores = false) const;
  // The state that a column carries from row to row.
  [[nodiscard]] int column_words(bool with_full_reductions = false) const;

  struct Work {
    double memory_bytes = 0;
    double cache_bytes = 0;  // Read again, or fetched in pieces.
    double ops = 0;
    double scalar_ops = 0;  // Those of them that are the same at every point.
  };
  // `rows_in_flight` is how many kept points are walked at one time.
  [[nodiscard]] Work work(const Traversal& traversal, const Target& target,
                          double rows_in_flight) const;

  const Loop& loop;
  const Passes& passes;
  const std::vector<Buffer>& buffers;
  std::vector<Access> accesses;

 private:
  // How many elements memory delivers for each one that the access uses.
  [[nodiscard]] double spacing(const Access& access) const;
  // How often a broadcast load is fetched anew, because too much is read between two uses.
  [[nodiscard]] double refetches(const Access& access, const Mapping& mapping) const;
  [[nodiscard]] Work count_ops(const Traversal& traversal, const Target& target,
                               const std::vector<int>& repeats) const;

  std::vector<int> passes_using_;  // By value.
};

// An estimate is rough, so a later choice must cost less than this share of an earlier one.
inline constexpr double kClearWin = 0.97;

struct Choice {
  Tiling tiling;
  Estimate estimate;
};
// `is_wide` adds those that only timing can tell apart.
std::vector<Choice> gpu_choices(const Profile& profile, const Target& target, bool is_wide);
Choice cpu_choice(const Profile& profile, const Target& target);
// Estimates a tiling of any kind, whose analysis is filled in.
Estimate estimate_tiling(const Profile& profile, const Tiling& tiling, const Target& target);
Estimate estimate_on_cpu(const Profile& profile, const Tiling& tiling, const Target& target);

// The 32-bit words in the state of a reduction or scan.
int state_words(const Loop& loop, const Op& reduction);

// Values that cost more to compute again than to keep in memory for a later pass.
bool is_worth_keeping(const Op& op);
// For each pass, those along the lane axis that it is the first to compute and a later one needs.
std::vector<std::vector<ValueId>> values_worth_keeping(const Loop& loop, const Passes& passes,
                                                       int vector_axis);

}  // namespace fw
