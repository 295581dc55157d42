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
    Tensor result;
    Tensor gradient;
    // It gives the logarithm of the sum of a row's exponentials, or -inf if the row is masked.
    Site::Element log_total;
    Site::Element added_to_delta = {};  // This stands for the gradient of `log_total`.
    // A row's delta is the sum of its weights times their gradients. give_gradients() sets them.
    Tensor deltas = {};
    std::optional<Tensor> scales = {};  // These make each row's weights add up to one.
  };
  using StoreRow = std::function<void(const Position& row, Value peak, Value log_total)>;
  using StoreScore = std::function<void(const Position& at, Value score, Value gradient)>;

  // The arguments from `first` on are queries, keys and values. It declines what it cannot cover.
  Attention(const Site& site, int first, double scale);

  // Reads keys and values from before their heads were repeated. Only a forward may do so.
  void share_repeated_heads();

  [[nodiscard]] std::vector<Expr> sizes_of_scores() const;
  // Estimates the forward's tile program in nanoseconds, and adds no loop.
  [[nodiscard]] double time_of_forward() const;
  void forward(const Tensor& result, const StoreRow& store_row) const;

  // Gives results 0, 1 and 2, the gradients of queries, keys and values. `visits_scores` says that
  // for_each_score() will follow.
  void give_gradients(Upstream& upstream, bool visits_scores) const;
  // Adds a loop that sees each scaled score, and the gradient of what `modify` makes of it.
  void for_each_score(const Upstream& upstream, const StoreScore& store) const;

  // These may be left empty. `keeps` is false where a score is masked.
  std::function<Value(Value score, const Position& at)> modify;
  Site::Element keeps;
  // Dropout removes a weight unless this holds, and multiplies the others by `gain`.
  Site::Element survives;
  double gain = 1;
  bool adds_mask = false;  // `modify` may lower a whole row by a huge finite number.
  // It turns the gradient of the result of `modify` into that of its score.
  std::function<Value(Value score, Value gradient, const Position& at)> differentiate;

 private:
  class Tiles;
  // How a forward with few queries finds enough work for its rows and its blocks.
  struct Spread {
    bool has_heads_as_rows = false;  // These share their keys, and have one query each.
    Expr parts = 1;                  // The keys are split into so many runs.
    std::optional<Expr> keys_of_part = {};
  };
  // A part of the keys gives these for each row: its peak, total and sum of weighted values.
  using StorePart = std::function<void(Tiles&, Value peak, Value total, Value sum)>;

  [[nodiscard]] Spread spread() const;
  [[nodiscard]] Loop weigh_values(const Spread& spread, const StorePart& store) const;
  [[nodiscard]] Tensor allocate_rows(std::initializer_list<Expr> more) const;
  void forward_in_parts(const Spread& spread, const Tensor& result,
                        const StoreRow& store_row) const;

  void add(Loop loop) const;
  [[nodiscard]] Tensor deltas_from_result(const Upstream& upstream) const;
  void sum_over_keys(Upstream& upstream, bool gives_queries, bool corrects_deltas) const;
  void give_gradients_of_keys_and_values(const Upstream& upstream) const;

  const Site& site_;
  Tensor queries_;
  Tensor keys_;
  Tensor values_;
  std::vector<Expr> traced_values_;  // These are their sizes.
  Expr group_;                       // So many heads of queries share one of keys.
  double scale_;
};

}  // namespace fw
