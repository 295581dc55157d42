#include "tiling/product.h"

#include <bit>

#include "support/containers.h"

namespace fw {
namespace {

constexpr int kMostDots = 4;
// Those who multiply run the ops between a dot and its rounding, and nothing overlaps that.
constexpr int kMostOpsBeforeRounding = 4;

AxisSet support_of_all(const Loop& loop, const std::vector<ValueId>& values) {
  AxisSet support = 0;
  for (const ValueId value : values) support |= loop.ops[value].support;
  return support;
}

bool find_factors(const Loop& loop, Product& product) {
  const Op& first = loop.ops[product.dots[0]];
  for (const int place : {0, 1}) {
    const ValueId shared = first.args[place];
    std::vector<ValueId> others;
    for (const ValueId dot : product.dots) {
      const auto [a, b, unused] = loop.ops[dot].args;
      if (loop.ops[dot].axes == first.axes && (a == shared || b == shared))
        others.push_back(a == shared ? b : a);
    }
    if (others.size() < product.dots.size()) continue;
    (place == 0 ? product.left : product.right) = {shared};
    (place == 0 ? product.right : product.left) = std::move(others);
    return true;
  }
  return false;
}

// In the order in which they lie in the memory of `factor`.
std::vector<int> in_order_of(const Loop& loop, AxisSet set, ValueId factor) {
  std::vector<int> axes = axes_in(set);
  if (axes.size() < 2) return axes;
  const Op* load = largest_load_for(loop, factor);
  if (load == nullptr) return axes;
  std::ranges::stable_sort(axes, std::greater<>(), [&](int axis) {
    return stride_along(load->index, axis).value_or(1)->hint;
  });
  return axes;
}

// Its length must not depend on the launch, and tiles must hold whole pieces.
bool can_be_piece(const Loop& loop, const Op& fold, const Product& product) {
  const auto length = loop.points(fold.axes).constant();
  return std::has_single_bit(fold.axes) && (fold.axes & set_of(product.columns)) != 0 && length &&
         *length <= kLongestPiece &&
         (product.columns.size() == 1 || std::has_single_bit(static_cast<uint64_t>(*length)));
}

bool classify_fold(const Loop& loop, const Op& fold, Product& product) {
  Passes& passes = product.passes;
  if (fold.is(OpKind::Scan)) return false;
  if (passes.piece_axis == kNone && can_be_piece(loop, fold, product))
    passes.piece_axis = std::countr_zero(fold.axes);
  if (passes.is_piece(fold)) return true;
  if (passes.serial == 0) passes.serial = fold.axes;
  AxisSet whole_groups = 0;
  for (const auto* group : {&product.batch, &product.rows, &product.columns})
    whole_groups |= product.folds(*group) ? set_of(*group) : 0;
  return fold.axes == whole_groups &&
         (product.folds(product.rows) || product.folds(product.columns));
}

// When a value of the epilogue can be known.
struct Readiness {
  bool needs_tile = false;
  bool needs_all_tiles = false;
};

bool classify_epilogue(const Loop& loop, Product& product) {
  Passes& passes = product.passes;
  for (const Op& op : loop.ops) {
    if (op.is(OpKind::Dot)) continue;
    if ((op.axes & loop.dot_axes()) != 0 || op.is_scatter()) return false;
    if (op.folds_axes() && !classify_fold(loop, op, product)) return false;
  }
  passes.roots.resize(1);
  std::vector<Readiness> readiness(loop.ops.size());
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    Readiness& ready = readiness[value];
    for_each_input(op, [&](ValueId input) {
      ready.needs_tile |= readiness[input].needs_tile;
      ready.needs_all_tiles |= readiness[input].needs_all_tiles;
    });
    if (op.is(OpKind::Dot) && (ready.needs_tile || ready.needs_all_tiles)) return false;
    const bool is_final = op.is_effect() && passes.serial != 0 && !passes.is_inner(op);
    if (is_final ? ready.needs_tile : ready.needs_all_tiles && op.axes != 0) return false;
    const bool spans_tiles = op.is(OpKind::Reduce) && !passes.is_piece(op);
    if (op.is_effect() || spans_tiles)
      (is_final ? passes.final_effects : passes.roots[0]).push_back(value);
    ready.needs_tile |= op.folds_axes();
    if (spans_tiles) ready = {.needs_all_tiles = true};
  }
  return true;
}

ValueId rounding_of(const Loop& loop, ValueId dot) {
  ValueId value = dot;
  for (int step = 0; step < kMostOpsBeforeRounding; ++step) {
    std::vector<ValueId> users;
    for (ValueId user = value + 1; user < loop.size(); ++user) {
      for_each_input(loop.ops[user], [&](ValueId input) {
        if (input == value) push_unique(users, user);
      });
    }
    if (users.size() != 1 || loop.ops[users[0]].kind < OpKind::Cast) return kNone;
    value = users[0];
    if (!is_half(loop.ops[value].dtype)) continue;
    const auto needed = loop.needed_by({value});
    for (ValueId other = 0; other < value; ++other) {
      if (needed[other] && other != dot && loop.ops[other].folds_axes()) return kNone;
    }
    return value;
  }
  return kNone;
}

std::vector<ValueId> roundings_of(const Loop& loop, const std::vector<ValueId>& dots) {
  std::vector<ValueId> rounded;
  for (const ValueId dot : dots) {
    rounded.push_back(rounding_of(loop, dot));
    if (rounded.back() == kNone || loop.ops[rounded.back()].dtype != loop.ops[rounded[0]].dtype)
      return {};
  }
  return rounded;
}

}  // namespace

std::vector<bool> needed_in_epilogue(const Loop& loop, const Product& product) {
  return loop.needed_by(product.passes.roots[0], OpKind::Dot);
}

const Op* largest_load_for(const Loop& loop, ValueId value) {
  const auto needed = loop.needed_by({value});
  const auto points = [&](const Op& op) { return loop.points(op.support)->hint; };
  const Op* largest = nullptr;
  for (ValueId id = 0; id <= value; ++id) {
    const Op& op = loop.ops[id];
    if (needed[id] && op.is(OpKind::Load) && (largest == nullptr || points(op) >= points(*largest)))
      largest = &op;
  }
  return largest;
}

std::optional<Product> find_product(const Loop& loop, bool is_transposed) {
  Product product;
  for (ValueId value = 0; value < loop.size(); ++value) {
    if (loop.ops[value].is(OpKind::Dot)) product.dots.push_back(value);
  }
  if (product.dots.empty() || count(product.dots) > kMostDots || !find_factors(loop, product))
    return std::nullopt;
  if (is_transposed) std::swap(product.left, product.right);

  const AxisSet kept = loop.all_axes() & ~loop.dot_axes();
  const AxisSet of_left = support_of_all(loop, product.left) & kept;
  const AxisSet of_right = support_of_all(loop, product.right) & kept;
  product.batch = axes_in(of_left & of_right);
  product.rows = in_order_of(loop, kept & ~of_right, product.left[0]);
  product.columns = in_order_of(loop, of_right & ~of_left, product.right[0]);
  product.depth = in_order_of(loop, loop.dot_axes(), product.left[0]);
  if (!classify_epilogue(loop, product)) return std::nullopt;

  std::stable_partition(product.columns.begin(), product.columns.end(),
                        [&](int axis) { return axis != product.passes.piece_axis; });
  product.rounded = roundings_of(loop, product.dots);
  return product;
}

}  // namespace fw
