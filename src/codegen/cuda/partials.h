#pragma once

#include "codegen/cuda/entry_writer.h"

namespace fw {

// The states that each split of a reduction leaves in the workspace, and the second launch that
// merges them. With batched columns, each batch has its own `splits`, which are numbered through.
class Partials {
 public:
  Partials(EntryWriter& writer, Expr splits);

  // Gives the lvalue of one split's state in the workspace.
  std::string state(const Accumulator& accumulator, Expr split, const Point& point);
  // Has the first thread along the folded axes store `value` there.
  void store(const Accumulator& accumulator, Expr split, const Point& point, Expr reduction_thread,
             const std::string& value);
  // Does so for an array with a state for each element of the point's vector.
  void store_vector(const Accumulator& accumulator, Expr split, const Point& point,
                    Expr reduction_thread, const std::string& states);
  void write_second_launch();

  // `spread` accumulators have a state for each point of the result, and full reductions have one.
  std::vector<Accumulator> spread;
  std::vector<Accumulator> full_reductions;

 private:
  [[nodiscard]] std::vector<Accumulator> all() const;
  [[nodiscard]] bool is_full_reduction(const Accumulator& accumulator) const;
  // Gives the typed address of a state, and its position among those of its accumulator.
  std::pair<std::string, Expr> locate(const Accumulator& accumulator, Expr split,
                                      const Point& point);
  // Merges the states that keep the axes `batch`, which may be none, and runs `effects`.
  void write_merging_launch(AxisSet batch, const std::vector<ValueId>& effects);

  EntryWriter& w_;
  const std::vector<ValueId>& effects_;
  std::vector<int> axes_;  // The axes of the result.
  Expr splits_;
  Expr partials_;  // This counts the splits of all batches.
  Expr points_ = 1;
};

}  // namespace fw
