#include "tiling/plan.h"

#include "ir/canonical.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "support/text.h"
#include "tiling/profile.h"
#include "tiling/rewrites.h"

namespace fw {
namespace {

template <class Predicate>
bool any_op(const Loop& loop, Predicate predicate) {
  return std::ranges::any_of(loop.ops, predicate);
}

std::vector<ValueId> overwriting_stores(const Loop& loop, const std::vector<Buffer>& buffers) {
  std::vector<ValueId> stores;
  for (ValueId value = 0; value < loop.size(); ++value) {
    const Op& op = loop.ops[value];
    if (op.is(OpKind::Store) && buffers[op.buffer].reuses != kNone) stores.push_back(value);
  }
  return stores;
}

// A loop in a form that can be emitted, and its tilings from the friendliest on.
struct Form {
  Loop loop;
  Passes passes;
  std::vector<Choice> choices = {};

  // An estimate is rough, so a later choice must win clearly.
  [[nodiscard]] const Choice& best() const {
    const Choice* best = choices.data();
    for (const Choice& choice : choices) {
      if (choice.estimate.ns < 0.97 * best->estimate.ns) best = &choice;
    }
    return *best;
  }
};

std::optional<Form> form_with(Loop loop, AxisSet serial, const std::vector<Buffer>& buffers) {
  if (serial != loop.all_axes() && contains(folded_sets(loop), loop.all_axes()))
    loop = with_totals_by_row(loop, serial);
  auto passes = find_passes(
      loop, serial, buffers.empty() ? std::vector<ValueId>() : overwriting_stores(loop, buffers));
  if (!passes) return std::nullopt;
  return Form{std::move(loop), std::move(*passes)};
}

class Search {
 public:
  Search(const Loop& loop, const std::vector<Buffer>& buffers, const Target& target, bool is_wide)
      : buffers_(buffers), target_(target), is_wide_(is_wide) {
    const auto pieces = unroll_pieces(loop);
    if (pieces) add(canonical(without_assumptions(*pieces)));
    if (!forms.empty()) return;
    if (!any_op(loop, [](const Op& op) { return op.index->has_within; })) {
      add(loop);
      return;
    }
    add(canonical(without_assumptions(loop)));
    if (forms.empty()) add(without_assumptions(loop));
  }

  [[nodiscard]] Form& best() {
    return *std::ranges::min_element(forms, {},
                                     [](const Form& form) { return form.best().estimate.ns; });
  }

  std::vector<Form> forms;

 private:
  void add(const Loop& loop) {
    for (const AxisSet serial : serial_choices(loop)) {
      if (!add_with(loop, serial)) continue;
      if (forms.back().best().tiling.resident || forms.back().passes.count() < 2) continue;
      if (const auto online = with_online_softmax(loop)) add_with(*online, serial);
    }
  }

  bool add_with(const Loop& loop, AxisSet serial) {
    auto form = form_with(loop, serial, buffers_);
    if (!form) return false;
    const Profile profile(form->loop, form->passes, buffers_);
    form->choices = target_.is_gpu ? gpu_choices(profile, target_, is_wide_)
                                   : std::vector{cpu_choice(profile, target_)};
    forms.push_back(std::move(*form));
    return true;
  }

  const std::vector<Buffer>& buffers_;
  const Target& target_;
  bool is_wide_;
};

}  // namespace

bool has_tiling(const Loop& loop) {
  return std::ranges::any_of(serial_choices(loop), [&](AxisSet serial) {
    return form_with(loop, serial, {}).has_value();
  });
}

std::optional<Plan> plan_kernel(const Loop& loop, const std::vector<Buffer>& buffers,
                                const Target& target) {
  Search search(loop, buffers, target, false);
  if (search.forms.empty()) return std::nullopt;
  Form& form = search.best();
  return Plan{std::move(form.loop), std::move(form.passes), form.best().tiling,
              form.best().estimate};
}

std::vector<Plan> close_plans(const Loop& loop, const std::vector<Buffer>& buffers,
                              const Target& target, bool same_bits) {
  constexpr int kMostPlans = 8;
  auto first = plan_kernel(loop, buffers, target);
  if (!first) return {};
  std::vector<Plan> plans = {std::move(*first)};
  if (same_bits && plans[0].passes.serial != 0) return plans;
  for (const Form& form : Search(loop, buffers, target, true).forms) {
    for (const auto& [tiling, estimate] : form.choices) {
      const auto is_same = [&, &tiling = tiling](const Plan& plan) {
        return plan.tiling == tiling && plan.loop.ops == form.loop.ops;
      };
      if (estimate.ns < 1.5 * plans[0].estimate.ns && !estimate.spills &&
          std::ranges::none_of(plans, is_same))
        plans.push_back({form.loop, form.passes, tiling, estimate});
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
  const auto plan =
      is_symbolic ? plan_kernel(canonical(with_sizes(loop, [](Expr s) { return Expr(s->hint); })),
                                buffers, target)
                  : plan_kernel(loop, buffers, target);
  return plan ? std::optional(plan->estimate) : std::nullopt;
}

Expr vector_count(const Loop& loop, const Tiling& tiling, const std::vector<int>& axes) {
  Expr total = 1;
  for (const int axis : axes) {
    const Expr extent = loop.extents[axis];
    if (axis != tiling.lane_axis) {
      total *= extent;
    } else {
      total *= tiling.piece_vectors > 0 ? tiling.piece_vectors
                                        : ceil_div(extent + tiling.shift->range.high, tiling.lanes);
    }
  }
  return total;
}

std::string describe(const Tiling& tiling, const Target& target) {
  constexpr std::array kNames = {"pointwise", "transpose", "row", "column", "scatter"};
  std::string text =
      cat(tiling.is_mixed ? "rows and columns" : kNames[static_cast<size_t>(tiling.kind)], ", ",
          tiling.lanes, " lanes");
  if (target.is_gpu) {
    text += cat(" x ", tiling.unroll, ", ", tiling.kept_threads, " x ", tiling.serial_threads,
                " threads");
  }
  if (tiling.tile_size > 0) text += cat(", tiles of ", tiling.tile_size);
  if (tiling.resident) text += target.is_gpu ? ", in registers" : ", on the stack";
  if (tiling.shift != 0) text += ", shifted to align";
  if (tiling.prefetches) text += ", prefetched";
  if (tiling.splits > 1) text += cat(", ", tiling.splits, " parts");
  return text;
}

}  // namespace fw
