#include "lower/helpers/attention.h"

#include <cmath>

#include "lower/helpers/attention_tiles.h"

namespace fw {
namespace {

// A forward with fewer items than this splits its keys, into parts of at least so many.
constexpr int64_t kItemsToFill = 128;
constexpr int64_t kFewestKeysOfPart = 256;
constexpr int64_t kKeysOfTile = 128;

// A row that is masked entirely has a peak of -inf.
Value normalised(Value sum, Value peak, Value total) {
  return select(equal(peak, -HUGE_VAL), 0, sum * (1 / total));
}
Value log_of_total(Value peak, Value total) {
  return select(equal(peak, -HUGE_VAL), peak, peak + log(total));
}

}  // namespace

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

}  // namespace fw
