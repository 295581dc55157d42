// Attention and its gradients as tile programs, whichever operator asks for them.

#pragma once

#include <functional>

#include "lower/site.h"

namespace fw {

// A score's position is (batch, head, query, key), and a row's lacks the last.
class Attention {
 public:
  // What a backward is given.
  struct Upstream {
    Tensor gradient;
    // It gives the logarithm of the sum of a row's exponentials, or -inf if the row is masked.
    Site::Element log_total;
    Tensor deltas;  // A row has the sum of its weights times their gradients.
  };
  using StoreRow = std::function<void(const Position& row, Value peak, Value log_total)>;
  using StoreScore = std::function<void(const Position& at, Value score, Value gradient)>;

  // The arguments from `first` on are queries, keys and values. It declines what it cannot cover.
  Attention(const Site& site, int first, double scale);

  [[nodiscard]] std::vector<Expr> sizes_of_scores() const;
  [[nodiscard]] Loop forward(const Tensor& result, const StoreRow& store_row) const;
  // `more` is added to each delta, if it is set.
  [[nodiscard]] Tensor deltas(const Tensor& result, const Tensor& gradient,
                              const Site::Element& more = {}) const;
  // Gives results 0, 1 and 2, the gradients of queries, keys and values.
  void give_gradients(const Upstream& upstream) const;
  // Adds a loop that sees each scaled score, and the gradient of what `modify` makes of it.
  void for_each_score(const Upstream& upstream, const StoreScore& store) const;

  // These may be left empty. `keeps` is false where a score is masked.
  std::function<Value(Value score, const Position& at)> modify;
  Site::Element keeps;
  // It turns the gradient of the result of `modify` into that of its score.
  std::function<Value(Value score, Value gradient, const Position& at)> differentiate;

 private:
  class Tiles;

  void add(Loop loop) const;
  void give_gradients_of_keys_and_values(const Upstream& upstream) const;

  const Site& site_;
  Tensor queries_;
  Tensor keys_;
  Tensor values_;
  Expr group_;  // So many heads of queries share one of keys.
  double scale_;
};

}  // namespace fw
