// Rewrites the points of a store, one to one, until they form a box with no mask and the index is
// linear. Boxes that are the digits of one number cover a range.

#include "userkernel/coverage.h"

#include <bit>

#include "support/containers.h"
#include "support/error.h"
#include "symbolic/polynomial.h"

namespace fw::triton {
namespace {

using Kind = Expr::Kind;

constexpr int kMostRewrites = 64;
constexpr int kMostNewAxes = 4;  // One rewrite adds at most so many.

// The elements start + sum(stride * i), for each i below its extent.
struct Box {
  struct Side {
    Expr stride;
    Expr extent;
    bool operator==(const Side&) const = default;
  };
  Expr start;
  std::vector<Side> sides;
};

// Unlike substitute(), it replaces atoms of any kind.
Expr with_atoms(Expr e, const std::vector<std::pair<Expr, Expr>>& replacements) {
  for (const auto& [atom, replacement] : replacements) {
    if (e == atom) return replacement;
  }
  const auto is_in_it = [&](const auto& pair) { return (pair.first->axes & e->axes) != 0; };
  if (e.is(Kind::Axis) || std::ranges::none_of(replacements, is_in_it)) return e;
  const auto part = [&](int i) { return with_atoms(e->operands[i], replacements); };
  if (e.is(Kind::Div)) return floor_div(part(0), part(1));
  if (e.is(Kind::Mod)) return mod(part(0), part(1));
  if (e.is(Kind::Min)) return min(part(0), part(1));
  if (e.is(Kind::Max)) return max(part(0), part(1));
  Expr result = e.constant_term();
  for (const auto& [coefficient, monomial] : e.terms()) {
    Expr term = coefficient;
    for (const Expr factor : monomial.factors()) term *= with_atoms(factor, replacements);
    result += term;
  }
  return result;
}

class Points {
 public:
  Points(const PlacedStore& store, Assumptions& assumptions)
      : assumptions_(assumptions), extents_(store.access->extents) {
    parts_.push_back(without_assumptions(store.index));
    for (const Expr term : store.access->mask.terms) parts_.push_back(without_assumptions(term));
  }

  std::optional<Box> as_box() && {
    for (int step = 0; step < kMostRewrites && count(extents_) + kMostNewAxes <= kMaxAxes; ++step) {
      if (!(drop_true_mask() || split_mask() || narrow() || reverse() || join() || unswizzle() ||
            split() || assume_mask()))
        break;
    }
    if (parts_.size() > 1) return std::nullopt;
    Box box{parts_[0], {}};
    for (const int id : live_axes()) {
      const auto stride = stride_along(parts_[0], id);
      if (!stride) return std::nullopt;
      box.start = box.start - *stride * axis(id);
      if (*stride == 0 && assumptions_.is_equal(extents_[id], 1)) continue;
      box.sides.push_back({*stride, extents_[id]});
    }
    return box.start.is_size() ? std::optional(box) : std::nullopt;
  }

 private:
  [[nodiscard]] Expr axis(int id) const { return Expr::axis(id, extents_[id]); }
  [[nodiscard]] std::vector<int> live_axes() const {
    std::vector<int> live;
    for (int id = 0; id < count(extents_); ++id) {
      if (extents_[id] != 1) live.push_back(id);
    }
    return live;
  }
  // Gives the axis that adopt() will add after `skipped` others.
  [[nodiscard]] Expr future_axis(Expr extent, int skipped = 0) const {
    return Expr::axis(count(extents_) + skipped, extent);
  }
  [[nodiscard]] std::vector<Expr> replaced(const std::vector<std::pair<Expr, Expr>>& atoms) const {
    std::vector<Expr> parts = parts_;
    for (Expr& part : parts) part = with_atoms(part, atoms);
    return parts;
  }
  static bool uses(const std::vector<Expr>& parts, int id) {
    return std::ranges::any_of(parts, [&](Expr part) { return has_axis(part->axes, id); });
  }
  void adopt(std::vector<Expr> parts, std::initializer_list<int> gone,
             std::initializer_list<Expr> added) {
    parts_ = std::move(parts);
    for (const int id : gone) extents_[id] = 1;
    extents_.insert(extents_.end(), added);
  }
  template <class Wanted>
  [[nodiscard]] std::vector<Expr> atoms(Wanted is_wanted) const {
    std::vector<Expr> found;
    for (const Expr part : parts_) {
      for_each_part(part, [&](Expr atom) {
        if (!atom.is_size() && is_wanted(atom)) push_unique(found, atom);
      });
    }
    return found;
  }

  template <class Holds>
  bool drop_mask_if(Holds holds) {
    const auto found = std::find_if(parts_.begin() + 1, parts_.end(), holds);
    if (found == parts_.end()) return false;
    parts_.erase(found);
    return true;
  }
  bool drop_true_mask() { return drop_mask_if(is_nonnegative); }
  // This is tried last, because it ties the proof to sizes like the traced ones.
  bool assume_mask() {
    return drop_mask_if([&](Expr term) { return assumptions_.is_nonnegative(term); });
  }

  // Staying below a minimum, such as the end of a program's share of the rows, is two conditions.
  bool split_mask() {
    for (size_t place = 1; place < parts_.size(); ++place) {
      const auto both = as_minimum(parts_[place]);
      if (!both) continue;
      parts_[place] = both->first;
      parts_.push_back(both->second);
      return true;
    }
    return false;
  }

  // A mask on one axis alone shortens that axis.
  bool narrow() {
    for (size_t place = 1; place < parts_.size(); ++place) {
      const std::vector<int> used = axes_in(parts_[place]->axes);
      const auto stride = used.size() == 1 ? stride_along(parts_[place], used[0]) : std::nullopt;
      if (!stride) continue;
      const int id = used[0];
      const bool limits = (*stride)->hint < 0;
      const Expr step = limits ? -*stride : *stride;
      if (!assumptions_.is_nonnegative(step - 1)) continue;
      const Expr steps = floor_div(parts_[place] - *stride * axis(id), step);
      const Expr first = limits ? 0 : -steps;
      const Expr length = limits ? steps + 1 : extents_[id] - first;
      if (!assumptions_.is_nonnegative(extents_[id] - length) ||
          !assumptions_.is_nonnegative(length))
        continue;
      parts_.erase(parts_.begin() + static_cast<int>(place));
      adopt(replaced({{axis(id), first + future_axis(length)}}), {id}, {length});
      return true;
    }
    return false;
  }

  void walk_backwards(int id) { parts_ = replaced({{axis(id), extents_[id] - 1 - axis(id)}}); }

  // An axis along which the index falls is walked backwards.
  bool reverse() {
    return std::ranges::any_of(live_axes(), [&](int id) {
      if (stride_along(parts_[0], id).value_or(0)->hint >= 0) return false;
      walk_backwards(id);
      return true;
    });
  }

  // Two axes that appear only as outer * extent + inner become one.
  bool join() {
    std::vector<std::pair<int, int>> pairs;
    for (const Expr sum : atoms([](Expr e) { return e.is(Kind::Sum); })) {
      const auto groups = by_variable(sum);
      for (const auto& [scale, inner] : groups) {
        if (!inner.is(Kind::Axis)) continue;
        const Expr above = scale * inner->operands[0];
        for (const Strided& outer : groups) {
          if (outer.scale == above && std::has_single_bit(outer.variable->axes) &&
              outer.variable->axes != inner->axes)
            push_unique(pairs,
                        {std::countr_zero(outer.variable->axes), static_cast<int>(inner->number)});
        }
      }
    }
    return std::ranges::any_of(pairs, [&](auto pair) { return join(pair.first, pair.second); });
  }

  bool join(int outer, int inner) {
    const Expr extent = extents_[outer] * extents_[inner];
    const Expr whole = future_axis(extent);
    auto parts = replaced({{axis(inner), whole - axis(outer) * extents_[inner]}});
    if (uses(parts, outer)) {
      // A quotient of the two may have been simplified to one of `outer` alone.
      const Expr high = floor_div(whole, extents_[inner]);
      const Expr low = mod(whole, extents_[inner]);
      parts = replaced({{axis(outer), high}, {axis(inner), low}});
      bool is_still_split = false;
      for (const Expr part : parts)
        for_each_part(part, [&](Expr e) { is_still_split |= e == high || e == low; });
      if (is_still_split) return join_as_grouped_id(std::move(parts), outer, inner);
    }
    adopt(std::move(parts), {inner, outer}, {extent});
    return true;
  }

  // A band as large as `inner` makes `outer` the band's number, which only unswizzle() removes.
  bool join_as_grouped_id(std::vector<Expr> parts, int outer, int inner) {
    if (atoms([](Expr e) { return e.is(Kind::Min); }).empty()) return false;
    Points joined = *this;
    joined.adopt(std::move(parts), {inner, outer}, {extents_[outer] * extents_[inner]});
    joined.narrow();
    if (!joined.unswizzle()) return false;
    parts_ = std::move(joined.parts_);
    extents_ = std::move(joined.extents_);
    return true;
  }

  // An axis that is divided becomes its quotient and its remainder.
  bool split() {
    for (const Expr atom : atoms([](Expr e) { return e.is(Kind::Div) || e.is(Kind::Mod); })) {
      if (!atom->operands[1].is_size()) continue;
      for (const auto& [scale, variable] : by_variable(atom->operands[0])) {
        const bool falls = scale->hint < 0;
        const auto inner = exact_div(atom->operands[1], falls ? -scale : scale);
        if (!variable.is(Kind::Axis) || !inner || *inner == 1 ||
            !assumptions_.is_nonnegative(*inner - 1))
          continue;
        const int id = static_cast<int>(variable->number);
        if (falls) walk_backwards(id);  // Only a numerator that rises comes apart.
        const Expr outer = exact_div(extents_[id], *inner).value_or(ceil_div(extents_[id], *inner));
        const Expr whole = future_axis(outer) * *inner + future_axis(*inner, 1);
        auto parts = replaced({{floor_div(variable, *inner), future_axis(outer)},
                               {mod(variable, *inner), future_axis(*inner, 1)},
                               {variable, whole}});
        if (outer * *inner != extents_[id]) parts.push_back(extents_[id] - 1 - whole);
        adopt(std::move(parts), {id}, {outer, *inner});
        return true;
      }
    }
    return false;
  }

  // Grouped program ids walk `rows` by `columns` tiles in bands of `band` rows, of which the last
  // may have fewer. With that height h, the tile's column is (id % (band * columns)) / h, and its
  // row within the band is that numerator, or the id itself, modulo h.
  bool unswizzle() {
    for (const Expr height : atoms([](Expr e) { return e.is(Kind::Min); })) {
      const bool is_first = height->operands[0].is_size();
      const Expr band = height->operands[is_first ? 0 : 1];
      const Expr left = height->operands[is_first ? 1 : 0];
      for (const auto& [scale, group] : by_variable(left)) {
        if (!group.is(Kind::Div) || !group->operands[0].is(Kind::Axis) || scale != -band) continue;
        const Expr id = group->operands[0];
        const Expr rows = left + band * group;
        const auto columns = exact_div(group->operands[1], band);
        if (!rows.is_size() || !columns || !columns->is_size() ||
            !assumptions_.is_nonnegative(band - 1) ||
            !assumptions_.is_equal(rows * *columns, extents_[id->number]))
          continue;
        const Expr place = mod(id, group->operands[1]);
        for (const Expr counted : {place, id}) {
          auto parts = replaced({{mod(counted, height), future_axis(rows) - band * group},
                                 {floor_div(place, height), future_axis(*columns, 1)}});
          if (uses(parts, static_cast<int>(id->number))) continue;
          adopt(std::move(parts), {static_cast<int>(id->number)}, {rows, *columns});
          return true;
        }
      }
    }
    return false;
  }

  Assumptions& assumptions_;
  std::vector<Expr> extents_;
  std::vector<Expr> parts_;  // The index, and then the terms of the mask.
};

// Joins sides that walk as one, and leaves the rest in the order of their strides.
void simplify(Box& box, Assumptions& assumptions) {
  std::erase_if(box.sides, [](const Box::Side& side) { return side.extent == 1; });
  std::ranges::stable_sort(box.sides, {}, [](const Box::Side& side) {
    return std::pair(side.stride->hint, side.extent->hint);
  });
  std::vector<Box::Side> joined;
  for (const Box::Side& side : box.sides) {
    if (!joined.empty() &&
        assumptions.is_equal(side.stride, joined.back().stride * joined.back().extent)) {
      joined.back().extent *= side.extent;
    } else {
      joined.push_back(side);
    }
  }
  box.sides = std::move(joined);
}

// Joins both into one box, if `b` carries on where `a` ends along one side.
std::optional<Box> united(Box a, Box b, Assumptions& assumptions) {
  // A side of one element has no stride of its own.
  for (Box* box : {&a, &b}) {
    if (box->sides.empty() || box->sides[0].stride != 1)
      box->sides.insert(box->sides.begin(), {1, 1});
  }
  if (a.sides.size() == b.sides.size() + 1) b.sides.push_back({a.sides.back().stride, 1});
  if (a.sides.size() != b.sides.size()) return std::nullopt;
  for (size_t i = 0; i < a.sides.size(); ++i) {
    Box both = a;
    both.sides[i].extent = b.sides[i].extent;
    if (both.sides != b.sides ||
        !assumptions.is_equal(b.start - a.start, a.sides[i].stride * a.sides[i].extent))
      continue;
    both.sides[i].extent += a.sides[i].extent;
    simplify(both, assumptions);
    return both;
  }
  return std::nullopt;
}

}  // namespace

bool write_each_element_once(const std::vector<PlacedStore>& stores, Expr numel,
                             Assumptions& assumptions) try {
  std::vector<Box> boxes;
  for (const PlacedStore& store : stores) {
    auto box = store.access->mask.is_exact ? Points(store, assumptions).as_box() : std::nullopt;
    if (!box) return false;
    simplify(*box, assumptions);
    boxes.push_back(std::move(*box));
  }
  std::ranges::sort(boxes, {}, [](const Box& box) { return box.start->hint; });
  for (int second = 1; second < count(boxes); ++second) {
    for (int first = 0; first < second; ++first) {
      auto both = united(boxes[first], boxes[second], assumptions);
      if (!both) continue;
      boxes[first] = std::move(*both);
      boxes.erase(boxes.begin() + second);
      second = 0;
    }
  }
  if (boxes.size() != 1 || boxes[0].sides.size() > 1) return false;
  const Box::Side side = boxes[0].sides.empty() ? Box::Side{1, 1} : boxes[0].sides[0];
  return assumptions.is_equal(boxes[0].start, 0) && assumptions.is_equal(side.stride, 1) &&
         assumptions.is_equal(side.extent, numel);
} catch (const Error&) {
  return false;  // An Expr has refused to overflow.
}

}  // namespace fw::triton
