#pragma once

#include <cmath>

#include "ir/tile_program.h"
#include "lower/helpers/attention.h"

namespace fw {

// The body of one tile program, with queries as its rows.
class Attention::Tiles {
 public:
  static constexpr int kBatchAxis = kPartAxis + 1;
  static constexpr int kSharedHeadAxis = kPartAxis + 2;
  static constexpr int kGroupAxis = kPartAxis + 3;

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

}  // namespace fw
