// The CPU tilings of reductions and scans.

#include "codegen/cpu/item_writer.h"
#include "support/containers.h"
#include "tiling/analysis/profile.h"

namespace fw {
namespace {

class Reduction {
 public:
  // `rows` is the same tiling, or null for columns.
  Reduction(ItemWriter& writer, const CpuReduction& tiling, const CpuRowReduction* rows)
      : w_(writer),
        loop_(writer.loop),
        passes_(writer.passes),
        tiling_(tiling),
        rows_(rows),
        out_(writer.out),
        body_(writer.body) {}

  void run() { passes_.has_column_reductions ? rows_and_columns() : rows_or_columns(); }

 private:
  [[nodiscard]] bool is_column() const { return rows_ == nullptr; }

  // A column has a state for each vector of its strip, and a row has one for each chain.
  [[nodiscard]] bool is_in_chains(ValueId reduction) const {
    const Op& op = loop_.ops[reduction];
    return !is_column() && rows_->chains > 1 && op.is(OpKind::Reduce) && op.axes == passes_.reduced;
  }
  [[nodiscard]] int slots(ValueId reduction) const {
    if (is_in_chains(reduction)) return rows_->chains;
    return is_column() || passes_.is_column_reduction(loop_.ops[reduction]) ? tiling_.unroll : 1;
  }
  [[nodiscard]] std::string each_slot(ValueId reduction) const {
    return cat(is_in_chains(reduction) ? "FW_UNROLL " : "", "for (int slot = 0; slot < ",
               slots(reduction), "; ++slot) ");
  }

  void start(const std::string& name, ValueId reduction) {
    const std::string type = body_.accumulator_type(loop_.ops[reduction], tiling_.vector_width);
    out_.line(type, " ", name, "[", slots(reduction), "];");
    out_.line(each_slot(reduction), name, "[slot] = ", type, "::start();");
  }

  void bind_slot(Point& point, Expr slot, const std::vector<Accumulator>& accumulators) const {
    for (const Accumulator& a : accumulators) {
      for (const ValueId id : a.results) {
        point.values[id] = {
            CpuBody::result_of(loop_.ops[id], cat(a.name, "[", w_.text(slot, point), "]")),
            point.vector_width > 1};
      }
    }
  }

  // Makes the results of the passes before `pass` known at a point of a column.
  void bind_column_results(Point& point, Expr slot, int pass) const {
    for (int earlier = 0; earlier < pass; ++earlier)
      bind_slot(point, slot, body_.accumulators_of(earlier));
  }

  void bind_row_results(Point& row, const std::vector<Accumulator>& accumulators) {
    for (const Accumulator& a : accumulators) {
      if (is_in_chains(a.first)) out_.line("fw::merge_chains(", a.name, ");");
      out_.line("fw::merge_lanes<", tiling_.vector_width, ">(", a.name, "[0]);");
      for (const ValueId id : a.results) {
        out_.line("const ", body_.type_of(loop_.ops[id].dtype, 1), " v", id, " = {",
                  CpuBody::result_of(loop_.ops[id], a.name + "[0]"), "[0]};");
        row.values[id] = {cat("v", id)};
      }
    }
  }

  // Walks the vector axis once for each sub-row reduction that `work` needs.
  void reduce_subrows(Point& line, const std::vector<ValueId>& work) {
    for (const ValueId id : body_.missing(line, work)) {
      const Op& reduction = loop_.ops[id];
      if (!passes_.is_subrow_reduction(reduction)) continue;
      std::vector<ValueId> operands;
      for_each_input(reduction, [&](ValueId input) { operands.push_back(input); });
      const Accumulator accumulator{cat("a", id), id, {id}};
      body_.hoist(line, operands, w_.vector_axis());
      start(accumulator.name, id);
      w_.walk_strip(line, tiling_.vector_axis, 0, [&](Point& point, Expr) {
        body_.emit(point, operands);
        body_.accumulate(point, accumulator, accumulator.name + "[0]");
      });
      bind_row_results(line, {accumulator});
    }
  }

  // Declares scratch memory for the values that this pass computes and a later one reloads.
  std::vector<ValueId> declare_kept_values(int pass) {
    if (is_column() || !rows_->resident) return {};
    auto kept = values_worth_keeping(loop_, passes_, tiling_.vector_axis)[pass];
    for (const ValueId id : kept) {
      out_.line("auto* __restrict__ kept", id, " = reinterpret_cast<",
                body_.type_of(loop_.ops[id].dtype, tiling_.vector_width), "*>(scratch + ",
                w_.code.scratch_bytes, ");");
      w_.code.scratch_bytes +=
          (w_.steps(tiling_.reduction_axes) * tiling_.unroll)->range.high * w_.target.vector_bytes;
    }
    return kept;
  }

  // Computes once for each column what is the same in all rows, and names the arrays that hold it.
  std::vector<ValueId> hoist_from_columns(const Point& outer, int pass, Expr strip) {
    Point known = outer;
    for (int earlier = 0; earlier < pass; ++earlier) {
      for (const Accumulator& a : body_.accumulators_of(earlier)) {
        for (const ValueId id : a.results) known.values[id] = {a.name};
      }
    }
    std::vector<ValueId> hoisted;
    for (const ValueId user : body_.missing(known, body_.work_of(pass))) {
      if (!passes_.is_inner(loop_.ops[user])) continue;
      for_each_input(loop_.ops[user], [&](ValueId id) {
        const Op& op = loop_.ops[id];
        if (!passes_.is_inner(op) && (op.support & w_.vector_axis()) != 0 &&
            op.kind >= OpKind::Cast)
          push_unique(hoisted, id);
      });
    }
    if (hoisted.empty()) return hoisted;
    for (const ValueId id : hoisted)
      out_.line(body_.type_of(loop_.ops[id].dtype, tiling_.vector_width), " column", id, "[",
                tiling_.unroll, "];");
    w_.walk_strip(outer, tiling_.vector_axis, strip, [&](Point& point, Expr slot) {
      bind_column_results(point, slot, pass);
      body_.emit(point, hoisted);
      for (const ValueId id : hoisted)
        out_.line("column", id, "[", w_.text(slot, point),
                  "] = ", CpuBody::widened(point, point.values[id]), ";");
    });
    return hoisted;
  }

  // All columns have had the same number of rows, so one division serves their running means.
  [[nodiscard]] bool shares_count(const Accumulator& accumulator) const {
    const Combine combine = loop_.ops[accumulator.first].combine;
    return is_column() && (combine == Combine::Mean || combine == Combine::M2);
  }

  void accumulate(const Point& point, const Accumulator& accumulator, const std::string& states) {
    const std::string state = cat(states, "[", body_.carry_slot, "]");
    if (shares_count(accumulator)) {
      const Named& operand = point.values[loop_.ops[accumulator.first].args[0]];
      return out_.line("fw::add_nth(", state, ", ", CpuBody::widened(point, operand), ", share",
                       accumulator.first, ");");
    }
    body_.accumulate(point, accumulator, state);
    if (is_in_chains(accumulator.first)) out_.line("fw::rotate(", states, ");");
  }

  void walk_pass(const Point& row, int pass, Expr strip, Expr split) {
    auto work = body_.work_of(pass);
    const auto accumulators = body_.accumulators_of(pass);
    const auto kept = declare_kept_values(pass);
    extend(work, kept);  // A value that only a sub-row reduction reads is not among the work yet.
    const Expr total = w_.steps(tiling_.reduction_axes);
    const int per_group = is_column() ? kRowsPerPartialSum : 1;
    const int splits = passes_.has_column_reductions ? 1 : tiling_.splits;
    const Expr from = floor_div(total * split, splits);
    const Expr to = floor_div(total * (split + 1), splits);
    const bool is_grouped = total->range.high > per_group;
    const std::string prefix = is_grouped ? "recent_" : "";

    out_.open();
    const auto hoisted =
        is_column() ? hoist_from_columns(row, pass, strip) : std::vector<ValueId>();
    for (ValueId id = 0; id < loop_.size(); ++id) {
      if (loop_.ops[id].is(OpKind::Scan)) start(cat("carry", id), id);
    }
    out_.open("for (idx group = ", w_.text(from, row), "; group < ", w_.text(to, row),
              "; group += ", per_group, ")");
    out_.line("const idx group_end = fw::least(group + ", per_group, ", ", w_.text(to, row), ");");
    for (const Accumulator& a : accumulators) {
      if (is_grouped) start(prefix + a.name, a.first);
    }
    Point line = row.nested("_s");
    const Expr step = w_.open_loop(line, "step", "group", "group_end", total);
    const Expr own_strip = w_.locate_step(line, step, tiling_.reduction_axes);
    reduce_subrows(line, work);
    // A column's earlier results and carries are known only within the strip.
    if (!is_column() || (pass == 0 && !passes_.has_scan)) body_.hoist(line, work, w_.vector_axis());
    for (const Accumulator& a : accumulators) {
      if (shares_count(a))
        out_.line("const auto share", a.first, " = 1 / ", tag_of(loop_.ops[a.first].dtype),
                  "(step - group + 1);");
    }
    w_.walk_strip(line, tiling_.vector_axis, is_column() ? strip : own_strip,
                  [&](Point& point, Expr slot) {
                    const std::string position = w_.text(step * tiling_.unroll + slot, point);
                    body_.carry_slot = is_column() ? w_.text(slot, point) : "0";
                    if (is_column()) bind_column_results(point, slot, pass);
                    for (const ValueId id : hoisted)
                      point.values[id] = {cat("column", id, "[", body_.carry_slot, "]"),
                                          point.vector_width > 1};
                    for (ValueId id = 0; id < loop_.size(); ++id) {
                      if (is_kept_[id])
                        body_.fetch_kept(point, id, cat("kept", id, "[", position, "]"));
                    }
                    if (is_column() || pass == tiling_.ahead_pass) body_.fetch_ahead(point);
                    body_.emit(point, work);
                    for (const ValueId id : kept)
                      body_.keep(point, id, cat("kept", id, "[", position, "]"));
                    for (const Accumulator& a : accumulators) accumulate(point, a, prefix + a.name);
                    for (const Accumulator& a : body_.column_accumulators(pass))
                      body_.accumulate(point, a, cat(a.name, "[", position, "]"));
                  });
    out_.close();
    for (const Accumulator& a : accumulators) {
      if (shares_count(a))
        out_.line(each_slot(a.first), "fw::settle(", prefix, a.name, "[slot], group_end - group);");
      if (is_grouped)
        out_.line(each_slot(a.first), a.name, "[slot].merge(", prefix, a.name, "[slot]);");
    }
    out_.close();
    out_.close();
    for (const ValueId id : kept) is_kept_[id] = true;
  }

  void finish(Point& row, Expr strip) {
    if (!is_column()) {
      body_.emit(row, passes_.final_effects);
    } else if (!passes_.final_effects.empty()) {
      w_.finish_strip(row, strip, [&](Point& point, Expr slot) {
        bind_column_results(point, slot, passes_.count());
      });
    }
    w_.end();
  }

  // These give the accumulators that a second launch merges, and the axes that their states span.
  [[nodiscard]] std::vector<Accumulator> split_accumulators() const {
    return passes_.has_column_reductions ? body_.column_accumulators() : body_.accumulators_of(0);
  }
  [[nodiscard]] const std::vector<int>& split_state_axes() const {
    return passes_.has_column_reductions ? tiling_.reduction_axes : tiling_.parallel_axes;
  }

  // Gives the workspace address of a split's states for one step. `step` counts through all splits.
  std::string partial(size_t which, Expr step, const Point& point) {
    const auto accumulators = split_accumulators();
    const int per_step = slots(accumulators[which].first);
    const Expr states = w_.steps(split_state_axes()) * tiling_.splits * per_step;
    const auto bytes = [&](size_t i) {
      return ceil_div(states * (body_.bytes_per_element(accumulators[i]) * tiling_.vector_width),
                      64) *
             64;
    };
    Expr offset = 0;
    for (size_t i = 0; i < which; ++i) offset += bytes(i);
    w_.code.workspace_bytes = offset + bytes(which);
    return cat("(reinterpret_cast<",
               body_.accumulator_type(loop_.ops[accumulators[which].first], tiling_.vector_width),
               "*>(static_cast<char*>(arguments[", w_.kernel.buffers.size(), "]) + ",
               w_.text(offset, point), ") + ", w_.text(step * per_step, point), ")");
  }

  void walk_passes(Point& row, Expr strip, Expr split, bool is_whole) {
    is_kept_.assign(loop_.ops.size(), false);
    for (int pass = 0; pass < passes_.count(); ++pass) {
      if (!is_column()) body_.hoist(row, body_.work_of(pass), passes_.reduced);
      for (const Accumulator& a : body_.accumulators_of(pass)) start(a.name, a.first);
      walk_pass(row, pass, strip, split);
      if (!is_column() && is_whole) bind_row_results(row, body_.accumulators_of(pass));
    }
  }

  void rows_or_columns() {
    const Expr rows = w_.steps(tiling_.parallel_axes);
    const bool is_whole = tiling_.splits == 1;
    Point row = w_.begin(w_.kernel.name, rows * tiling_.splits);
    const Expr strip = w_.locate_step(row, mod(w_.item, rows), tiling_.parallel_axes);
    walk_passes(row, strip, is_whole ? 0 : floor_div(w_.item, rows), is_whole);
    if (is_whole) return finish(row, strip);

    const auto accumulators = split_accumulators();
    for (size_t i = 0; i < accumulators.size(); ++i) {
      out_.line(each_slot(accumulators[i].first), partial(i, w_.item, row),
                "[slot] = ", accumulators[i].name, "[slot];");
    }
    w_.end();
    Point merged(loop_, "");
    const Expr merged_strip = merge_splits(merged);
    if (!is_column()) bind_row_results(merged, accumulators);
    finish(merged, merged_strip);
  }

  // An item is one split of the rows, with states of its own for all columns.
  void rows_and_columns() {
    const auto accumulators = split_accumulators();
    const Expr rows = w_.steps(tiling_.parallel_axes);
    const Expr columns = w_.steps(tiling_.reduction_axes);
    Point row = w_.begin(w_.kernel.name, tiling_.splits);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const Accumulator& a = accumulators[i];
      out_.line("auto* __restrict__ ", a.name, " = ", partial(i, w_.item * columns, row), ";");
      out_.line("for (idx slot = 0; slot < ", w_.text(columns * tiling_.unroll, row), "; ++slot) ",
                a.name, "[slot] = ", a.name, "->start();");
    }
    const Expr position =
        w_.open_loop(row, "row", w_.text(floor_div(rows * w_.item, tiling_.splits), row),
                     w_.text(floor_div(rows * (w_.item + 1), tiling_.splits), row), rows);
    body_.locate(row, position, tiling_.parallel_axes);
    walk_passes(row, 0, 0, true);
    body_.emit(row, passes_.final_effects);
    out_.close();
    w_.end();

    Point merged(loop_, "");
    const Expr strip = merge_splits(merged);
    w_.walk_strip(merged, tiling_.vector_axis, strip, [&](Point& point, Expr slot) {
      bind_slot(point, slot, accumulators);
      body_.emit(point, passes_.column_effects);
    });
    w_.end();
  }

  // Opens the second launch, sets `point` to its item, and returns its strip of the vector axis.
  Expr merge_splits(Point& point) {
    const auto accumulators = split_accumulators();
    const Expr total = w_.steps(split_state_axes());
    point = w_.begin(entry_name(w_.kernel.name, 1), total);
    const Expr strip = w_.locate_step(point, w_.item, split_state_axes());
    for (const Accumulator& a : accumulators) start(a.name, a.first);
    Point inside = point;
    const Expr split = w_.open_loop(inside, "part", "0", cat(tiling_.splits), tiling_.splits);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      out_.line(each_slot(accumulators[i].first), accumulators[i].name, "[slot].merge(",
                partial(i, split * total + w_.item, inside), "[slot]);");
    }
    out_.close();
    return strip;
  }

  ItemWriter& w_;
  const Loop& loop_;
  const Passes& passes_;
  const CpuReduction& tiling_;
  const CpuRowReduction* rows_;
  Writer& out_;
  CpuBody& body_;
  std::vector<bool> is_kept_;  // Indexed by value.
};

}  // namespace

void write_kernel(ItemWriter& w, const CpuRowReduction& tiling) {
  Reduction(w, tiling, &tiling).run();
}

void write_kernel(ItemWriter& w, const CpuColumnReduction& tiling) {
  Reduction(w, tiling, nullptr).run();
}

}  // namespace fw
