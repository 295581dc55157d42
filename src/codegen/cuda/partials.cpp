#include "codegen/cuda/partials.h"

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int64_t kManySplits = 1024;
constexpr int64_t kMostUnrolledTrips = 256;

}  // namespace

Partials::Partials(EntryWriter& writer, Expr splits)
    : w_(writer),
      effects_(w_.passes.has_column_reductions ? w_.passes.column_effects
                                               : w_.passes.final_effects),
      axes_(w_.passes.has_column_reductions ? w_.tiling.reduction_axes : w_.tiling.parallel_axes),
      partials_(splits) {
  for (Accumulator& a :
       w_.passes.has_column_reductions ? w_.body.column_accumulators() : w_.body.accumulators_of(0))
    (is_full_reduction(a) ? full_reductions : spread).push_back(std::move(a));
  const auto spans_axes = [&](ValueId effect) { return w_.loop.ops[effect].axes != 0; };
  if (spread.empty() && std::ranges::none_of(effects_, spans_axes)) axes_.clear();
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

std::string Partials::state(const Accumulator& accumulator, Expr split, const Point& point) {
  Expr offset = 0;
  Expr end = 0;
  for (const Accumulator& a : all()) {
    if (a.first == accumulator.first) offset = end;
    const Expr states = (is_full_reduction(a) ? 1 : points_) * partials_;
    end += ceil_div(states * w_.body.bytes_per_element(a), 8) * 8;
  }
  w_.code.workspace_bytes = end;
  const Expr position = is_full_reduction(accumulator)
                            ? split
                            : split * points_ + w_.body.position_among(point, axes_);
  return cat("(*fw::global(reinterpret_cast<",
             w_.body.accumulator_type(w_.loop.ops[accumulator.first], 1), "*>(workspace + ",
             w_.text(offset, point), ") + ", w_.text(position, point), "))");
}

void Partials::store(const Accumulator& accumulator, Expr split, const Point& point,
                     Expr reduction_thread, const std::string& value) {
  std::vector<std::string> conditions = {cat(w_.text(reduction_thread, point), " == 0")};
  if (!point.valid.empty()) conditions.push_back(point.valid);
  w_.body.for_live_elements(point, conditions,
                            cat(state(accumulator, split, point), " = ", value, ";"));
  w_.body.flush();
}

// The second launch has a thread for each point of the result and every few splits.
void Partials::write_second_launch() {
  const int64_t splits = partials_->hint;
  const int threads = splits > kManySplits && w_.loop.dot_axes() != 0 ? 1024 : 256;
  const int64_t least_width =
      std::min(power_of_two_above(points_->hint),
               std::clamp<int64_t>(power_of_two_below(points_->hint / 128), 4, 32));
  const int depth =
      static_cast<int>(std::min(power_of_two_above(splits / 4), threads / least_width));
  const int width = threads / depth;
  Point row = w_.begin(ceil_div(points_, width), threads, true, false);
  w_.place_element(row, "row", w_.block * width + mod(w_.thread, width), axes_);
  const AxisSet folded = w_.loop.all_axes() & ~set_of(axes_);
  const Expr reduction_thread = floor_div(w_.thread, width);
  w_.declare_scratch(all(), 1, threads, width);
  for (const Accumulator& a : all()) w_.start(a.name, a.first, 1);
  Point inside = row;
  const bool is_short = partials_.constant() && splits <= kMostUnrolledTrips * depth;
  w_.out.open(is_short ? "FW_UNROLL " : "", "for (idx first = 0; first < ", w_.text(partials_, row),
              "; first += ", depth, ")");
  const Expr split = w_.clamped(
      inside, "part", inside.variable("first", partials_ + 1) + reduction_thread, partials_);
  for (const Accumulator& a : all()) {
    w_.out.line("const auto part_of_", a.name, " = ", state(a, split, inside), ";");
    w_.out.line("if (", inside.valid, ") ", a.name, "[0].merge(part_of_", a.name, ");");
  }
  w_.out.close();
  for (const Accumulator& a : all()) {
    w_.out.line("fw::merge_columns<", width, ", ", depth, ">(", a.name, ", scratch);");
    w_.bind_results(row, a, true);
  }
  w_.finish(row, reduction_thread, axes_in(folded), effects_);
  w_.out.close();
}

}  // namespace fw
