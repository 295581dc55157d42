#pragma once

#include "tiling/plan.h"

// What a loop does, in the numbers that tilings are chosen and costed by.
namespace fw {

struct Access {
  ValueId value;
  double bytes;      // This counts every point that it touches.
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
  // Gives the distance between neighbours along `axis`. Irregular accesses count as 1.
  [[nodiscard]] int64_t stride(const Access& access, int axis) const;
  // Picks the eligible axis that most bytes are contiguous along, or kNone for rank 0.
  [[nodiscard]] int best_vector_axis() const;
  // Finds the largest access that is contiguous along `axis`, if any.
  [[nodiscard]] const Access* leading(int axis, bool among_stores = false) const;
  // Sorts the axes into parallel and reduction ones, and leaves the widths at 1.
  [[nodiscard]] Mapping mapping_along(int vector_axis) const;
  // Finds the large loads that run across the vectors of a pointwise loop.
  [[nodiscard]] std::optional<Transposition> transposed_loads(const Mapping& mapping,
                                                              int most_staged) const;
  // Counts the registers per element that are live between passes, if no value is recomputed.
  [[nodiscard]] int live_words(int vector_axis) const;

  // Estimates the instructions for one point.
  [[nodiscard]] double cost_of(const Op& op, const Target& target) const;
  // Counts the bytes to and from main memory, if each element travels once.
  [[nodiscard]] double least_traffic() const;

  // Counts the large loads, and perhaps stores, that a thread issues for one vector.
  [[nodiscard]] int streams(bool with_stores = false) const;
  // Counts the 32-bit accumulators that a column carries from row to row.
  [[nodiscard]] int column_words(bool with_full_reductions = false) const;

  struct Work {
    double memory_bytes = 0;
    double cache_bytes = 0;  // These are read again, or in partial cache lines.
    double ops = 0;
    double scalar_ops = 0;  // These of the ops are the same at every point.
  };
  // `rows_in_flight` counts the points of the parallel axes that are walked at one time.
  [[nodiscard]] Work work(const Traversal& traversal, const Target& target,
                          double rows_in_flight) const;

  const Loop& loop;
  const Passes& passes;
  const std::vector<Buffer>& buffers;
  std::vector<Access> accesses;
  int register_tile = 0;  // It means the same as in a Mapping.

 private:
  // Counts the elements that memory delivers for each one that the access uses.
  [[nodiscard]] double spacing(const Access& access) const;
  // Counts how often a broadcast load is fetched anew, because L1 loses it between two uses.
  [[nodiscard]] double refetches(const Access& access, const Mapping& mapping) const;
  [[nodiscard]] Work count_ops(const Traversal& traversal, const Target& target,
                               const std::vector<int>& repeats) const;

  std::vector<int> passes_using_;  // Indexed by value.
};

// An estimate is rough, so a later choice must cost less than this share of an earlier one.
inline constexpr double kClearWin = 0.97;

struct Choice {
  Tiling tiling;
  Estimate estimate;
};
// Lists the GPU tilings to choose from. `is_wide` adds those that only timing can tell apart.
std::vector<Choice> gpu_choices(const Profile& profile, const Target& target, bool is_wide);
Choice cpu_choice(const Profile& profile, const Target& target);
// Estimates a tiling of any kind, whose analysis is filled in.
Estimate estimate_tiling(const Profile& profile, const Tiling& tiling, const Target& target);
Estimate estimate_on_cpu(const Profile& profile, const Tiling& tiling, const Target& target);

// Counts the 32-bit words in the state of a reduction or scan.
int state_words(const Loop& loop, const Op& reduction);

// Tells whether a value costs more to recompute than to keep in memory for a later pass.
bool is_worth_keeping(const Op& op);
// Lists such values along the vector axis that later passes need, by the pass that makes them.
std::vector<std::vector<ValueId>> values_worth_keeping(const Loop& loop, const Passes& passes,
                                                       int vector_axis);

}  // namespace fw
