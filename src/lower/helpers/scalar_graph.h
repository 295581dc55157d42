#pragma once

#include <map>
#include <vector>

#include "lower/site.h"

namespace fw {

// A body of the traced graph that is written for single elements, such as flex_attention's
// score_mod. Its first inputs are tensors of no dimension, and the others are captured whole.
//
// Halves of no dimension count as float32, since the body is traced in the operands' type but runs
// on accumulators.
class ScalarGraph {
 public:
  // `results` are values of `graph`.
  ScalarGraph(const Site& site, AtenGraph graph, const std::vector<AtenArgument>& captured,
              const std::vector<int>& results);

  // Computes the results in the body of the `scalars`. It declines if they need more than loads.
  [[nodiscard]] std::vector<Value> operator()(const std::vector<Value>& scalars) const;

 private:
  class Inliner;

  void bind(Expr own, Expr given);
  [[nodiscard]] Replace to_callers_sizes() const;

  Program program_;
  std::map<BufferId, Loop> writers_;  // Their sizes are the caller's.
  std::map<BufferId, Tensor> captured_;
  std::vector<std::pair<Expr, Expr>> symbols_;  // Each of its own, and the caller's size for it.
};

}  // namespace fw
