#include "schedule/attention/block_masks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <utility>
#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "schedule/attention/neighbours.h"
#include "support/containers.h"
#include "tiling/attention/analysis.h"

namespace fw {
namespace {

// A score with this added has no weight beside one without. Float16's lowest number is below it.
constexpr double kMaskedBelow = -60000;
constexpr double kLeastScaleOfMask = 1.0 / 64;
constexpr int kMostStepsToAConstant = 3;
// A block's own coordinates take axes that no loop has.
constexpr int kSpareAxis = 60;

bool is_masking(const Loop& loop, ValueId value) {
  return real_constant(loop, value) <= kMaskedBelow;
}

// A condition under which a score is kept, or an addend that may mask it.
struct Mask {
  ValueId value;
  bool keeps_if = true;
};

class BlockMasks {
 public:
  // The softmax's rows are the loop's.
  BlockMasks(Program& program, const std::vector<const Loop*>& writers, Loop loop)
      : program_(program),
        writers_(writers),
        loop_(std::move(loop)),
        follows_(following_scores(loop_)),
        builder_(loop_.device, loop_.extents) {}

  // Gives the loops that summarise, and then the tile program. It gives none if nothing changes.
  std::vector<Loop> run() && {
    const ValueId exponential = softmax_exponential(loop_);
    const auto [x, shift, unused] = loop_.ops[loop_.ops[exponential].args[0]].args;
    find_masks(x);
    if (masks_.empty() || !vanishes_with(exponential)) return {};
    Bounds all{truth(true), truth(true)};
    for (const Mask& mask : masks_)
      all = both(all, mask.keeps_if ? bounds_of(mask.value) : negated(bounds_of(mask.value)));
    // A row that is masked entirely has equal weights, or NaN that spreads to every key.
    if (has_finite_mask_ || loop_.ops[shift].is(OpKind::Load))
      all.may = builder_.apply(OpKind::Or, all.may, has_masked_row());
    const bool may_be_whole = all.must != truth(false);
    copy_ops(builder_, loop_, AxisMap::identity(loop_),
             [&](ValueId source, Op& op) -> std::optional<ValueId> {
               if (op.is(OpKind::Score)) op.mask = all.may;
               const auto mask = std::ranges::find(masks_, source, &Mask::value);
               if (mask == masks_.end() || !may_be_whole) return std::nullopt;
               const ValueId known = op.dtype == DType::Bool ? truth(mask->keeps_if)
                                                             : builder_.constant({}, op.dtype);
               return builder_.apply(OpKind::Shortcut, all.must, known, builder_.add(op));
             });
    loops_.push_back(std::move(builder_).finish());
    return std::move(loops_);
  }

 private:
  // Whether a condition may hold somewhere in a block, and whether it must hold everywhere.
  struct Bounds {
    ValueId may;
    ValueId must;
  };
  // It gives a table's element, from loop_'s values at `point`, which varies `within` one element.
  using Summarise = std::function<ValueId(LoopBuilder&, const AxisMap& point, AxisSet within)>;

  // Takes the masks of a choice between `value` and a masking constant, and gives that value.
  ValueId unmasked_branch(const Op& op) {
    for (const int masked : {1, 2}) {
      if (!op.is(OpKind::Select) || follows_[op.args[0]] || !is_masking(loop_, op.args[masked]))
        continue;
      masks_.push_back({op.args[0], masked == 2});
      has_finite_mask_ |= std::isfinite(real_constant(loop_, op.args[masked]));
      return op.args[3 - masked];
    }
    return kNone;
  }

  void find_masks(ValueId value) {
    const Op& op = loop_.ops[value];
    const auto [a, b, c] = op.args;
    if (const ValueId branch = unmasked_branch(op); branch != kNone) return find_masks(branch);
    const bool clamps = op.is(OpKind::Max) && is_masking(loop_, b);
    has_finite_mask_ |= clamps;
    if (op.is(OpKind::Add)) {
      find_masks(a);
      find_masks(b);
    } else if (clamps || (op.is(OpKind::Cast) && is_float(loop_.ops[a].dtype)) ||
               (op.is(OpKind::Mul) && follows_[a] &&
                real_constant(loop_, b) >= kLeastScaleOfMask)) {
      find_masks(a);
    } else if (!follows_[value] && may_mask(value)) {
      masks_.push_back({value});
      has_finite_mask_ = true;
    }
  }

  // A tensor from elsewhere may be a mask, and is worth a look if several scores share each
  // element.
  [[nodiscard]] bool may_mask(ValueId addend) const {
    const Op& op = loop_.ops[addend];
    if (!has_axis(op.support, kColumnAxis) ||
        2 * loop_.points(op.support)->hint > loop_.points(loop_.all_axes() & ~kHeadAxes)->hint)
      return false;
    if (op.is(OpKind::Load) && op.index->has_indirect) return false;
    return (op.is(OpKind::Load) && writers_[op.buffer] == nullptr) ||
           has_masking_constant(loop_, loop_.needed_by({addend}), kMostStepsToAConstant);
  }

  // Before fusion, the constant is written by a loop of its own.
  [[nodiscard]] bool has_masking_constant(const Loop& loop, const std::vector<bool>& among,
                                          int steps) const {
    for (ValueId value = 0; value < loop.size(); ++value) {
      if (!among[value]) continue;
      const Op& op = loop.ops[value];
      const Loop* writer = op.is(OpKind::Load) && steps > 0 ? writers_[op.buffer] : nullptr;
      if (is_masking(loop, value) ||
          (writer != nullptr && !writer->is_tile_program() &&
           has_masking_constant(*writer, std::vector<bool>(writer->ops.size(), true), steps - 1)))
        return true;
    }
    return false;
  }

  [[nodiscard]] bool vanishes_with(ValueId exponential) const {
    std::vector<bool> zeros(loop_.ops.size());
    for (ValueId value = 0; value < loop_.size() && masks_.size() == 1; ++value) {
      const Op& op = loop_.ops[value];
      zeros[value] = op.is(OpKind::Select) && op.args[0] == masks_[0].value &&
                     real_constant(loop_, op.args[masks_[0].keeps_if ? 2 : 1]) == 0;
    }
    const std::vector<bool> vanishes = linear_in(loop_, exponential, zeros);
    const ValueId peak = loop_.ops[loop_.ops[exponential].args[0]].args[1];
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      if (op.is(OpKind::Store) && follows_[value]) return false;
      if (!op.removes_axes() || op.is(OpKind::Score) || value == peak) continue;
      if (op.combine != Combine::Sum || !vanishes[op.args[0]]) return false;
    }
    return true;
  }

  ValueId truth(bool holds) {
    return builder_.constant(Scalar::of_integer(holds ? 1 : 0), DType::Bool);
  }
  Bounds combined(OpKind kind, Bounds a, Bounds b) {
    return {builder_.apply(kind, a.may, b.may), builder_.apply(kind, a.must, b.must)};
  }
  Bounds both(Bounds a, Bounds b) { return combined(OpKind::And, a, b); }
  Bounds negated(Bounds a) {
    return {builder_.apply(OpKind::Not, a.must), builder_.apply(OpKind::Not, a.may)};
  }

  [[nodiscard]] bool is_constant_on_blocks(const Op& op) const {
    std::vector<Expr> point = loop_.axes();
    for (const int axis : {kRowAxis, kColumnAxis}) {
      point[axis] = kMaskBlock * Expr::axis(axis, ceil_div(loop_.extents[axis], kMaskBlock)) +
                    Expr::axis(kSpareAxis + axis, kMaskBlock);
    }
    bool is_constant = substitute_axes(op.index, point)->axes < axis_bit(kSpareAxis);
    for_each_input(
        op, [&](ValueId input) { is_constant = is_constant && is_constant_on_blocks(input); });
    return is_constant;
  }
  [[nodiscard]] bool is_constant_on_blocks(ValueId value) const {
    if ((loop_.ops[value].support & kTileAxes) == 0) return true;
    const auto known = constant_on_blocks_.find(value);
    if (known != constant_on_blocks_.end()) return known->second;
    return constant_on_blocks_[value] = is_constant_on_blocks(loop_.ops[value]);
  }

  // Tells whether an integer is linear along rows and along columns, so that corners bound it.
  [[nodiscard]] bool is_linear(ValueId value) const {
    const Op& op = loop_.ops[value];
    const auto [a, b, c] = op.args;
    if ((op.support & kTileAxes) == 0) return true;
    if (op.is(OpKind::Index) || op.is(OpKind::Test))
      return !op.index->has_indirect && stride_along(op.index, kRowAxis) &&
             stride_along(op.index, kColumnAxis);
    if (op.is(OpKind::Lt) || op.is(OpKind::Le))
      return is_integer(loop_.ops[a].dtype) && is_linear(a) && is_linear(b);
    if (op.dtype != DType::I64 && op.dtype != DType::I32) return false;
    if (op.is(OpKind::Add) || op.is(OpKind::Sub)) return is_linear(a) && is_linear(b);
    return op.is(OpKind::Cast) && loop_.ops[a].dtype == DType::I32 && is_linear(a);
  }

  Bounds at_corners(ValueId condition) {
    Bounds found{truth(false), truth(true)};
    for (int corner = 0; corner < 4; ++corner) {
      AxisMap map = AxisMap::identity(loop_);
      for (const int axis : {kRowAxis, kColumnAxis}) {
        const Expr first = kMaskBlock * floor_div(loop_.axis(axis), kMaskBlock);
        map.values[axis] =
            (corner >> axis) % 2 == 0 ? first : min(first + kMaskBlock, loop_.extents[axis]) - 1;
      }
      const ValueId holds = copy_values(builder_, loop_, map, {condition})[0];
      found = {builder_.apply(OpKind::Or, found.may, holds),
               builder_.apply(OpKind::And, found.must, holds)};
    }
    return found;
  }

  // A BlockMask's table is a load that is constant on blocks. It has summarised the rest already.
  [[nodiscard]] bool has_table() const {
    const std::vector<bool> needed = loop_.needed_by({masks_[0].value});
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      if (needed[value] && op.is(OpKind::Load) && (op.support & kTileAxes) == kTileAxes &&
          is_constant_on_blocks(value))
        return true;
    }
    return false;
  }

  Bounds bounds_of(ValueId value) {
    const Op& op = loop_.ops[value];
    if (op.dtype == DType::Bool) {
      if (is_constant_on_blocks(value)) {
        const ValueId holds = copy_values(builder_, loop_, AxisMap::identity(loop_), {value})[0];
        return {holds, holds};
      }
      if (op.is(OpKind::Not)) return negated(bounds_of(op.args[0]));
      if (op.is(OpKind::And) || op.is(OpKind::Or)) {
        const Bounds first = bounds_of(op.args[0]);
        return combined(op.kind, first, bounds_of(op.args[1]));
      }
      if (is_linear(value)) return at_corners(value);
    }
    if (has_table()) return {truth(true), truth(false)};
    const ValueId state = builder_.add(
        tabulate(op.support, {kMaskBlock, kMaskBlock}, false,
                 [&](LoopBuilder& table, const AxisMap& point, AxisSet within) {
                   const ValueId own = copy_values(table, loop_, point, {value})[0];
                   const ValueId changes_nothing =
                       op.dtype == DType::Bool ? own : compare(table, OpKind::Eq, own, 0);
                   return table.apply(OpKind::Add,
                                      reduce(table, Combine::Max, keeps(table, own, true), within),
                                      reduce(table, Combine::Min, changes_nothing, within));
                 }));
    return {compare(builder_, OpKind::Ne, state, 0), compare(builder_, OpKind::Eq, state, 2)};
  }

  static ValueId compare(LoopBuilder& builder, OpKind kind, ValueId value, double number) {
    const DType type = math_type(builder.op(value).dtype);
    return builder.apply(
        kind, builder.cast(value, type),
        builder.constant(convert(Scalar::of_real(number), DType::F64, type), type));
  }
  static ValueId keeps(LoopBuilder& builder, ValueId mask, bool keeps_if) {
    const bool is_condition = builder.op(mask).dtype == DType::Bool;
    if (is_condition && keeps_if) return mask;
    return builder.apply(OpKind::Not,
                         is_condition ? mask : compare(builder, OpKind::Le, mask, kMaskedBelow));
  }
  static ValueId reduce(LoopBuilder& builder, Combine combine, ValueId value, AxisSet axes) {
    return builder.add({.kind = OpKind::Reduce,
                        .dtype = DType::I32,
                        .combine = combine,
                        .args = {builder.cast(value, DType::I32), kNone, kNone},
                        .axes = axes});
  }

  // Adds a loop that fills a table, and gives the load of it. An element stands for `sides` rows
  // and columns, and perhaps for all parts. The table has only the axes in `support`.
  Op tabulate(AxisSet support, std::array<Expr, 2> sides, bool spans_parts,
              const Summarise& summarise) {
    LoopBuilder table(loop_.device, {});
    AxisMap point = AxisMap::onto(std::vector<Expr>(loop_.extents.size()));
    std::vector<int> axes = axes_in(support & ~kTileAxes);
    extend(axes, axes_in(support & kTileAxes));
    Layout layout;
    std::vector<Expr> stored_at;
    std::vector<Expr> read_at;
    AxisSet within = 0;
    for (const int axis : axes) {
      const Expr extent = loop_.extents[axis];
      const Expr side = axis == kPartAxis && spans_parts ? extent
                        : axis > kColumnAxis             ? 1
                                                         : sides[axis];
      layout.sizes.push_back(side == extent ? 1 : ceil_div(extent, side));
      table.add_axis(layout.sizes.back());
      within |= table.add_axis(side);
      stored_at.push_back(table.loop().axis(table.loop().rank() - 2));
      read_at.push_back(side == extent ? 0 : floor_div(loop_.axis(axis), side));
      point.values[axis] =
          min(stored_at.back() * side + table.loop().axis(table.loop().rank() - 1), extent - 1);
    }
    layout = Layout::contiguous(layout.sizes);
    const BufferId buffer = program_.add({DType::I32, loop_.device, layout});
    table.add({.kind = OpKind::Store,
               .dtype = DType::I32,
               .args = {summarise(table, point, within), kNone, kNone},
               .buffer = buffer,
               .index = layout.offset_of(stored_at),
               .axes = table.loop().all_axes() & ~within});
    loops_.push_back(canonical(std::move(table).finish()));
    return {.kind = OpKind::Load,
            .dtype = DType::I32,
            .buffer = buffer,
            .index = layout.offset_of(read_at)};
  }

  // A part that is masked entirely has no weight beside the row's other parts.
  ValueId has_masked_row() {
    AxisSet support = 0;
    for (const Mask& mask : masks_) support |= loop_.ops[mask.value].support;
    Op is_kept = tabulate(
        support, {1, loop_.extents[kColumnAxis]}, true,
        [&](LoopBuilder& table, const AxisMap& point, AxisSet within) {
          ValueId all = kNone;
          for (const Mask& mask : masks_)
            all = table.both(all, keeps(table, copy_values(table, loop_, point, {mask.value})[0],
                                        mask.keeps_if));
          return reduce(table, Combine::Max, all, within);
        });
    if (has_axis(support, kRowAxis)) {
      is_kept = tabulate(
          is_kept.index->axes, {kMaskBlock, 1}, false,
          [&, row = is_kept](LoopBuilder& table, const AxisMap& point, AxisSet within) mutable {
            row.index = substitute_axes(row.index, point.values);
            return reduce(table, Combine::Min, table.add(row), within);
          });
    }
    return compare(builder_, OpKind::Eq, builder_.add(is_kept), 0);
  }

  Program& program_;
  const std::vector<const Loop*>& writers_;
  Loop loop_;
  std::vector<bool> follows_;
  LoopBuilder builder_;
  std::vector<Mask> masks_;
  bool has_finite_mask_ = false;
  mutable std::map<ValueId, bool> constant_on_blocks_;
  std::vector<Loop> loops_;
};

}  // namespace

std::vector<const Loop*> writing_loops(const std::vector<Node>& nodes, int buffers) {
  std::vector<const Loop*> writers(buffers);
  for (const Node& node : nodes) {
    for (const BufferId id : node.writes()) writers[id] = node.loop();
  }
  return writers;
}

std::vector<Loop> with_blocks_skipped(Program& program, const std::vector<const Loop*>& writers,
                                      const Loop& loop) {
  const auto found = find_tile_program(loop, {});
  if (!found || found->exponential == kNone || found->is_live != kNone ||
      found->is_whole != kNone ||
      std::max(loop.extents[kRowAxis]->hint, loop.extents[kColumnAxis]->hint) <= 2 * kMaskBlock)
    return {loop};
  const bool turns = found->is_transposed(loop);
  const auto turned = [&](const Loop& own) { return turns ? with_tiles_transposed(own) : own; };
  std::vector<Loop> loops = BlockMasks(program, writers, turned(loop)).run();
  if (loops.empty()) return {loop};
  loops.back() = turned(loops.back());
  return loops;
}

Program skip_masked_blocks(Program program) {
  if (std::ranges::none_of(program.nodes, &Node::is_tile_program)) return program;
  const std::vector<const Loop*> writers = writing_loops(program.nodes, count(program.buffers));
  expand_tile_programs(
      program, [&](const Loop& loop) { return with_blocks_skipped(program, writers, loop); });
  return program;
}

}  // namespace fw
