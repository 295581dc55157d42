#include "codegen/cuda/partials.h"

#include <bit>

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kWidestStore = 16;
constexpr int64_t kManySplits = 1024;
constexpr int64_t kMostUnrolledTrips = 256;

}  // namespace

Partials::Partials(EntryWriter& writer, Expr splits)
    : w_(writer),
      effects_(w_.passes.has_column_reductions ? w_.passes.column_effects
                                               : w_.passes.final_effects),
      axes_(w_.passes.has_column_reductions ? w_.tiling.reduction_axes : w_.tiling.parallel_axes),
      splits_(splits),
      partials_(splits * w_.loop.points(w_.passes.batch)) {
  for (Accumulator& a :
       w_.passes.has_column_reductions ? w_.body.column_accumulators() : w_.body.accumulators_of(0))
    (is_full_reduction(a) ? full_reductions : spread).push_back(std::move(a));
  const auto spans_axes = [&](ValueId effect) {
    return (w_.loop.ops[effect].axes & ~w_.passes.batch) != 0;
  };
  if (spread.empty() && std::ranges::none_of(effects_, spans_axes) &&
      std::ranges::none_of(w_.passes.batched_effects, spans_axes))
    axes_.clear();
  points_ = w_.elements(axes_);
}

bool Partials::is_full_reduction(const Accumulator& accumulator) const {
  return w_.passes.is_full_reduction(w_.loop.ops[accumulator.first]);
}

std::vector<Accumulator> Partials::all() const {
  std::vector<Accumulator> both = spread;
  extend(both, full_reductions);
  return both;
}

std::pair<std::string, Expr> Partials::locate(const Accumulator& accumulator, Expr split,
                                              const Point& point) {
  Expr offset = 0;
  Expr end = 0;
  for (const Accumulator& a : all()) {
    if (a.first == accumulator.first) offset = end;
    const Expr states = (is_full_reduction(a) ? 1 : points_) * partials_;
    end += ceil_div(states * w_.body.bytes_per_element(a), kWidestStore) * kWidestStore;
  }
  w_.code.workspace_bytes = end;
  return {cat("reinterpret_cast<", w_.body.accumulator_type(w_.loop.ops[accumulator.first], 1),
              "*>(workspace + ", w_.text(offset, point), ")"),
          is_full_reduction(accumulator) ? split
                                         : split * points_ + w_.body.position_among(point, axes_)};
}

std::string Partials::state(const Accumulator& accumulator, Expr split, const Point& point) {
  const auto [states, position] = locate(accumulator, split, point);
  return cat("(*fw::global(", states, " + ", w_.text(position, point), "))");
}

void Partials::store(const Accumulator& accumulator, Expr split, const Point& point,
                     Expr reduction_thread, const std::string& value) {
  std::vector<std::string> conditions = {cat(w_.text(reduction_thread, point), " == 0")};
  if (!point.valid.empty()) conditions.push_back(point.valid);
  w_.body.for_live_elements(point, conditions,
                            cat(state(accumulator, split, point), " = ", value, ";"));
  w_.body.flush();
}

// Stored one by one, a warp's states would touch each of their sectors up to eight times.
void Partials::store_vector(const Accumulator& accumulator, Expr split, const Point& point,
                            Expr reduction_thread, const std::string& states) {
  const auto [start, position] = locate(accumulator, split, point);
  const Expr first = Point::at_first_element(position);
  const bool is_aligned_run = point.vector_width > 1 && point.live.empty() &&
                              position == first + point.element() &&
                              is_multiple(first, point.vector_width);
  if (!is_aligned_run) return store(accumulator, split, point, reduction_thread, states + "[e]");
  w_.body.flush();
  w_.out.line("if (", point.exists_and(cat(w_.text(reduction_thread, point), " == 0")),
              ") fw::store_states(", start, " + ", w_.text(first, point), ", ", states, ");");
}

void Partials::write_second_launch() {
  const std::vector<ValueId>& batched = w_.passes.batched_effects;
  if (batched.empty() || !effects_.empty()) write_merging_launch(0, effects_);
  if (!batched.empty()) write_merging_launch(w_.passes.batch, batched);
}

// Such a launch has a thread for each point of the result and every few splits.
void Partials::write_merging_launch(AxisSet batch, const std::vector<ValueId>& effects) {
  std::vector<Accumulator> merged = all();
  std::erase_if(merged, [&](const Accumulator& a) {
    return w_.passes.is_batched(w_.loop.ops[a.first]) != (batch != 0);
  });
  std::vector<int> batch_axes = w_.tiling.parallel_axes;
  batch_axes.resize(std::popcount(batch));
  std::vector<int> axes = batch_axes;
  extend(axes, axes_);
  const Expr points = w_.elements(axes);
  const Expr splits = batch != 0 ? splits_ : partials_;

  const int threads = splits->hint > kManySplits && w_.loop.dot_axes() != 0 ? 1024 : 256;
  const int64_t least_width =
      std::min(power_of_two_above(points->hint),
               std::clamp<int64_t>(power_of_two_below(points->hint / 128), 4, 32));
  const int depth =
      static_cast<int>(std::min(power_of_two_above(splits->hint / 4), threads / least_width));
  const int width = threads / depth;
  const bool is_last = batch != 0 || w_.passes.batched_effects.empty();
  Point row = w_.begin(ceil_div(points, width), threads, is_last, false);
  w_.place_element(row, "row", w_.block * width + mod(w_.thread, width), axes);
  const AxisSet folded = w_.loop.all_axes() & ~set_of(axes);
  const Expr reduction_thread = floor_div(w_.thread, width);
  w_.declare_scratch(merged, 1, threads, width);
  for (const Accumulator& a : merged) w_.start(a.name, a.first, 1);
  Point inside = row;
  const bool is_short = splits.constant() && splits->hint <= kMostUnrolledTrips * depth;
  w_.out.open(is_short ? "FW_UNROLL " : "", "for (idx first = 0; first < ", w_.text(splits, row),
              "; first += ", depth, ")");
  const Expr split =
      w_.body.position_among(row, batch_axes) * splits +
      w_.clamped(inside, "part", inside.variable("first", splits + 1) + reduction_thread, splits);
  for (const Accumulator& a : merged) {
    w_.out.line("const auto part_of_", a.name, " = ", state(a, split, inside), ";");
    w_.out.line("if (", inside.valid, ") ", a.name, "[0].merge(part_of_", a.name, ");");
  }
  w_.out.close();
  for (const Accumulator& a : merged) {
    w_.out.line("fw::merge_columns<", width, ", ", depth, ">(", a.name, ", scratch);");
    w_.bind_results(row, a, true);
  }
  w_.finish(row, reduction_thread, axes_in(folded), effects);
  w_.out.close();
}

}  // namespace fw
