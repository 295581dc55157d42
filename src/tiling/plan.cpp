#include "tiling/plan.h"

#include "ir/canonical.h"
#include "support/containers.h"
#include "support/text.h"
#include "tiling/analysis/register_tiles.h"
#include "tiling/analysis/rewrites.h"
#include "tiling/analysis/stencils.h"
#include "tiling/attention/planner.h"
#include "tiling/cpu/lanes.h"
#include "tiling/gpu/cost.h"
#include "tiling/gpu/keyed_sum.h"
#include "tiling/gpu/staging.h"
#include "tiling/matmul/cost.h"
#include "tiling/matmul/planner.h"

namespace fw {
namespace {

template <class Predicate>
bool any_op(const Loop& loop, Predicate predicate) {
  return std::ranges::any_of(loop.ops, predicate);
}

// A loop in a form that can be emitted, and its tilings in order of preference.
struct Form {
  Loop loop;
  Passes passes;
  std::vector<Choice> choices = {};

  [[nodiscard]] const Choice& best() const {
    const Choice* best = choices.data();
    for (const Choice& choice : choices) {
      if (choice.estimate.ns < kClearWin * best->estimate.ns) best = &choice;
    }
    return *best;
  }
};

std::optional<Form> form_with(Loop loop, AxisSet reduced, const std::vector<Buffer>& buffers) {
  if (reduced != loop.all_axes() && contains(reduced_axis_sets(loop), loop.all_axes()))
    loop = with_full_reductions_by_row(loop, reduced);
  auto passes = find_passes(
      loop, reduced, buffers.empty() ? std::vector<ValueId>() : overwriting_stores(loop, buffers));
  if (!passes) return std::nullopt;
  return Form{std::move(loop), std::move(*passes)};
}

class Search {
 public:
  Search(const Loop& loop, const std::vector<Buffer>& buffers, const Target& target, bool is_wide)
      : buffers_(buffers), target_(target), is_wide_(is_wide) {
    add_plain_forms(loop);
    if (forms.empty() || add_register_tiles() || share_loads()) return;
    if (target.is_gpu) {
      prefer_pairs_in_vectors(loop);
    } else {
      unroll_short_vectors();
      add_with_few_rows_unrolled();
    }
  }

  [[nodiscard]] Form& best() {
    return *std::ranges::min_element(forms, {},
                                     [](const Form& form) { return form.best().estimate.ns; });
  }

  std::vector<Form> forms;

 private:
  void add_plain_forms(const Loop& loop) {
    const auto sliced =
        target_.is_gpu && is_stencil(loop) ? std::nullopt : unroll_concatenation(loop);
    if (sliced) add(canonical(without_assumptions(*sliced)));
    if (!forms.empty()) return;
    if (!any_op(loop, [](const Op& op) { return op.index->has_within; })) {
      add(loop);
      return;
    }
    add(canonical(without_assumptions(loop)));
    if (forms.empty()) add(without_assumptions(loop));
  }

  void add(const Loop& loop) {
    const size_t first = forms.size();
    for (const AxisSet reduced : reduction_choices(loop)) {
      if (!add_with(loop, reduced)) continue;
      if (forms.size() == first + 1 && add_as_short_rows(loop)) return;
      const auto* cpu_rows = as<CpuRowReduction>(forms.back().best().tiling);
      const bool keeps_values = cpu_rows != nullptr && cpu_rows->resident;
      if (keeps_values || forms.back().passes.count() < 2) continue;
      if (const auto online = with_online_softmax(loop)) add_with(*online, reduced);
    }
  }

  // A CPU's other tilings would keep their accumulators in memory, which estimates leave out.
  bool add_register_tiles() {
    const Form plain = forms[0];
    const Profile profile(plain.loop, plain.passes, buffers_);
    // A keyed sum has tilings that skip the terms of other keys.
    if (forms.size() > 1 || !is_contraction(profile) ||
        (target_.is_gpu && find_keyed_sum(plain.loop, plain.passes)))
      return false;
    for (const auto& [tiled, results] : with_register_tiles(profile, target_))
      add_with(tiled, reduction_choices(tiled)[0], results);
    if (forms.size() == 1) return false;
    if (!target_.is_gpu) forms.erase(forms.begin());
    return true;
  }

  // L1 bandwidth limits a stencil and a norm's last step, and estimates leave that out.
  bool share_loads() {
    if (forms.size() > 1 || forms[0].passes.reduced != 0) return false;
    const int vector_axis = as<Mapping>(forms[0].best().tiling)->vector_axis;
    auto form = with_neighbouring_windows(forms[0].loop, vector_axis);
    const Choice plain = forms[0].best();
    const auto* flat = as<GpuPointwise>(plain.tiling);
    const bool takes_rows = !form && flat != nullptr && flat->shift == 0 &&
                            flat->strip_vectors == 0 && !forms[0].passes.has_atomics;
    if (takes_rows) form = with_rows_together(forms[0].loop, vector_axis);
    if (!form || !add_with(*form, 0)) return false;
    Choice& shared = forms.back().choices[0];
    if (auto* pointwise = as<GpuPointwise>(shared.tiling)) pointwise->unroll = 1;
    // Fusion must not keep a column in memory only because rows can share its loads.
    if (takes_rows) shared.estimate = plain.estimate;
    forms.erase(forms.begin());
    return true;
  }

  // The two elements of a pair share much of their work, so this form is better than its estimate.
  void prefer_pairs_in_vectors(const Loop& loop) {
    const auto is_indirect = [](const Op& op) { return op.index->has_indirect; };
    if (!contains(loop.extents, Expr(2)) || any_op(loop, is_indirect)) return;
    const Estimate plain = best().best().estimate;
    const auto joined = with_pairs_in_vectors(canonical(without_assumptions(loop)));
    if (!joined || !add_with(*joined, 0)) return;
    auto& [tiling, estimate] = forms.back().choices[0];
    const auto* pointwise = as<GpuPointwise>(tiling);
    if (pointwise == nullptr || pointwise->vector_width <= 2 || pointwise->shift != 0)
      return forms.pop_back();
    if (plain.ns < estimate.ns) estimate = plain;
    forms.erase(forms.begin(), forms.end() - 1);
  }

  // A CPU would leave most lanes of such vectors idle, and locate each of them anew.
  void unroll_short_vectors() {
    for (int64_t copies = 1; forms.size() == 1;) {
      const auto* pointwise = as<CpuPointwise>(forms[0].best().tiling);
      const Loop& loop = forms[0].loop;
      if (pointwise == nullptr || loop.rank() < 2) return;
      const int64_t length = loop.extents[pointwise->vector_axis].constant().value_or(0);
      copies *= length;
      if (length == 0 || length > kLongestUnrolledAxis || copies > kMostInterleaved) return;
      const auto unrolled = without_short_axis(loop, pointwise->vector_axis);
      if (!unrolled || !add_with(*unrolled, 0)) return;
      forms.erase(forms.begin());
    }
  }

  // A few rows that meet one large operand then share its loads, and all that is computed of it.
  void add_with_few_rows_unrolled() {
    constexpr int64_t kMostRows = 8;
    if (forms.size() != 1 || forms[0].passes.reduced == 0 || forms[0].passes.count() > 1) return;
    const Loop loop = forms[0].loop;
    const AxisSet reduced = forms[0].passes.reduced;
    for (const int axis : axes_in(loop.all_axes() & ~reduced)) {
      const auto lacks_only_it = [&](const Op& op) {
        return op.is(OpKind::Load) && (op.support | axis_bit(axis) | reduced) == loop.all_axes() &&
               !has_axis(op.support, axis) && (op.support & reduced) != 0 &&
               (op.support & ~reduced) != 0;
      };
      if (loop.extents[axis].constant().value_or(INT64_MAX) > kMostRows ||
          !any_op(loop, lacks_only_it))
        continue;
      if (const auto unrolled = without_short_axis(loop, axis)) return add(*unrolled);
    }
  }

  // Vectors along a short axis of odd length are narrow. Taken as rows, though nothing reduces
  // them, they can be staged in shared memory. Such a form replaces the last one.
  bool add_as_short_rows(const Loop& loop) {
    const Tiling& tiling = forms.back().best().tiling;
    const Mapping& plain = *as<Mapping>(tiling);
    const Passes& passes = forms.back().passes;
    const AxisSet folded = passes.reduced;
    const bool has_short_vectors = as<GpuPointwise>(tiling) != nullptr
                                       ? loop.rank() > 1
                                       : as<ColumnReduction>(tiling) != nullptr &&
                                             plain.parallel_axes.size() == 1 && passes.can_split();
    if (!has_short_vectors || (target_.is_gpu && is_stencil(loop)) || plain.vector_width > 2 ||
        reduced_axis_sets(loop).size() > 1 ||
        loop.extents[plain.vector_axis]->hint >= kShortestShiftedRow ||
        !add_with(loop, axis_bit(plain.vector_axis)))
      return false;
    // A second launch would find what the first has overwritten.
    const auto is_overwritten_early = [&](ValueId store) {
      return (loop.ops[store].axes & folded) != folded &&
             !contains(forms.back().passes.column_effects, store);
    };
    const auto* rows = as<RowReduction>(forms.back().best().tiling);
    const bool is_better =
        rows != nullptr && !rows->staged.empty() && !forms.back().best().estimate.spills &&
        std::ranges::none_of(overwriting_stores(loop, buffers_), is_overwritten_early);
    forms.erase(forms.end() - (is_better ? 2 : 1));
    return is_better;
  }

  bool add_with(const Loop& loop, AxisSet reduced, int register_tile = 0) {
    auto form = form_with(loop, reduced, buffers_);
    if (!form) return false;
    Profile profile(form->loop, form->passes, buffers_);
    profile.register_tile = register_tile;
    form->choices = target_.is_gpu ? gpu_choices(profile, target_, is_wide_)
                                   : std::vector{cpu_choice(profile, target_)};
    forms.push_back(std::move(*form));
    return true;
  }

  const std::vector<Buffer>& buffers_;
  const Target& target_;
  bool is_wide_;
};

std::vector<Plan> plans_with_products(const Loop& loop, const std::vector<Buffer>& buffers,
                                      const Target& target, int most) {
  return (loop.is_tile_program() ? attention_plans : matmul_plans)(loop, buffers, target, most);
}

Plan laid_out(Plan plan) {
  if (auto* rows = as<RowReduction>(plan.tiling))
    rows->layout = lay_out_tiles(plan.loop, plan.passes, *rows);
  return plan;
}

}  // namespace

Estimate estimate_tiling(const Profile& profile, const Tiling& tiling, const Target& target) {
  const auto estimate = [&]<class Kind>(const Kind& own) {
    if constexpr (std::is_same_v<Kind, AttentionTiling> || std::is_same_v<Kind, CpuAttention>) {
      return estimate_attention(profile.loop, profile.buffers, own, target);
    } else if constexpr (std::is_base_of_v<CpuMapping, Kind>) {
      return estimate_on_cpu(profile, tiling, target);
    } else if constexpr (std::is_same_v<Kind, MatmulTiling>) {
      const MatmulWork work(profile, own.matmul, own.sides, target, own.vector_width);
      return estimate_matmul(work, own, own.memory, target);
    } else if constexpr (std::is_convertible_v<Kind, GpuTraversal>) {
      return estimate_on_gpu(profile, own, target);
    } else {
      return estimate_keyed(profile, own, target);
    }
  };
  return std::visit(estimate, tiling);
}

bool has_tiling(const Loop& loop) {
  if (loop.is_tile_program()) return find_tile_program(loop, {}).has_value();
  if (loop.dot_axes() != 0) return has_matmul_tiling(loop);
  return std::ranges::any_of(reduction_choices(loop), [&](AxisSet reduced) {
    return form_with(loop, reduced, {}).has_value();
  });
}

std::optional<Plan> plan_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target) {
  if (loop.dot_axes() != 0) {
    auto plans = plans_with_products(loop, buffers, target, 1);
    return plans.empty() ? std::nullopt : std::optional(std::move(plans[0]));
  }
  Search search(loop, buffers, target, false);
  if (search.forms.empty()) return std::nullopt;
  Form& form = search.best();
  const Choice& best = form.best();
  return laid_out({std::move(form.loop), std::move(form.passes), best.tiling, best.estimate});
}

std::vector<Plan> close_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                              const Target& target, bool same_bits) {
  constexpr int kMostPlans = 8;
  constexpr double kCloseEstimate = 1.5;
  if (loop.dot_axes() != 0)
    return plans_with_products(loop, buffers, target, same_bits ? 1 : kMostPlans);
  auto first = plan_kernel(loop, buffers, target);
  if (!first) return {};
  std::vector<Plan> plans = {std::move(*first)};
  if (same_bits && plans[0].passes.reduced != 0) return plans;
  for (const Form& form : Search(loop, buffers, target, true).forms) {
    for (const auto& [tiling, estimate] : form.choices) {
      const auto is_same = [&, &tiling = tiling](const Plan& plan) {
        return to_text(plan.tiling) == to_text(tiling) && plan.loop.ops == form.loop.ops;
      };
      if (estimate.ns < kCloseEstimate * plans[0].estimate.ns && !estimate.spills &&
          std::ranges::none_of(plans, is_same))
        plans.push_back(laid_out({form.loop, form.passes, tiling, estimate}));
    }
  }
  std::stable_sort(plans.begin() + 1, plans.end(),
                   [](const Plan& a, const Plan& b) { return a.estimate.ns < b.estimate.ns; });
  plans.resize(std::min(count(plans), kMostPlans));
  return plans;
}

std::optional<Estimate> estimate_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                        const Target& target) {
  const bool is_symbolic =
      std::ranges::any_of(loop.extents, [](Expr e) { return e->has_symbol; }) ||
      any_op(loop, [](const Op& op) { return op.index->has_symbol; });
  if (is_symbolic && !has_tiling(loop)) return std::nullopt;
  const auto plan = is_symbolic ? plan_kernel(at_traced_sizes(loop), buffers, target)
                                : plan_kernel(loop, buffers, target);
  return plan ? std::optional(plan->estimate) : std::nullopt;
}

}  // namespace fw
