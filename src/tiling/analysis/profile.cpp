#include "tiling/analysis/profile.h"

#include <bit>
#include <cmath>
#include <map>

#include "support/containers.h"
#include "tiling/analysis/register_tiles.h"

namespace fw {
namespace {

constexpr double kL1Bytes = 32 << 10;
constexpr double kBurstBytes = 64;
constexpr double kOpsOfAtomic = 40;
constexpr int64_t kShortestTiledExtent = 16;

double buffer_bytes(const Buffer& buffer) { return traffic_of(buffer.layout, buffer.dtype); }

// Bits are stored plainly only where a vector fills whole bytes.
bool needs_atomics(const Op& op, const Mapping& mapping, const Loop& loop) {
  if (!op.in_bits || !op.is(OpKind::Store)) return false;
  if (mapping.vector_width < 8 || stride_along(op.index, mapping.vector_axis) != 1) return true;
  return mapping.shift == 0 && !is_multiple(op.index - loop.axis(mapping.vector_axis), 8);
}

// Counts the ops that merge the SIMD lanes or threads which share a sub-row or a row.
double merging_cost(const Traversal& traversal, const Target& target, bool is_subrow_reduction) {
  const Mapping& mapping = traversal.mapping;
  if (!target.is_gpu) return 4.0 * mapping.vector_width * std::log2(mapping.vector_width);
  const int threads = is_subrow_reduction ? mapping.subrow_vectors : traversal.reduction_threads;
  return threads * (3 * std::log2(threads) + (threads > 32 ? 10 : 0));
}

// Gives the distance between windows that start at a fraction of one axis, and 1 for all else.
int64_t window_step(Expr atom, int axis) {
  if (!atom.is(Expr::Kind::Div) || atom->axes != axis_bit(axis)) return 1;
  const int64_t step = std::abs(stride_along(atom->operands[0], axis).value_or(1)->hint);
  return std::max<int64_t>(1, step / std::max<int64_t>(1, atom->operands[1]->hint));
}

}  // namespace

bool is_worth_keeping(const Op& op) { return info(op.kind).cost >= 8; }

std::vector<std::vector<ValueId>> values_worth_keeping(const Loop& loop, const Passes& passes,
                                                       int vector_axis) {
  std::vector<std::vector<ValueId>> kept(passes.count());
  std::vector<bool> is_kept(loop.ops.size());
  for (int pass = 0; pass < passes.count(); ++pass) {
    const auto now = needed_in_pass(loop, passes, pass, is_kept);
    for (int later = passes.count() - 1; later > pass; --later) {
      const auto then = needed_in_pass(loop, passes, later, is_kept);
      for (ValueId id = 0; id < loop.size(); ++id) {
        const Op& op = loop.ops[id];
        if (now[id] && then[id] && !is_kept[id] && is_worth_keeping(op) && vector_axis != kNone &&
            has_axis(op.support, vector_axis))
          push_unique(kept[pass], id);
      }
    }
    for (const ValueId id : kept[pass]) is_kept[id] = true;
  }
  return kept;
}

int state_words(const Loop& loop, const Op& reduction) {
  const auto words = [](DType type) { return size_of(type) == 8 ? 2 : 1; };
  const int value = words(loop.ops[reduction.args[0]].dtype);
  if (reduction.args[1] != kNone) return value + words(reduction.dtype);
  return reduction.combine == Combine::M2 ? 2 * value : value;
}

Profile::Profile(const Loop& loop, const Passes& passes, const std::vector<Buffer>& buffers)
    : loop(loop), passes(passes), buffers(buffers), passes_using_(loop.ops.size()) {
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (!op.is_access()) continue;
    const double bytes = points(op.support) * size_of(op.dtype) / (op.in_bits ? 8 : 1);
    accesses.push_back({value, bytes, std::min(bytes, buffer_bytes(buffers[op.buffer])),
                        size_of(op.dtype), op.is(OpKind::Store)});
  }
  for (int pass = 0; passes.count() > 1 && pass < passes.count(); ++pass) {
    const auto needed = needed_in_pass(loop, passes, pass);
    for (ValueId value = 0; value < loop.size(); ++value)
      passes_using_[value] += needed[value] ? 1 : 0;
  }
}

double Profile::points(AxisSet axes) const {
  double total = 1;
  for (int axis = 0; axis < loop.rank(); ++axis) {
    if (has_axis(axes, axis)) total *= static_cast<double>(loop.extents[axis]->hint);
  }
  return total;
}

int64_t Profile::stride(const Access& access, int axis) const {
  const Expr index = loop.ops[access.value].index;
  if (axis == kNone || !has_axis(index->axes, axis)) return 0;
  if (const auto step = stride_along(index, axis)) return std::abs((*step)->hint);
  // Under a division or a clamp, the factor outside it still says how far apart neighbours are.
  int64_t least = INT64_MAX;
  for (const Term& term : index.terms()) {
    if (has_axis(term.monomial->axes, axis))
      least = std::min(least, std::abs(term.coefficient) * window_step(term.monomial, axis));
  }
  return least;
}

int Profile::best_vector_axis() const {
  if (passes.subrow_axis != kNone) return passes.subrow_axis;
  if (const int axis = register_tile > 0 ? unit_stride_axis(loop, passes) : kNone; axis != kNone)
    return axis;
  const bool must_be_rows =
      passes.has_column_reductions || (passes.reduced != 0 && !passes.has_ordered_scatter &&
                                       std::ranges::none_of(loop.ops, &Op::combines_axes));
  const AxisSet among = must_be_rows ? passes.reduced : loop.all_axes();
  int best = std::bit_width(among) - 1;
  double best_weight = 0;
  for (int axis = best; axis >= 0; --axis) {
    if (!has_axis(among, axis)) continue;
    double weight = 0;
    for (const Access& access : accesses) {
      const auto step = static_cast<double>(stride(access, axis));
      // A pointwise kernel can stage its loads but not its stores.
      const double share = access.is_store ? (passes.reduced == 0 ? 8 : 1.1) : 1;
      if (step != 0) weight += share * access.footprint / (step * step);
    }
    if (weight > best_weight) std::tie(best, best_weight) = std::pair(axis, weight);
  }
  return best;
}

const Access* Profile::leading(int axis, bool among_stores) const {
  const Access* best = nullptr;
  for (const Access& access : accesses) {
    if (axis == kNone || stride_along(loop.ops[access.value].index, axis) != 1) continue;
    if (among_stores && !access.is_store) continue;
    if (best == nullptr || access.bytes > best->bytes) best = &access;
  }
  return best;
}

Mapping Profile::mapping_along(int vector_axis) const {
  Mapping mapping{.vector_axis = vector_axis, .register_tile = register_tile};
  const auto list = [&](int axis) {
    (has_axis(passes.reduced, axis) ? mapping.reduction_axes : mapping.parallel_axes)
        .push_back(axis);
  };
  // The rows of one batch follow each other.
  for (const AxisSet among : {passes.batch, loop.all_axes() & ~passes.batch}) {
    for (const int axis : axes_in(among)) {
      if (axis != vector_axis) list(axis);
    }
  }
  if (vector_axis != kNone) list(vector_axis);
  return mapping;
}

std::optional<Transposition> Profile::transposed_loads(const Mapping& mapping,
                                                       int most_staged) const {
  const auto is_long = [&](int axis) { return loop.extents[axis]->hint >= kShortestTiledExtent; };
  if (passes.reduced != 0 || passes.has_atomics || mapping.vector_axis == kNone ||
      !is_long(mapping.vector_axis))
    return std::nullopt;
  Transposition found;
  for (const Access& access : accesses) {
    const Op& op = loop.ops[access.value];
    const bool crosses =
        stride(access, mapping.vector_axis) >= kShortestTiledExtent && access.footprint > kL1Bytes;
    if (access.is_store || !crosses || op.in_bits || op.mask != kNone || op.index->has_indirect)
      continue;
    for (const int axis : mapping.parallel_axes) {
      const bool fits = found.tile_axis == kNone || found.tile_axis == axis;
      if (!fits || !is_long(axis) || stride(access, axis) != 1) continue;
      found.tile_axis = axis;
      if (count(found.staged) < most_staged) found.staged.push_back(access.value);
    }
  }
  return found.staged.empty() ? std::nullopt : std::optional(std::move(found));
}

int Profile::live_words(int vector_axis) const {
  std::vector<int> born(loop.ops.size(), kNone);
  std::vector<int> crossing(passes.count());
  std::vector<int> last_use(loop.ops.size(), kNone);
  std::vector<bool> known(loop.ops.size());
  for (int pass = 0; pass < passes.count(); ++pass) {
    const auto needed = needed_in_pass(loop, passes, pass, known);
    for (ValueId value = 0; value < loop.size(); ++value) {
      if (!needed[value]) continue;
      if (!known[value]) born[value] = pass;
      known[value] = true;
      last_use[value] = pass;
    }
  }
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Index) || vector_axis == kNone || !has_axis(op.support, vector_axis))
      continue;
    for (int pass = born[value]; pass < last_use[value]; ++pass) {
      crossing[pass] += size_of(op.dtype) == 8 ? 2 : 1;
    }
  }
  return crossing.empty() ? 0 : std::ranges::max(crossing);
}

int Profile::column_words(bool with_full_reductions) const {
  int words = 0;
  for (const Op& op : loop.ops) {
    if (passes.is_column_reduction(op) && (with_full_reductions || !passes.is_full_reduction(op)))
      words += state_words(loop, op);
  }
  return words;
}

double Profile::cost_of(const Op& op, const Target& target) const {
  double cost = info(op.kind).cost;
  if (op.is(OpKind::Reduce) && op.combine >= Combine::ArgMax)
    cost = op.combine >= Combine::OnlineMax && !target.is_gpu ? 8 : 4;
  if (op.combine == Combine::LogAddExp || op.combine == Combine::RoughLogAddExp)
    cost = info(OpKind::Exp).cost + info(OpKind::Log1p).cost;
  // A bitonic sort compares each element so many times, at about two instructions a word.
  if (op.combine == Combine::Sort) cost = std::pow(std::log2(points(op.axes)) + 0.5, 2) * 1.5;
  if (op.index->has_division) cost += 4;
  const DType type = op.args[0] != kNone && !op.is_effect() ? loop.ops[op.args[0]].dtype : op.dtype;
  if (size_of(type) == 8) cost *= !target.is_gpu && op.kind > OpKind::Rsqrt ? 10 : 2;
  return cost;
}

double Profile::least_traffic() const {
  std::map<BufferId, double> fetched;
  for (const Access& access : accesses)
    fetched[loop.ops[access.value].buffer] += access.footprint * spacing(access);
  double total = 0;
  for (const auto& [id, bytes] : fetched) total += std::min(bytes, buffer_bytes(buffers[id]));
  return total;
}

int Profile::streams(bool with_stores) const {
  const double whole = points(loop.all_axes());
  return static_cast<int>(std::ranges::count_if(accesses, [&](const Access& access) {
    return (with_stores || !access.is_store) && 2 * access.bytes >= whole * access.element_size;
  }));
}

Profile::Work Profile::count_ops(const Traversal& traversal, const Target& target,
                                 const std::vector<int>& repeats) const {
  const Mapping& mapping = traversal.mapping;
  const double whole = points(loop.all_axes());
  const double rows = points(loop.all_axes() & ~passes.reduced);
  Work total;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    const AxisSet varies = op.support | op.axes;
    double runs = (varies & passes.reduced) != 0
                      ? whole * repeats[value]
                      : rows * traversal.reduction_threads * traversal.cluster;
    const bool per_element = mapping.vector_axis != kNone && has_axis(varies, mapping.vector_axis);
    if (!per_element && (!mapping.is_along_rows() || passes.is_inner(op))) {
      runs /= target.is_gpu ? mapping.vector_width
                            : mapping.vector_width * mapping.unroll / (target.vector_bytes / 4.0);
    }
    if (varies == 0) total.scalar_ops += runs * cost_of(op, target);
    total.ops +=
        runs * (cost_of(op, target) + (needs_atomics(op, mapping, loop) ? kOpsOfAtomic : 0));
    if (passes.is_subrow_reduction(op))
      total.ops += points(op.support) * merging_cost(traversal, target, true);
    if ((passes.has_column_reductions || (target.is_gpu && mapping.is_along_rows())) &&
        op.is(OpKind::Reduce) && op.axes == passes.reduced)
      total.ops += rows * merging_cost(traversal, target, false);
  }
  return total;
}

double Profile::spacing(const Access& access) const {
  const Op& op = loop.ops[access.value];
  double least = kBurstBytes / access.element_size;
  for (const int axis : axes_in(op.index->axes))
    least = std::min(least, static_cast<double>(stride(access, axis)));
  return op.index->axes == 0 || op.in_bits ? 1 : std::max(1.0, least);
}

double Profile::refetches(const Access& access, const Mapping& mapping) const {
  std::vector<int> order = mapping.parallel_axes;
  extend(order, mapping.reduction_axes);
  std::erase(order, mapping.vector_axis);
  order.push_back(mapping.vector_axis);
  double between_uses = access.element_size;
  double times = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (has_axis(loop.ops[access.value].support, *axis)) {
      between_uses *= points(axis_bit(*axis));
    } else if (between_uses > kL1Bytes) {
      times *= points(axis_bit(*axis));
    }
  }
  return times;
}

Profile::Work Profile::work(const Traversal& traversal, const Target& target,
                            double rows_in_flight) const {
  const Mapping& mapping = traversal.mapping;
  std::vector<int> repeats(loop.ops.size(), 1);
  if (!traversal.resident || traversal.reloads || !target.is_gpu) {
    for (ValueId value = 0; value < loop.size(); ++value) {
      if (traversal.resident && !target.is_gpu && is_worth_keeping(loop.ops[value])) continue;
      repeats[value] = std::max(1, passes_using_[value]);
    }
  }
  Work total = count_ops(traversal, target, repeats);
  if (passes.has_column_reductions) {
    // Each split stores its accumulators for the second launch. Unless they are in registers, every
    // row does, and that is far slower than the cache could be.
    const double times = traversal.resident || !target.is_gpu
                             ? 2.0 * traversal.column_parts
                             : 4 * points(loop.all_axes() & ~passes.reduced);
    const double bytes = times * points(passes.reduced) * 4 * column_words(!target.is_gpu);
    const bool overflows = passes.batch != 0 && bytes > static_cast<double>(target.cache_bytes);
    (overflows ? total.memory_bytes : total.cache_bytes) += bytes;
  }
  const double line_bytes = target.is_gpu ? 32 : 64;
  const double rows = points(loop.all_axes() & ~passes.reduced);
  std::vector<std::pair<BufferId, double>> fetched;
  for (const Access& access : accesses) {
    const Op& op = loop.ops[access.value];
    auto entry = std::ranges::find(fetched, op.buffer, &std::pair<BufferId, double>::first);
    if (entry == fetched.end()) entry = fetched.insert(fetched.end(), {op.buffer, 0});
    // Elements that lie far apart each take a whole burst of memory.
    const double fresh = std::min(access.footprint * spacing(access),
                                  buffer_bytes(buffers[op.buffer]) - entry->second);
    entry->second += fresh;
    // A CPU reads a line before it writes to it.
    total.memory_bytes += fresh * (access.is_store && !target.is_gpu ? 2 : 1);
    if (access.footprint <= kL1Bytes) continue;

    const bool is_large = access.footprint > static_cast<double>(target.cache_bytes);
    const int64_t step = stride(access, mapping.vector_axis);
    double again = std::max(0.0, access.bytes - fresh);
    if (step != 0 && !access.is_store) {
      const double broadcast = access.bytes * (refetches(access, mapping) - 1);
      if (passes.is_inner(op) || passes.reduced == 0) {
        (is_large && !traversal.in_strips ? total.memory_bytes : again) += broadcast;
      }
    }
    const double walked = access.bytes * std::min(1.0, rows_in_flight / rows);
    const bool is_staged = contains(traversal.staged, access.value);
    (walked > static_cast<double>(target.cache_bytes) ? total.memory_bytes : again) +=
        is_staged ? 0 : access.bytes * (repeats[access.value] - 1);
    if (step > 1 && !is_staged) {
      const double overfetch =
          std::min(static_cast<double>(step), line_bytes / access.element_size);
      // The rest of each line is for later rows, and a CPU loses it if one row overflows the cache.
      const bool is_lost = !target.is_gpu &&
                           points(axis_bit(mapping.vector_axis)) * line_bytes * target.threads >
                               static_cast<double>(target.cache_bytes) &&
                           static_cast<double>(step) * access.element_size >= line_bytes &&
                           is_large;
      (is_lost ? total.memory_bytes : again) +=
          access.bytes * (overfetch - 1) * (access.is_store ? 2 : 1);
    }
    total.cache_bytes += again;
  }
  return total;
}

}  // namespace fw
