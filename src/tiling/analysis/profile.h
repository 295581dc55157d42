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
  // Lists kept and serial axes, and sets the kind that goes with `vector_axis`.
  [[nodiscard]] Tiling basic_tiling(int vector_axis) const;
  // Makes `tiling` a Transpose if large loads run across its lanes.
  void stage_transposed_loads(Tiling& tiling, int most_staged) const;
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
  [[nodiscard]] Work work(const Tiling& tiling, const Target& target, double rows_in_flight) const;

  const Loop& loop;
  const Passes& passes;
  const std::vector<Buffer>& buffers;
  std::vector<Access> accesses;

 private:
  // How many elements memory delivers for each one that the access uses.
  [[nodiscard]] double spacing(const Access& access) const;
  // How often a broadcast load is fetched anew, because too much is read between two uses.
  [[nodiscard]] double refetches(const Access& access, const Tiling& tiling) const;
  [[nodiscard]] Work count_ops(const Tiling& tiling, const Target& target,
                               const std::vector<int>& repeats) const;

  std::vector<int> passes_using_;  // By value.
};

struct Choice {
  Tiling tiling;
  Estimate estimate;
};
// `is_wide` adds those that only timing can tell apart.
std::vector<Choice> gpu_choices(const Profile& profile, const Target& target, bool is_wide);
Choice cpu_choice(const Profile& profile, const Target& target);

// The 32-bit words in the state of a reduction or scan.
int state_words(const Loop& loop, const Op& reduction);

// Values that cost more to compute again than to keep in memory for a later pass.
bool is_worth_keeping(const Op& op);
// For each pass, those along the lane axis that it is the first to compute and a later one needs.
std::vector<std::vector<ValueId>> values_worth_keeping(const Loop& loop, const Passes& passes,
                                                       int vector_axis);

}  // namespace fw
