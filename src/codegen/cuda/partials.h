#pragma once

#include "codegen/cuda/entry_writer.h"

namespace fw {

// The states that each split of a reduction leaves in the workspace, and the second launch that
// merges them.
class Partials {
 public:
  Partials(EntryWriter& writer, Expr splits);

  // Gives the lvalue of one split's state in the workspace.
  std::string state(const Accumulator& accumulator, Expr split, const Point& point);
  // Has the first thread along the folded axes store `value` there.
  void store(const Accumulator& accumulator, Expr split, const Point& point, Expr reduction_thread,
             const std::string& value);
  void write_second_launch();

  // `spread` accumulators have a state for each point of the result, and full reductions have one.
  std::vector<Accumulator> spread;
  std::vector<Accumulator> full_reductions;

 private:
  [[nodiscard]] std::vector<Accumulator> all() const;
  [[nodiscard]] bool is_full_reduction(const Accumulator& accumulator) const;

  EntryWriter& w_;
  const std::vector<ValueId>& effects_;
  std::vector<int> axes_;  // The axes of the result.
  Expr partials_;
  Expr points_ = 1;
};

}  // namespace fw
