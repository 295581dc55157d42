#include "lower/helpers/attention.h"

#include <cmath>

#include "ir/tile_program.h"

namespace fw {
namespace {

constexpr int kBatchAxis = kFirstBatchAxis;
constexpr int kSharedHeadAxis = kFirstBatchAxis + 1;
constexpr int kGroupAxis = kFirstBatchAxis + 2;
// The accumulators of keys and values fit in registers together up to this width.
constexpr int64_t kWidestTogether = 256;
// A kernel needs so many keys, of all heads, to fill a GPU.
constexpr int64_t kKeysToFill = 1 << 15;

}  // namespace

// The body of one tile program, with queries as its rows.
class Attention::Tiles {
 public:
  explicit Tiles(const Attention& of)
      : body(of.site_.device(),
             {of.queries_.sizes[2], of.keys_.sizes[2], of.keys_.sizes[3], of.values_.sizes[3],
              of.queries_.sizes[0], of.keys_.sizes[1], of.group_},
             false),
        axes(body.builder().loop().axes()),
        at{axes[kBatchAxis], axes[kSharedHeadAxis] * of.group_ + axes[kGroupAxis], axes[kRowAxis],
           axes[kColumnAxis]},
        row(at.begin(), at.end() - 1),
        query(body.load(of.queries_, of_query(kKeyAxis))),
        key(body.load(of.keys_, of_key(kKeyAxis))),
        value(body.load(of.values_, of_key(kValueAxis))),
        score(product(OpKind::Score, query, key, axis_bit(kKeyAxis)) * of.scale_),
        kept(of.keeps ? of.keeps(body, at) : Value()),
        logit(masked(of.modify ? of.modify(score, at) : score, -HUGE_VAL)) {}

  [[nodiscard]] Position of_query(int head) const { return with(at, 3, axes[head]); }
  [[nodiscard]] Position of_key(int head) const {
    return {at[0], axes[kSharedHeadAxis], at[3], axes[head]};
  }
  [[nodiscard]] Value masked(Value x, double otherwise) const {
    return kept ? select(kept, x, otherwise) : x;
  }

  Value product(OpKind kind, Value left, Value right, AxisSet summed) {
    return body.wrap(body.builder().add({.kind = kind,
                                         .dtype = DType::F32,
                                         .combine = Combine::Sum,
                                         .args = {left.to(right.dtype()).id, right.id, kNone},
                                         .axes = summed}));
  }
  Value over_keys(Combine combine, Value x) {
    return body.wrap(body.builder().add({.kind = OpKind::Reduce,
                                         .dtype = DType::F32,
                                         .combine = combine,
                                         .args = {x.id, kNone, kNone},
                                         .axes = axis_bit(kColumnAxis)}));
  }

  Value weight(const Upstream& upstream) {
    const Value log_total = upstream.log_total(body, row);
    return exp(logit - select(equal(log_total, -HUGE_VAL), 0, log_total));
  }
  Value gradient_of_logit(const Upstream& upstream) {
    const Value of_weight =
        product(OpKind::Score, body.load(upstream.gradient, of_query(kValueAxis)), value,
                axis_bit(kValueAxis));
    return weight(upstream) * (of_weight - body.load(upstream.deltas, row));
  }
  Value gradient_of_score(const Attention& of, const Upstream& upstream) {
    const Value gradient = gradient_of_logit(upstream);
    const Value own = of.differentiate ? of.differentiate(score, gradient, at) : gradient;
    return own.id == gradient.id ? own : masked(own, 0);
  }

  Loop finish() { return std::move(body.builder()).finish(); }

  Body body;
  std::vector<Expr> axes;
  Position at;
  Position row;
  Value query;
  Value key;
  Value value;
  Value score;
  Value kept;
  Value logit;
};

Attention::Attention(const Site& site, int first, double scale)
    : site_(site),
      queries_(site.tensor(first)),
      keys_(site.tensor(first + 1)),
      values_(site.tensor(first + 2)),
      scale_(scale) {
  decline_unless(queries_.rank() == 4 && keys_.rank() == 4 && values_.rank() == 4,
                 "its tensors do not have four dimensions");
  decline_unless((is_half(queries_.dtype) || queries_.dtype == DType::F32) &&
                     keys_.dtype == queries_.dtype && values_.dtype == queries_.dtype,
                 "no kernel is generated for its types");
  decline_unless(is_head_width(keys_.sizes[3]) && is_head_width(values_.sizes[3]) &&
                     queries_.sizes[3] == keys_.sizes[3],
                 "the width of its heads varies, or is not from 8 to 256");
  decline_unless(is_less(0, queries_.numel()) && is_less(0, keys_.numel()) &&
                     is_less(1, keys_.sizes[2]) &&
                     !site.lowering().depends_on_data(queries_.numel() * keys_.numel()),
                 "it may be empty or have one key, or its sizes depend on data");
  group_ = exact_div(queries_.sizes[1], keys_.sizes[1]).value_or(0);
  decline_unless(group_ != 0 && with(values_.sizes, 3, keys_.sizes[3]) == keys_.sizes &&
                     (keys_.sizes[0] == queries_.sizes[0] || keys_.sizes[0] == 1),
                 "it is not known that its sizes agree");
}

std::vector<Expr> Attention::sizes_of_scores() const {
  return with(queries_.sizes, 3, keys_.sizes[2]);
}

void Attention::add(Loop loop) const {
  decline_unless(std::isfinite(site_.lowering().time_of(loop)), "its tiles do not fit this device");
  site_.lowering().add_loop(std::move(loop));
}

Loop Attention::forward(const Tensor& result, const StoreRow& store_row) const {
  Tiles tiles(*this);
  const Value peak = tiles.over_keys(Combine::Max, tiles.logit);
  const Value weight = exp(tiles.logit - peak);
  const Value total = tiles.over_keys(Combine::Sum, weight);
  const Value sum = tiles.product(OpKind::Dot, weight, tiles.value, axis_bit(kColumnAxis));
  const Value is_masked = equal(peak, -HUGE_VAL);
  tiles.body.store(result, tiles.of_query(kValueAxis), select(is_masked, 0, sum * (1 / total)));
  store_row(tiles.row, peak, select(is_masked, peak, peak + log(total)));
  return tiles.finish();
}

Tensor Attention::deltas(const Tensor& result, const Tensor& gradient,
                         const Site::Element& more) const {
  const std::vector rows(queries_.sizes.begin(), queries_.sizes.end() - 1);
  const Tensor sums =
      site_.lowering().allocate(DType::F32, site_.device(), Layout::contiguous(rows));
  site_.fill(sums, [&](Body& body, const Position& row) {
    const Value sum =
        Window(body, {values_.sizes[3]}).fold(Combine::Sum, [&](const Position& element) {
          const Position at = {row[0], row[1], row[2], element[0]};
          return body.read(result, at) * body.read(gradient, at);
        });
    return more ? sum + more(body, row) : sum;
  });
  return sums;
}

void Attention::give_gradients(const Upstream& upstream) const {
  decline_unless(upstream.gradient.dtype == values_.dtype, "its gradient has another type");
  give_gradients_of_keys_and_values(upstream);
  if (!site_.wants(0)) return;
  Tiles tiles(*this);
  const Value sum = tiles.product(OpKind::Dot, tiles.gradient_of_score(*this, upstream), tiles.key,
                                  axis_bit(kColumnAxis));
  tiles.body.store(site_.output(0), tiles.of_query(kKeyAxis), sum * scale_);
  add(tiles.finish());
}

// A kernel sums over the heads that share its keys, if that leaves it enough items.
void Attention::give_gradients_of_keys_and_values(const Upstream& upstream) const {
  const bool sums_heads =
      keys_.sizes[0] == queries_.sizes[0] &&
      (group_ == 1 || site_.on_cpu() || keys_.numel()->hint >= kKeysToFill * keys_.sizes[3]->hint);
  const AxisSet summed = axis_bit(kRowAxis) | (sums_heads ? axis_bit(kGroupAxis) : 0);
  const bool are_together = (keys_.sizes[3] + values_.sizes[3])->hint <= kWidestTogether;
  for (const auto& results : are_together ? std::vector<std::vector<int>>{{1, 2}}
                                          : std::vector<std::vector<int>>{{1}, {2}}) {
    Tiles tiles(*this);
    std::vector<std::pair<int, Tensor>> parts;
    for (const int result : results) {
      if (!site_.wants(result)) continue;
      const int head = result == 1 ? kKeyAxis : kValueAxis;
      const Value sum =
          result == 1
              ? tiles.product(OpKind::Dot, tiles.gradient_of_score(*this, upstream), tiles.query,
                              summed) *
                    scale_
              : tiles.product(OpKind::Dot, tiles.weight(upstream),
                              tiles.body.load(upstream.gradient, tiles.of_query(head)), summed);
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
