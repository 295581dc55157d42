#include "lower/helpers/attention.h"

#include <cmath>

#include "ir/tile_program.h"

namespace fw {
namespace {

constexpr int kBatchAxis = kPartAxis + 1;
constexpr int kSharedHeadAxis = kPartAxis + 2;
constexpr int kGroupAxis = kPartAxis + 3;
// A forward with fewer items than this splits its keys, into parts of at least so many.
constexpr int64_t kItemsToFill = 128;
constexpr int64_t kFewestKeysOfPart = 256;
constexpr int64_t kKeysOfTile = 128;
constexpr int64_t kFewRows = 64;

// The accumulators of keys and values fit in registers together up to this width.
constexpr int64_t kWidestTogether = 256;
// A kernel needs so many keys, of all heads, to fill a GPU.
constexpr int64_t kKeysToFill = 1 << 15;

// A row that is masked entirely has a peak of -inf.
Value normalised(Value sum, Value peak, Value total) {
  return select(equal(peak, -HUGE_VAL), 0, sum * (1 / total));
}
Value log_of_total(Value peak, Value total) {
  return select(equal(peak, -HUGE_VAL), peak, peak + log(total));
}

}  // namespace

// The body of one tile program, with queries as its rows.
class Attention::Tiles {
 public:
  explicit Tiles(const Attention& of) : Tiles(of, Spread()) {}
  Tiles(const Attention& of, const Spread& spread)
      : body(of.site_.device(), extents(of, spread), false),
        axes(body.builder().loop().axes()),
        part(spread.keys_of_part ? axes[kPartAxis] : 0),
        at(position(of, spread)),
        row(at.begin(), at.end() - 1),
        query(body.load(of.queries_, of_query(kKeyAxis))),
        key(body.load(of.keys_, of_key(kKeyAxis))),
        value(body.load(of.values_, of_key(kValueAxis))),
        score(product(OpKind::Score, query, key, axis_bit(kKeyAxis)) * of.scale_),
        kept(keeps(of, spread)),
        logit(masked(of.modify ? of.modify(score, at) : score, -HUGE_VAL)),
        survives_(of.survives ? of.survives(body, at) : Value()),
        gain_(of.gain) {}

  [[nodiscard]] Position of_query(int head) const { return with(at, 3, axes[head]); }
  [[nodiscard]] Position of_key(int head) const {
    return {at[0], axes[kSharedHeadAxis], at[3], axes[head]};
  }
  [[nodiscard]] Position of_part() const { return {at[0], at[1], at[2], part, axes[kValueAxis]}; }
  [[nodiscard]] Value masked(Value x, double otherwise) const {
    return kept ? select(kept, x, otherwise) : x;
  }

  // Multiplies the weights that dropout leaves by an operand that lies along them.
  Value weighted_sum(Value weight, Value operand, AxisSet summed) {
    return product(OpKind::Dot, survives_ ? select(survives_, weight, 0) : weight, operand,
                   summed) *
           gain_;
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
    const Value own = exp(logit - select(equal(log_total, -HUGE_VAL), 0, log_total));
    return upstream.scales ? own * body.load(*upstream.scales, row) : own;
  }
  Value gradient_of_logit(const Upstream& upstream) {
    const Value of_weight =
        product(OpKind::Score, body.load(upstream.gradient, of_query(kValueAxis)), value,
                axis_bit(kValueAxis));
    return weight(upstream) * ((survives_ ? select(survives_, of_weight * gain_, 0) : of_weight) -
                               body.load(upstream.deltas, row));
  }
  Value gradient_of_score(const Attention& of, const Upstream& upstream) {
    const Value gradient = gradient_of_logit(upstream);
    const Value own = of.differentiate ? of.differentiate(score, gradient, at) : gradient;
    return own.id == gradient.id ? own : masked(own, 0);
  }

  Loop finish() { return std::move(body.builder()).finish(); }

  Body body;
  std::vector<Expr> axes;
  Expr part;
  Position at;
  Position row;
  Value query;
  Value key;
  Value value;
  Value score;
  Value kept;
  Value logit;

 private:
  static std::vector<Expr> extents(const Attention& of, const Spread& spread) {
    return {spread.has_heads_as_rows ? of.group_ : of.queries_.sizes[2],
            spread.keys_of_part.value_or(of.keys_.sizes[2]),
            of.keys_.sizes[3],
            of.values_.sizes[3],
            spread.keys_of_part ? spread.parts : 1,
            of.queries_.sizes[0],
            of.keys_.sizes[1],
            spread.has_heads_as_rows ? 1 : of.group_};
  }

  [[nodiscard]] static bool parts_overlap(const Attention& of, const Spread& spread) {
    return spread.keys_of_part && spread.parts * *spread.keys_of_part != of.keys_.sizes[2];
  }

  // A part that would pass the last key starts earlier, since operands are fetched unmasked.
  [[nodiscard]] Position position(const Attention& of, const Spread& spread) const {
    const Expr length = spread.keys_of_part.value_or(0);
    const Expr first =
        parts_overlap(of, spread) ? min(part * length, of.keys_.sizes[2] - length) : part * length;
    return {
        axes[kBatchAxis],
        axes[kSharedHeadAxis] * of.group_ + axes[spread.has_heads_as_rows ? kRowAxis : kGroupAxis],
        spread.has_heads_as_rows ? 0 : axes[kRowAxis], first + axes[kColumnAxis]};
  }

  Value keeps(const Attention& of, const Spread& spread) {
    const Value asked = of.keeps ? of.keeps(body, at) : Value();
    if (!parts_overlap(of, spread)) return asked;
    const Value is_own = body.is_nonnegative(at[3] - part * spread.keys_of_part.value_or(0));
    return asked ? asked & is_own : is_own;
  }

  Value survives_;
  double gain_;
};

Attention::Attention(const Site& site, int first, double scale)
    : site_(site),
      queries_(site.tensor(first)),
      keys_(site.tensor(first + 1)),
      values_(site.tensor(first + 2)),
      traced_values_(values_.sizes),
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
  // Tracing may give keys and values a length each. The forward then checks that they are equal.
  if (values_.sizes[2]->hint == keys_.sizes[2]->hint) values_.sizes[2] = keys_.sizes[2];
  decline_unless(group_ != 0 && with(values_.sizes, 3, keys_.sizes[3]) == keys_.sizes &&
                     (keys_.sizes[0] == queries_.sizes[0] || keys_.sizes[0] == 1),
                 "it is not known that its sizes agree");
}

void Attention::share_repeated_heads() {
  const auto keys = site_.lowering().with_each_head_once(keys_);
  const auto values = site_.lowering().with_each_head_once(values_);
  if (!keys || !values || keys->sizes[1] != values->sizes[1]) return;
  const auto group = exact_div(queries_.sizes[1], keys->sizes[1]);
  if (!group) return;
  keys_ = *keys;
  values_ = *values;
  traced_values_[1] = values_.sizes[1];
  group_ = *group;
}

std::vector<Expr> Attention::sizes_of_scores() const {
  return with(queries_.sizes, 3, keys_.sizes[2]);
}

void Attention::add(Loop loop) const {
  decline_unless(std::isfinite(site_.lowering().time_of(loop)), "its tiles do not fit this device");
  site_.lowering().add_loop(std::move(loop));
}

Attention::Spread Attention::spread() const {
  Spread found{.has_heads_as_rows = queries_.sizes[2] == 1 && group_ != 1};
  const Expr length = keys_.sizes[2];
  const Expr tiles = found.has_heads_as_rows ? 1 : group_ * ceil_div(queries_.sizes[2], kMaskBlock);
  const int64_t items = (queries_.sizes[0] * keys_.sizes[1] * tiles)->hint;
  const int64_t parts = std::min(kItemsToFill / items, length->hint / kFewestKeysOfPart);
  if (site_.on_cpu() || parts < 2) return found;
  const Expr each = min(length, ceil_div(length, parts * kKeysOfTile) * kKeysOfTile);
  found.keys_of_part = each;
  found.parts = length.constant() ? ceil_div(length, each) : parts;
  return found;
}

Loop Attention::weigh_values(const Spread& spread, const StorePart& store) const {
  Tiles tiles(*this, spread);
  const Value peak = tiles.over_keys(Combine::Max, tiles.logit);
  const Value weight = exp(tiles.logit - peak);
  const Value total = tiles.over_keys(Combine::Sum, weight);
  store(tiles, peak, total, tiles.weighted_sum(weight, tiles.value, axis_bit(kColumnAxis)));
  return tiles.finish();
}

Tensor Attention::allocate_rows(std::initializer_list<Expr> more) const {
  std::vector sizes(queries_.sizes.begin(), queries_.sizes.end() - 1);
  sizes.insert(sizes.end(), more);
  return site_.lowering().allocate(DType::F32, site_.device(), Layout::contiguous(sizes));
}

double Attention::time_of_forward() const {
  const Spread own = spread();
  Tensor sums = allocate_rows({own.parts, values_.sizes[3]});
  if (!own.keys_of_part)
    sums = site_.lowering().allocate(queries_.dtype, sums.device, Layout::contiguous(sums.sizes));
  return site_.lowering().time_of(
      weigh_values(own, [&](Tiles& tiles, Value, Value total, Value sum) {
        tiles.body.store(sums, tiles.of_part(), sum * (1 / total));
      }));
}

void Attention::forward(const Tensor& result, const StoreRow& store_row) const {
  if (traced_values_ != values_.sizes)
    site_.lowering().check_sizes(HostFunction::CheckLength, traced_values_[2], keys_.sizes[2]);
  const Spread own = spread();
  if (own.keys_of_part) return forward_in_parts(own, result, store_row);
  add(weigh_values(own, [&](Tiles& tiles, Value peak, Value total, Value sum) {
    tiles.body.store(result, tiles.of_query(kValueAxis), normalised(sum, peak, total));
    store_row(tiles.row, peak, log_of_total(peak, total));
  }));
}

void Attention::forward_in_parts(const Spread& spread, const Tensor& result,
                                 const StoreRow& store_row) const {
  const Tensor peaks = allocate_rows({spread.parts});
  const Tensor totals = allocate_rows({spread.parts});
  const Tensor sums = allocate_rows({spread.parts, values_.sizes[3]});
  add(weigh_values(spread, [&](Tiles& tiles, Value peak, Value total, Value sum) {
    tiles.body.store(peaks, with(tiles.at, 3, tiles.part), peak);
    tiles.body.store(totals, with(tiles.at, 3, tiles.part), total);
    tiles.body.store(sums, tiles.of_part(), sum);
  }));
  const Tensor peak = allocate_rows({});
  const Tensor total = allocate_rows({});
  // It sums a tensor over the parts, each brought to the peak of the whole row.
  const auto merged = [&](Body& body, const Tensor& terms, const Position& at) {
    const Position row(at.begin(), at.begin() + 3);
    return Window(body, {spread.parts}).fold(Combine::Sum, [&](const Position& part) {
      Position own = at;
      own.insert(own.begin() + 3, part[0]);
      const Value lower = body.load(peaks, {own.begin(), own.begin() + 4});
      return select(equal(lower, -HUGE_VAL), 0,
                    body.load(terms, own) * exp(lower - body.load(peak, row)));
    });
  };
  site_.fill(peak, [&](Body& body, const Position& row) {
    return Window(body, {spread.parts}).fold(Combine::Max, [&](const Position& part) {
      return body.load(peaks, {row[0], row[1], row[2], part[0]});
    });
  });
  site_.fill(total, [&](Body& body, const Position& row) { return merged(body, totals, row); });
  site_.fill(result, [&](Body& body, const Position& at) {
    const Position row(at.begin(), at.end() - 1);
    return normalised(merged(body, sums, at), body.load(peak, row), body.load(total, row));
  });
  site_.loop(peak.sizes, [&](Body& body, const Position& row) {
    const Value top = body.load(peak, row);
    store_row(row, top, log_of_total(top, body.load(total, row)));
  });
}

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
