#include "tiling/attention/analysis.h"

#include <algorithm>
#include <bit>

#include "support/containers.h"
#include "tiling/matmul/operands.h"

namespace fw {
namespace {

class Analysis {
 public:
  Analysis(const Loop& loop, const std::vector<Buffer>& buffers)
      : loop_(loop), buffers_(buffers), follows_scores_(following_scores(loop)) {}

  std::optional<TileProgram> run() && {
    if (loop_.rank() < kFirstBatchAxis || !sort_ops() || !find_operands() || !find_softmax() ||
        !sort_effects())
      return std::nullopt;
    find_column_values();
    find_staged_loads();
    return std::move(found_);
  }

 private:
  static bool agree(ValueId& known, ValueId other) {
    if (known == kNone) known = other;
    return known == other;
  }

  bool sort_ops() {
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      if (op.is(OpKind::Scan) || op.is_scatter() || (op.is(OpKind::Store) && op.in_bits))
        return false;
      if (op.is(OpKind::Shortcut)) {
        if (!agree(found_.is_whole, op.args[0])) return false;
        found_.shortcuts.push_back(value);
      } else if (op.is(OpKind::Score)) {
        if (!found_.scores.empty() && op.mask != found_.is_live) return false;
        found_.is_live = op.mask;
        found_.scores.push_back(value);
      } else if (op.removes_axes() && !carry(value)) {
        return false;
      }
    }
    if (streamed_ == 0) streamed_ = axis_bit(kColumnAxis);
    found_.streams_columns = has_axis(streamed_, kColumnAxis);
    const AxisSet batch = loop_.all_axes() & ~first_axes(kFirstBatchAxis);
    found_.batch_axes = axes_in(batch & ~streamed_);
    found_.outer_axes = axes_in(batch & streamed_);
    return (streamed_ & ~batch & ~axis_bit(kColumnAxis)) == 0;
  }

  bool carry(ValueId value) {
    const Op& op = loop_.ops[value];
    if (streamed_ != 0 && op.axes != streamed_) return false;
    streamed_ = op.axes;
    const bool along_columns = has_axis(op.axes, kColumnAxis);
    (op.is(OpKind::Dot) ? found_.dots
     : along_columns    ? found_.row_reductions
                        : found_.tile_sums)
        .push_back(value);
    return op.dtype == DType::F32 && (loop_.ops[op.args[0]].support & kHeadAxes) == 0 &&
           (along_columns ? op.combine == Combine::Sum || op.combine == Combine::Max
                          : op.combine == Combine::Sum && op.is(OpKind::Reduce));
  }

  [[nodiscard]] std::optional<TileOperand> as_operand(ValueId value, int line, int inner) const {
    const Op& op = loop_.ops[value];
    const auto pitch = stride_along(op.index, line);
    const auto step = stride_along(op.index, inner);
    const AxisSet others = first_axes(kFirstBatchAxis) & ~axis_bit(line) & ~axis_bit(inner);
    if (!op.is(OpKind::Load) || op.mask != kNone || op.index->has_indirect ||
        op.index->has_within || !pitch || !step || (op.support & others) != 0)
      return std::nullopt;
    const Expr start = op.index - *pitch * loop_.axis(line) - *step * loop_.axis(inner);
    const int vector = kCopiedBytes / size_of(op.dtype);
    const bool is_aligned = !buffers_.empty() && buffers_[op.buffer].aligned && *step == 1 &&
                            is_multiple(*pitch, vector) && is_multiple(start, vector);
    const bool is_streamed = ((op.support | axis_bit(line)) & streamed_) != 0;
    return TileOperand{value, line, inner, start, *pitch, *step, is_streamed, is_aligned};
  }

  bool add_operand(ValueId value, int line, AxisSet head) {
    if (!std::has_single_bit(head) || (head & kHeadAxes) == 0 || !is_head_width(loop_.points(head)))
      return false;
    const auto operand = as_operand(value, line, std::countr_zero(head));
    if (!operand) return false;
    const auto known = std::ranges::find(found_.operands, value, &TileOperand::load);
    if (known != found_.operands.end()) return known->line_axis == line;
    found_.operands.push_back(*operand);
    return true;
  }

  bool find_operands() {
    return std::ranges::all_of(found_.scores,
                               [&](ValueId score) {
                                 const Op& op = loop_.ops[score];
                                 return add_operand(op.args[0], kRowAxis, op.axes) &&
                                        add_operand(op.args[1], kColumnAxis, op.axes);
                               }) &&
           std::ranges::all_of(found_.dots, [&](ValueId dot) {
             const Op& op = loop_.ops[dot];
             return add_operand(op.args[1], kColumnAxis, op.support & kHeadAxes);
           });
  }

  [[nodiscard]] bool is_carried(ValueId value) const {
    return loop_.ops[value].removes_axes() && !loop_.ops[value].is(OpKind::Score);
  }

  // No step can use what is still being carried, but for an online softmax's peak.
  bool find_softmax() {
    found_.exponential = softmax_exponential(loop_);
    const ValueId difference =
        found_.exponential == kNone ? kNone : loop_.ops[found_.exponential].args[0];
    if (difference != kNone) {
      const auto [x, shift, unused] = loop_.ops[difference].args;
      if (loop_.ops[shift].combine == Combine::Max && loop_.ops[shift].args[0] == x)
        found_.peak = shift;
    }
    std::erase(found_.row_reductions, found_.peak);
    std::vector<bool> is_late(loop_.ops.size());
    for (ValueId value = 0; value < loop_.size(); ++value) {
      bool needs_late = false;
      for_each_input(loop_.ops[value], [&](ValueId input) { needs_late |= is_late[input]; });
      if (needs_late && loop_.ops[value].removes_axes()) return false;
      is_late[value] = is_carried(value) ||
                       (needs_late && (found_.peak == kNone || value != found_.exponential));
    }
    is_late_ = std::move(is_late);
    if (found_.peak == kNone) return true;
    const std::vector<bool> linear = linear_in(loop_, found_.exponential);
    const auto is_rescalable = [&](ValueId sum) -> bool {
      return loop_.ops[sum].combine == Combine::Sum && linear[loop_.ops[sum].args[0]];
    };
    return std::ranges::all_of(found_.dots, is_rescalable) &&
           std::ranges::all_of(found_.row_reductions, is_rescalable);
  }

  bool sort_effects() {
    for (const ValueId value : loop_.effects()) {
      const Op& op = loop_.ops[value];
      const AxisSet inner = op.axes & (kHeadAxes | axis_bit(kColumnAxis));
      if ((op.axes & streamed_) == 0 && !follows_scores_[value]) {
        found_.final_effects.push_back(value);
        if (std::popcount(inner) > 1) return false;
      } else {
        found_.step_effects.push_back(value);
        const bool stores = op.is(OpKind::Store);
        if (is_late_[value] || (op.axes & kHeadAxes) != 0 ||
            (stores && (found_.peak != kNone || found_.is_live != kNone)))
          return false;
      }
    }
    return true;
  }

  void find_column_values() {
    std::vector<bool> loads(loop_.ops.size());
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      if (follows_scores_[value] || op.is_effect() || is_late_[value] ||
          (op.support & (kTileAxes | kHeadAxes)) != axis_bit(kColumnAxis))
        continue;
      loads[value] = op.is(OpKind::Load);
      for_each_input(op, [&](ValueId input) { loads[value] = loads[value] || loads[input]; });
      if (loads[value] && !op.is(OpKind::Shortcut)) found_.column_values.push_back(value);
    }
    const std::vector<bool> needed = found_.needed_in_step(loop_, false);
    std::erase_if(found_.column_values, [&](ValueId value) { return !needed[value]; });
  }

  [[nodiscard]] bool is_shared(const Op& bias) const {
    constexpr int kFewestUses = 4;
    return kFewestUses * loop_.points(bias.support)->hint <=
           loop_.points(loop_.all_axes() & ~kHeadAxes)->hint;
  }

  // Accumulators hold pairs of columns, which ldmatrix delivers for 16-bit elements.
  void find_staged_loads() {
    const std::vector<bool> needed = found_.needed_in_step(loop_, false);
    const std::vector<bool> is_always_needed = found_.needed_in_step(loop_, true);
    for (ValueId value = 0; value < loop_.size(); ++value) {
      const Op& op = loop_.ops[value];
      if (!needed[value] || !is_half(op.dtype) || (op.support & kTileAxes) != kTileAxes) continue;
      for (const int line : {kRowAxis, kColumnAxis}) {
        auto operand = as_operand(value, line, kRowAxis + kColumnAxis - line);
        if (!operand) continue;
        // An item of one step would spend more on fetching a tile than on reading it directly.
        const bool is_direct =
            operand->is_streamed && loop_.extents[kColumnAxis]->hint <= kMaskBlock;
        if (!operand->is_aligned && is_shared(op) &&
            (is_direct ? line == kRowAxis : operand->step == 1))
          found_.unaligned_biases.push_back(*operand);
        if (!operand->is_aligned || (is_direct && is_shared(op))) continue;
        operand->is_only_for_masked_tiles = !is_always_needed[value] && operand->is_streamed;
        found_.operands.push_back(*operand);
      }
    }
  }

  const Loop& loop_;
  const std::vector<Buffer>& buffers_;
  std::vector<bool> follows_scores_;
  std::vector<bool> is_late_;  // Such a value is known only after the last step.
  AxisSet streamed_ = 0;
  TileProgram found_;
};

}  // namespace

const TileOperand& TileProgram::operand(ValueId load) const {
  return *std::ranges::find(operands, load, &TileOperand::load);
}

std::vector<ValueId> TileProgram::step_roots(const Loop& loop) const {
  std::vector<ValueId> roots = step_effects;
  for (const auto* carried : {&dots, &row_reductions, &tile_sums}) {
    for (const ValueId value : *carried) push_unique(roots, loop.ops[value].args[0]);
  }
  return roots;
}

std::vector<bool> TileProgram::needed_in_step(const Loop& loop, bool in_whole_tile) const {
  std::vector<bool> needed(loop.ops.size());
  for (const ValueId root : step_roots(loop)) needed[root] = true;
  for (ValueId value = loop.size() - 1; value >= 0; --value) {
    const Op& op = loop.ops[value];
    if (!needed[value] || op.removes_axes() || contains(column_values, value)) continue;
    if (op.is(OpKind::Shortcut)) {
      needed[op.args[in_whole_tile ? 1 : 2]] = true;
    } else {
      for_each_input(op, [&](ValueId input) { needed[input] = true; });
    }
  }
  return needed;
}

std::vector<ValueId> TileProgram::invariants(const Loop& loop, AxisSet axes) const {
  const std::vector<bool> needed = needed_in_step(loop, false);
  std::vector<bool> varies = following_scores(loop);
  std::vector<ValueId> found;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    varies[value] =
        varies[value] || (op.support & axes) != 0 || op.is_effect() || op.is(OpKind::Shortcut);
    for_each_input(op, [&](ValueId input) { varies[value] = varies[value] || varies[input]; });
    if (needed[value] && !varies[value]) found.push_back(value);
  }
  return found;
}

bool TileProgram::is_transposed(const Loop& loop) const {
  if (exponential == kNone) return false;
  const ValueId shift = loop.ops[loop.ops[exponential].args[0]].args[1];
  return has_axis(loop.ops[shift].support, kColumnAxis);
}

std::optional<TileProgram> find_tile_program(const Loop& loop, const std::vector<Buffer>& buffers) {
  return Analysis(loop, buffers).run();
}

int inner_axis_of(const Op& effect) {
  const AxisSet inner = effect.axes & (kHeadAxes | axis_bit(kColumnAxis));
  return inner == 0 ? kNone : std::countr_zero(inner);
}

}  // namespace fw
