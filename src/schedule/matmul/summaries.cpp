#include "schedule/matmul/summaries.h"

#include <cmath>
#include <map>

#include "ir/canonical.h"
#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "schedule/fusion/merge.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "tiling/estimate.h"
#include "tiling/plan.h"

namespace fw {
namespace {

constexpr int64_t kFewestElementsForAGathered = 16;
constexpr double kSlowdownWorthTheMemory = 1.1;

class Summariser {
 public:
  Summariser(Program& program, int position, const Gemm& gemm, const Target& target)
      : program_(program),
        position_(position),
        gemm_(gemm),
        target_(target),
        result_(gemm.result.buffer),
        columns_(gemm.result.sizes.back()) {}

  bool run(bool is_forced) {
    if (!find_readers()) return false;
    for (const int reader : readers_) {
      if (!rewrite(reader)) return false;
    }
    if (!summary_ || !fuse_summary()) return false;
    double before = estimate(program_, program_.nodes[position_], target_).ns;
    double after = 0;
    for (const auto& [reader, loops] : replacements_) {
      before += time_of(*program_.nodes[reader].loop());
      for (const Loop& loop : loops) after += time_of(loop);
    }
    return std::isfinite(after) && (is_forced || after < kSlowdownWorthTheMemory * before) &&
           install();
  }

 private:
  [[nodiscard]] double time_of(const Loop& loop) const {
    const auto found = estimate_kernel(loop, program_.buffers, target_);
    return found && !found->spills ? found->ns : HUGE_VAL;
  }
  [[nodiscard]] bool reads_result(const Op& op) const {
    return op.is(OpKind::Load) && op.buffer == result_;
  }
  [[nodiscard]] bool is_gather(const Op& op) const {
    return reads_result(op) && op.index->has_indirect;
  }

  // The matmul's work moves to its readers, so nothing up to them may change its operands.
  bool find_readers() {
    bool has_gather = false;
    bool is_mutated = false;
    for (int at = position_; at < count(program_.nodes); ++at) {
      const Node& node = program_.nodes[at];
      is_mutated |= node.mutates();
      const bool reads = contains(program_.reads(node), result_);
      if ((reads || at == position_) && (!node.waits.empty() || !node.signals.empty()))
        return false;
      if (!reads) continue;
      if (is_mutated || node.plain_loop() == nullptr || node.has_dot() ||
          std::ranges::any_of(node.writes(),
                              [&](BufferId id) { return program_.buffers[id].updates == result_; }))
        return false;
      readers_.push_back(at);
      has_gather |=
          std::ranges::any_of(node.loop()->ops, [&](const Op& op) { return is_gather(op); });
    }
    return has_gather;
  }

  // Stores a value that varies along `axes` in a new buffer, and gives the load of it.
  Op store(LoopBuilder& builder, ValueId value, AxisSet axes) {
    std::vector<Expr> sizes;
    std::vector<Expr> position;
    for (const int axis : axes_in(axes)) {
      sizes.push_back(builder.loop().extents[axis]);
      position.push_back(builder.loop().axis(axis));
    }
    const Layout layout = Layout::contiguous(sizes);
    const DType type = builder.op(value).dtype;
    Op access{.kind = OpKind::Store,
              .dtype = type,
              .args = {value, kNone, kNone},
              .buffer = program_.add({type, builder.loop().device, layout}),
              .index = layout.offset_of(position),
              .axes = axes};
    builder.add(access);
    return {.kind = OpKind::Load, .dtype = type, .buffer = access.buffer, .index = access.index};
  }

  // Takes what depends on the result out of a reader, which then loads those values.
  bool rewrite(int reader) {
    const Loop& loop = *program_.nodes[reader].loop();
    std::vector<Loop>& loops = replacements_[reader];
    std::map<ValueId, Op> loads;
    std::vector<ValueId> reductions;
    // A value is dense while it has an element for each that the loop reads of the result.
    std::vector<bool> is_dense(loop.ops.size());
    std::vector<bool> follows_gather(loop.ops.size());
    for (ValueId value = 0; value < loop.size(); ++value) {
      const Op& op = loop.ops[value];
      for_each_input(op, [&](ValueId input) {
        is_dense[value] = is_dense[value] || is_dense[input];
        follows_gather[value] = follows_gather[value] || follows_gather[input];
      });
      if (is_gather(op)) {
        const auto load = gather(loop, op, loops);
        if (!load) return false;
        loads[value] = *load;
        follows_gather[value] = true;
      } else if (reads_result(op)) {
        is_dense[value] = true;
        used_columns_ = std::max(used_columns_, mod(op.index, columns_)->range.high);
      } else if (is_dense[value] && op.is(OpKind::Reduce) && !follows_gather[value]) {
        reductions.push_back(value);
        is_dense[value] = false;
      } else if (is_dense[value] && (op.is_effect() || op.combines_axes())) {
        return false;
      }
    }
    if (!reductions.empty()) {
      if (summary_) return false;
      LoopBuilder builder(loop.device, loop.extents);
      const auto copies = copy_values(builder, loop, AxisMap::identity(loop), reductions);
      for (int i = 0; i < count(reductions); ++i)
        loads[reductions[i]] = store(builder, copies[i], loop.ops[reductions[i]].support);
      summary_ = canonical(std::move(builder).finish());
      summary_reader_ = reader;
      summary_place_ = count(loops);
      loops.emplace_back();
    }
    loops.push_back(canonical(rewritten(loop, [&](ValueId value, Op& op) {
      if (loads.contains(value)) op = loads[value];
      return std::nullopt;
    })));
    return !contains(loops.back().buffers_of(OpKind::Load), result_);
  }

  // Adds the loops that provide what `load` gathers, and gives the load of that.
  std::optional<Op> gather(const Loop& loop, const Op& load, std::vector<Loop>& loops) {
    const Expr points = loop.points(load.support);
    if (load.index->has_within || !is_in_range(load.index, gemm_.result.numel()) ||
        points->hint > gemm_.result.numel()->hint / kFewestElementsForAGathered)
      return std::nullopt;
    LoopBuilder positions(loop.device, loop.extents);
    LoopBuilder builder(loop.device, loop.extents);
    std::vector<ValueId> checked(loop.ops.size(), kNone);
    for (const ValueId value : indirects_in(load.index)) {
      const Op& check = loop.ops[value];
      const ValueId copy = copy_values(positions, loop, AxisMap::identity(loop), {value})[0];
      checked[value] =
          builder.add({.kind = OpKind::CheckIndex,
                       .dtype = check.dtype,
                       .args = {builder.add(store(positions, copy, check.support)), kNone, kNone},
                       .index = check.index,
                       .message = intern_message("")});
    }
    loops.push_back(canonical(std::move(positions).finish()));
    if (contains(loops.back().buffers_of(OpKind::Load), result_)) return std::nullopt;

    const Expr element = with_inputs({.index = load.index}, checked).index;
    const Expr row = floor_div(element, columns_);
    const bool is_one_in_each_row = !row->has_indirect && points * columns_ == gemm_.result.numel();
    const ValueId value = is_one_in_each_row ? masked_sum(builder, element, load.dtype)
                                             : computed_anew(builder, element);
    if (value == kNone) return std::nullopt;
    const Op stored = store(builder, value, load.support);
    (is_one_in_each_row ? masked_sums_ : loops).push_back(canonical(std::move(builder).finish()));
    return stored;
  }

  // This is the very number that the reductions see, as a loss near zero needs.
  ValueId masked_sum(LoopBuilder& builder, Expr element, DType type) {
    const AxisSet along = builder.add_axis(columns_);
    const Expr column = builder.loop().axis(builder.loop().rank() - 1);
    const auto number = [&](Expr e) {
      return builder.add({.kind = OpKind::Index, .dtype = DType::I32, .index = e});
    };
    const ValueId each = builder.add({.kind = OpKind::Load,
                                      .dtype = type,
                                      .buffer = result_,
                                      .index = floor_div(element, columns_) * columns_ + column});
    const ValueId is_it = builder.apply(OpKind::Eq, number(column), number(mod(element, columns_)));
    const ValueId term = builder.apply(OpKind::Select, is_it, builder.cast(each, DType::F32),
                                       builder.constant({}, DType::F32));
    used_columns_ = Range::kUnbounded;
    return builder.cast(sum(builder, term, along), type);
  }

  static ValueId sum(LoopBuilder& builder, ValueId term, AxisSet axes) {
    return builder.add({.kind = OpKind::Reduce,
                        .dtype = DType::F32,
                        .combine = Combine::Sum,
                        .args = {term, kNone, kNone},
                        .axes = axes});
  }

  ValueId computed_anew(LoopBuilder& builder, Expr element) const {
    const Loop matmul = gemm_.as_loop(program_.buffers);
    const Op& stored = matmul.ops.back();
    auto point = point_accessing(matmul, stored.index, stored.axes, element, gemm_.result.numel());
    if (!point) return kNone;
    for (const int axis : axes_in(matmul.dot_axes())) {
      point->sets[axis] = builder.add_axis(matmul.extents[axis]);
      point->values[axis] = builder.loop().axis(builder.loop().rank() - 1);
    }
    // The element's indirect values are the builder's, and must not be taken for the matmul's.
    std::vector<ValueId> copies(matmul.ops.size(), kNone);
    for (ValueId value = 0; value <= stored.args[0]; ++value) {
      Op op = with_inputs(matmul.ops[value], copies);
      op.index = substitute_axes(op.index, point->values);
      copies[value] = !op.is(OpKind::Dot)
                          ? builder.add(op)
                          : sum(builder,
                                builder.apply(OpKind::Mul, builder.cast(op.args[0], DType::F32),
                                              builder.cast(op.args[1], DType::F32)),
                                (*point)(op.axes));
    }
    return copies[stored.args[0]];
  }

  [[nodiscard]] std::optional<Loop> merged(const Loop& first, const Loop& second) const {
    for (Merged& each :
         merge_loops(first, second, program_.buffers, [&](BufferId id) { return id == result_; })) {
      auto* loop = std::get_if<Loop>(&each);
      if (loop != nullptr && has_tiling(*loop)) return std::move(*loop);
    }
    return std::nullopt;
  }

  bool fuse_summary() {
    Gemm used = gemm_;
    // A top-k's reductions leave out the columns after their last whole chunk.
    if (columns_.constant() && used_columns_ < columns_->number)
      used.right.sizes.back() = used.result.sizes.back() = used_columns_ + 1;
    std::optional<Loop> fused = summary_;
    for (const Loop& loop : masked_sums_) fused = fused ? merged(*fused, loop) : fused;
    fused = fused ? merged(used.as_loop(program_.buffers), *fused) : fused;
    if (fused) replacements_[summary_reader_][summary_place_] = std::move(*fused);
    return fused.has_value();
  }

  // A masked sum runs with the summary, which so waits for the gather's positions. Returns false if
  // those need the summary in turn.
  bool install() {
    std::vector<Node> nodes;
    std::vector<Node> waiting;
    std::vector<bool> is_missing(program_.buffers.size());
    for (const auto& [reader, loops] : replacements_) {
      for (const Loop& loop : loops) {
        for (const BufferId id : loop.buffers_of(OpKind::Store)) is_missing[id] = true;
      }
    }
    const auto is_ready = [&](const Node& node) {
      return std::ranges::none_of(program_.reads(node),
                                  [&](BufferId id) { return is_missing[id]; });
    };
    for (int at = 0; at < count(program_.nodes); ++at) {
      const Node& old = program_.nodes[at];
      if (!replacements_.contains(at)) {
        if (!waiting.empty() && (old.loop() == nullptr || !is_ready(old))) return false;
        if (at != position_) nodes.push_back(old);
        continue;
      }
      std::vector<int> origins = old.origins;
      extend(origins, program_.nodes[position_].origins);
      sort_unique(origins);
      for (const Loop& loop : replacements_[at]) waiting.push_back({loop, origins});
      for (auto next = std::ranges::find_if(waiting, is_ready); next != waiting.end();
           next = std::ranges::find_if(waiting, is_ready)) {
        for (const BufferId id : next->writes()) is_missing[id] = false;
        nodes.push_back(std::move(*next));
        waiting.erase(next);
      }
    }
    if (waiting.empty()) program_.nodes = std::move(nodes);
    return waiting.empty();
  }

  Program& program_;
  int position_;
  const Gemm& gemm_;
  const Target& target_;
  BufferId result_;
  Expr columns_;
  int64_t used_columns_ = 0;  // No reduction reads a later column than this.
  std::vector<int> readers_;
  std::map<int, std::vector<Loop>> replacements_;  // These loops take a reader's place.
  std::optional<Loop> summary_;                    // It has the reductions of the result.
  int summary_reader_ = kNone;
  int summary_place_ = kNone;
  std::vector<Loop> masked_sums_;
};

}  // namespace

bool summarise_matmul(Program& program, int position, const Target& target, bool is_forced) try {
  const auto gemm = Gemm::of(program.nodes[position].call());
  if (!gemm) return false;
  const View& result = gemm->result;
  if (!result.addresses_like(Layout::contiguous(result.sizes)) || result.offset != 0 ||
      result.sizes.back().constant().value_or(INT64_MAX) > INT32_MAX)
    return false;
  return Summariser(program, position, *gemm, target).run(is_forced);
} catch (const Overflow&) {
  return false;
}

}  // namespace fw
