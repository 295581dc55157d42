// The tile programs of attention's backward.

#include "lower/helpers/attention_tiles.h"

namespace fw {
namespace {

constexpr int64_t kFewRows = 64;
// The accumulators of keys and values fit in registers together up to this width.
constexpr int64_t kWidestTogether = 256;
// A kernel needs so many keys, of all heads, to fill a GPU.
constexpr int64_t kKeysToFill = 1 << 15;

}  // namespace

Tensor Attention::deltas_from_result(const Upstream& upstream) const {
  Tensor sums = allocate_rows({});
  site_.fill(sums, [&](Body& body, const Position& row) {
    const Value sum =
        Window(body, {values_.sizes[3]}).fold(Combine::Sum, [&](const Position& element) {
          const Position at = {row[0], row[1], row[2], element[0]};
          return body.read(upstream.result, at) * body.read(upstream.gradient, at);
        });
    return upstream.added_to_delta ? sum + upstream.added_to_delta(body, row) : sum;
  });
  return sums;
}

// A delta from the result carries its rounding, and every score of the row shares that error. It
// shows in sums of scores' gradients, and where there are too few rows for errors to even out.
void Attention::give_gradients(Upstream& upstream, bool visits_scores) const {
  decline_unless(upstream.gradient.dtype == values_.dtype, "its gradient has another type");
  upstream.deltas = deltas_from_result(upstream);
  const bool is_rounded = is_half(values_.dtype);
  const bool has_few_rows = upstream.deltas.numel()->hint <= kFewRows;
  if (is_rounded && has_few_rows) sum_over_keys(upstream, false, true);
  sum_over_keys(upstream, site_.wants(0), is_rounded && !has_few_rows && visits_scores);
  give_gradients_of_keys_and_values(upstream);
}

void Attention::sum_over_keys(Upstream& upstream, bool gives_queries, bool corrects_deltas) const {
  // Beside such a mask, a row's logarithm has rounded its total away. The first kernel finds it.
  const bool finds_scales = adds_mask && !upstream.scales;
  if (!gives_queries && !corrects_deltas && !finds_scales) return;
  Tiles tiles(*this);
  const Value total = tiles.over_keys(Combine::Sum, tiles.weight(upstream));
  const Value inverse = select(equal(total, 0), 0, 1 / total);
  if (gives_queries) {
    const Value sum = tiles.product(OpKind::Dot, tiles.gradient_of_score(*this, upstream),
                                    tiles.key, axis_bit(kColumnAxis));
    tiles.body.store(site_.output(0), tiles.of_query(kKeyAxis),
                     finds_scales ? sum * (inverse * scale_) : sum * scale_);
  }
  if (corrects_deltas) {
    // With the true delta, the gradients of a row's logits would add up to zero.
    const Value excess = tiles.over_keys(Combine::Sum, tiles.gradient_of_logit(upstream));
    Value delta = tiles.body.load(upstream.deltas, tiles.row) + excess * inverse;
    if (upstream.added_to_delta) delta = delta + upstream.added_to_delta(tiles.body, tiles.row);
    upstream.deltas = allocate_rows({});
    tiles.body.store(upstream.deltas, tiles.row, delta);
  }
  if (finds_scales)
    tiles.body.store(upstream.scales.emplace(allocate_rows({})), tiles.row, inverse);
  add(tiles.finish());
}

// A kernel sums over the heads that share its keys, if that leaves it enough items.
void Attention::give_gradients_of_keys_and_values(const Upstream& upstream) const {
  const bool sums_heads =
      keys_.sizes[0] == queries_.sizes[0] &&
      (group_ == 1 || site_.on_cpu() || keys_.numel()->hint >= kKeysToFill * keys_.sizes[3]->hint);
  const AxisSet summed = axis_bit(kRowAxis) | (sums_heads ? axis_bit(Tiles::kGroupAxis) : 0);
  const bool are_together = (keys_.sizes[3] + values_.sizes[3])->hint <= kWidestTogether;
  for (const auto& results : are_together ? std::vector<std::vector<int>>{{1, 2}}
                                          : std::vector<std::vector<int>>{{1}, {2}}) {
    Tiles tiles(*this);
    std::vector<std::pair<int, Tensor>> parts;
    for (const int result : results) {
      if (!site_.wants(result)) continue;
      const int head = result == 1 ? kKeyAxis : kValueAxis;
      const Value sum =
          result == 1 ? tiles.product(OpKind::Dot, tiles.gradient_of_score(*this, upstream),
                                      tiles.query, summed) *
                            scale_
                      : tiles.weighted_sum(tiles.weight(upstream),
                                           tiles.body.load(upstream.gradient, tiles.of_query(head)),
                                           summed);
      if (sums_heads) {
        tiles.body.store(site_.output(result), tiles.of_key(head), sum);
        continue;
      }
      const auto sizes =
          with(with(site_.result(result).layout.sizes, 0, queries_.sizes[0]), 1, queries_.sizes[1]);
      parts.emplace_back(
          result, site_.lowering().allocate(DType::F32, site_.device(), Layout::contiguous(sizes)));
      tiles.body.store(parts.back().second, with(tiles.of_key(head), 1, tiles.at[1]), sum);
    }
    if (const Loop loop = tiles.finish(); !loop.ops.empty()) add(with_tiles_transposed(loop));
    for (const auto& [result, by_head] : parts) {
      site_.fill(site_.output(result), [&, &by_head = by_head](Body& body, const Position& at) {
        const Expr sharing = keys_.sizes[0] == 1 ? queries_.sizes[0] : 1;
        return Window(body, {sharing, group_}).fold(Combine::Sum, [&](const Position& one) {
          return body.load(by_head, {at[0] + one[0], at[1] * group_ + one[1], at[2], at[3]});
        });
      });
    }
  }
}

void Attention::for_each_score(const Upstream& upstream, const StoreScore& store) const {
  Tiles tiles(*this);
  store(tiles.at, tiles.score, tiles.gradient_of_logit(upstream));
  add(tiles.finish());
}

}  // namespace fw
