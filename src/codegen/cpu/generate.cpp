// The loops and the data movement of each CPU tiling. The lane axis is cut into pieces of
// `unroll` vectors, and a piece is the innermost loop of them all.

#include "codegen/cpu/generate.h"

#include "codegen/cpu/cpu_body.h"
#include "codegen/embedded.h"
#include "support/containers.h"
#include "tiling/profile.h"

namespace fw {
namespace {

using Kind = Tiling::Kind;

class Generator {
 public:
  Generator(const Kernel& kernel, const Plan& plan, const Target& target)
      : kernel_(kernel),
        loop_(plan.loop),
        passes_(plan.passes),
        tiling_(plan.tiling),
        target_(target),
        body_(kernel, plan, out_) {}

  Generated run() && {
    switch (tiling_.kind) {
      case Kind::Pointwise: pointwise(); break;
      case Kind::Transpose: transpose(); break;
      default: tiling_.is_mixed ? rows_and_columns() : rows_or_columns();
    }
    code_.text = out_.text();
    code_.prologue = kWideIndices;
    return std::move(code_);
  }

 private:
  // Gets a point of a piece, and the vector's place within the piece.
  using Visit = std::function<void(Point&, Expr slot)>;

  [[nodiscard]] std::string text(Expr e, const Point& point) const {
    return body_.text_of(e, point);
  }
  [[nodiscard]] bool is_column() const { return tiling_.kind == Kind::Column; }
  [[nodiscard]] AxisSet lane_axis() const {
    return tiling_.lane_axis == kNone ? 0 : axis_bit(tiling_.lane_axis);
  }

  [[nodiscard]] std::vector<int> without_lanes(std::vector<int> axes) const {
    std::erase(axes, tiling_.lane_axis);
    return axes;
  }
  [[nodiscard]] Expr pieces() const {
    if (tiling_.lane_axis == kNone) return 1;
    return ceil_div(vector_count(loop_, tiling_, {tiling_.lane_axis}), tiling_.unroll);
  }
  [[nodiscard]] Expr steps(const std::vector<int>& axes) const {
    const auto outer = without_lanes(axes);
    return vector_count(loop_, tiling_, outer) * (outer == axes ? 1 : pieces());
  }

  // Locates step number `step` of `axes`, and returns its piece of the lane axis.
  Expr locate_step(Point& point, Expr step, const std::vector<int>& axes) {
    const Expr along = contains(axes, tiling_.lane_axis) ? pieces() : 1;
    body_.locate(point, floor_div(step, along), without_lanes(axes));
    return body_.declare(point, "piece", text(mod(step, along), point), along);
  }

  // Opens an entry point and its loop over items.
  Point begin(const std::string& name, Expr items) {
    code_.launches.push_back({name, items});
    out_.open(
        "FW_KERNEL ", name,
        "(void* const* arguments, const idx* symbols, idx begin, idx end, const char** failure)");
    for (BufferId id = 0; id < count(kernel_.buffers); ++id) {
      out_.line(body_.pointer_to(id), " = static_cast<", CpuBody::tag_of(kernel_.buffers[id].dtype),
                "*>(arguments[", id, "]);");
    }
    for (int id = 0; id < kernel_.symbols; ++id)
      out_.line("const idx s", id, " = symbols[", id, "];");
    for (ValueId id = 0; id < loop_.size(); ++id) {
      if (!loop_.ops[id].is(OpKind::Random)) continue;
      out_.line("fw::RandomStream<", loop_.ops[id].literal.integer(), ", ", target_.vector_bytes,
                "> stream", id, ";");
    }
    for (const ValueId id : tiling_.staged) {
      const std::string shape = cat("[", tiling_.tile_size, "][", tiling_.unroll, "]");
      out_.line(body_.type_of(loop_.ops[id].dtype, tiling_.lanes), " loaded", id, shape,
                " = {}, tile", id, shape, ";");
    }
    Point root(loop_, "");
    item_ = open_loop(root, "item", "begin", "end", items);
    return root;
  }

  void end() {
    out_.close();
    out_.close();
  }

  Expr open_loop(Point& point, const std::string& name, const std::string& from,
                 const std::string& to, Expr extent) {
    out_.open("for (idx ", name, " = ", from, "; ", name, " < ", to, "; ++", name, ")");
    return point.variable(name, extent);
  }

  // The whole vectors of a piece of `axis`, then the partial one at the end of the axis.
  void walk_piece(const Point& outer, int axis, Expr piece, const Visit& visit) {
    Point point = outer.nested("_v");
    if (axis == kNone) return visit(point, 0);
    point.lane_axis = axis;
    point.lanes = tiling_.lanes;
    const Expr whole = floor_div(loop_.extents[axis], point.lanes);
    const Expr rest = mod(loop_.extents[axis], point.lanes);
    const Expr first = piece * tiling_.unroll;
    Point tail = point;
    if (whole != 0) {
      const Expr vector = open_loop(point, "vector", text(first, point),
                                    text(min(first + tiling_.unroll, whole), point), whole);
      body_.locate_lanes(point, vector);
      visit(point, vector - first);
      out_.close();
    }
    if (rest == 0) return;
    out_.open("if (", text(rest, tail), " > 0 && ", text(whole - first, tail), " < ",
              tiling_.unroll, ")");
    tail.live = text(rest, tail);
    body_.locate_lanes(tail, whole);
    visit(tail, whole - first);
    out_.close();
  }

  void finish_piece(Point& outer, Expr piece, const Visit& prepare) {
    walk_piece(outer, tiling_.lane_axis, piece, [&](Point& point, Expr slot) {
      prepare(point, slot);
      body_.emit(point, passes_.final_effects);
    });
  }

  void pointwise() {
    Point root = begin(kernel_.name, steps(tiling_.kept));
    const Expr piece = locate_step(root, item_, tiling_.kept);
    body_.hoist(root, passes_.final_effects, lane_axis());
    finish_piece(root, piece, [](Point&, Expr) {});
    end();
  }

  // Opens a loop over the lines of tile number `tile` along `axis`.
  Expr open_tile_lines(Point& point, int axis, Expr tile) {
    const Expr first = tile * tiling_.tile_size;
    const Expr line = open_loop(point, "line", text(first, point),
                                text(min(first + tiling_.tile_size, loop_.extents[axis]), point),
                                loop_.extents[axis]);
    point.coordinates[axis] = line;
    point.is_first[axis] = "line == 0";
    return line - first;
  }

  void transpose() {
    std::vector<int> others = without_lanes(tiling_.kept);
    std::erase(others, tiling_.tile_axis);
    const Expr across = ceil_div(loop_.extents[tiling_.lane_axis], tiling_.tile_size);
    const Expr down = ceil_div(loop_.extents[tiling_.tile_axis], tiling_.tile_size);
    Point root = begin(kernel_.name, vector_count(loop_, tiling_, others) * across * down);
    body_.locate(root, floor_div(item_, across * down), others);
    const Expr column = body_.declare(root, "column", text(mod(item_, across), root), across);
    const Expr row =
        body_.declare(root, "row", text(mod(floor_div(item_, across), down), root), down);

    Point reader = root;
    const Expr read_line = open_tile_lines(reader, tiling_.lane_axis, column);
    walk_piece(reader, tiling_.tile_axis, row, [&](Point& point, Expr slot) {
      body_.emit(point, tiling_.staged);
      for (const ValueId id : tiling_.staged) {
        out_.line("loaded", id, "[", text(read_line, point), "][", text(slot, point),
                  "] = ", CpuBody::widened(point, point.values[id]), ";");
      }
    });
    out_.close();
    for (const ValueId id : tiling_.staged)
      out_.line("fw::transpose(loaded", id, ", tile", id, ");");
    const Expr line = open_tile_lines(root, tiling_.tile_axis, row);
    finish_piece(root, column, [&](Point& point, Expr slot) {
      for (const ValueId id : tiling_.staged) {
        point.values[id] = {cat("tile", id, "[", text(line, point), "][", text(slot, point), "]"),
                            true};
      }
    });
    out_.close();
    end();
  }

  // A column has a state for each vector of its strip, a row has one.
  [[nodiscard]] int slots(ValueId fold) const {
    return is_column() || passes_.is_crosswise(loop_.ops[fold]) ? tiling_.unroll : 1;
  }
  [[nodiscard]] std::string each_slot(ValueId fold) const {
    return cat("for (int slot = 0; slot < ", slots(fold), "; ++slot) ");
  }

  void start(const std::string& name, ValueId fold) {
    const std::string type = body_.accumulator_type(loop_.ops[fold], tiling_.lanes);
    out_.line(type, " ", name, "[", slots(fold), "];");
    out_.line(each_slot(fold), name, "[slot] = ", type, "::start();");
  }

  void bind_slot(Point& point, Expr slot, const std::vector<Accumulator>& accumulators) const {
    for (const Accumulator& a : accumulators) {
      for (const ValueId id : a.results) {
        point.values[id] = {
            CpuBody::result_of(loop_.ops[id], cat(a.name, "[", text(slot, point), "]")),
            point.lanes > 1};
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
      out_.line("fw::merge_lanes<", tiling_.lanes, ">(", a.name, "[0]);");
      for (const ValueId id : a.results) {
        out_.line("const ", body_.type_of(loop_.ops[id].dtype, 1), " v", id, " = {",
                  CpuBody::result_of(loop_.ops[id], a.name + "[0]"), "[0]};");
        row.values[id] = {cat("v", id)};
      }
    }
  }

  // Walks the lane axis once for each piece reduction that `work` needs.
  void fold_pieces(Point& line, const std::vector<ValueId>& work) {
    for (const ValueId id : body_.missing(line, work)) {
      const Op& fold = loop_.ops[id];
      if (!passes_.is_piece(fold)) continue;
      std::vector<ValueId> operands;
      for_each_input(fold, [&](ValueId input) { operands.push_back(input); });
      const Accumulator accumulator{cat("a", id), id, {id}};
      body_.hoist(line, operands, lane_axis());
      start(accumulator.name, id);
      walk_piece(line, tiling_.lane_axis, 0, [&](Point& point, Expr) {
        body_.emit(point, operands);
        body_.accumulate(point, accumulator, accumulator.name + "[0]");
      });
      bind_row_results(line, {accumulator});
    }
  }

  // Values that this pass computes and a later one takes from the stack.
  std::vector<ValueId> declare_kept_values(int pass) {
    std::vector<ValueId> kept;
    const auto now = needed_in_pass(loop_, passes_, pass, on_stack_);
    for (int later = passes_.count() - 1; tiling_.resident && later > pass; --later) {
      const auto then = needed_in_pass(loop_, passes_, later, on_stack_);
      for (ValueId id = 0; id < loop_.size(); ++id) {
        const Op& op = loop_.ops[id];
        if (now[id] && then[id] && !on_stack_[id] && is_worth_keeping(op) &&
            (op.support & lane_axis()) != 0)
          push_unique(kept, id);
      }
    }
    for (const ValueId id : kept) {
      out_.line(body_.type_of(loop_.ops[id].dtype, tiling_.lanes), " kept", id, "[",
                (steps(tiling_.serial) * tiling_.unroll)->range.high, "];");
    }
    return kept;
  }

  void walk_pass(const Point& row, int pass, Expr piece, Expr part) {
    const auto work = body_.work_of(pass);
    const auto accumulators = body_.accumulators_of(pass);
    const auto kept = declare_kept_values(pass);
    const Expr total = steps(tiling_.serial);
    const int per_group = is_column() ? kRowsPerPartialSum : 1;
    const int parts = tiling_.is_mixed ? 1 : tiling_.splits;
    const Expr from = floor_div(total * part, parts);
    const Expr to = floor_div(total * (part + 1), parts);
    const bool is_grouped = total->range.high > per_group;
    const std::string prefix = is_grouped ? "recent_" : "";

    out_.open();
    for (ValueId id = 0; id < loop_.size(); ++id) {
      if (loop_.ops[id].is(OpKind::Scan)) start(cat("carry", id), id);
    }
    out_.open("for (idx group = ", text(from, row), "; group < ", text(to, row),
              "; group += ", per_group, ")");
    for (const Accumulator& a : accumulators) {
      if (is_grouped) start(prefix + a.name, a.first);
    }
    Point line = row.nested("_s");
    const Expr step =
        open_loop(line, "step", "group",
                  cat("fw::least(group + ", per_group, ", ", text(to, row), ")"), total);
    const Expr own_piece = locate_step(line, step, tiling_.serial);
    fold_pieces(line, work);
    if (!is_column()) body_.hoist(line, work, lane_axis());
    walk_piece(line, tiling_.lane_axis, is_column() ? piece : own_piece,
               [&](Point& point, Expr slot) {
                 const std::string place = text(step * tiling_.unroll + slot, point);
                 body_.carry_slot = is_column() ? text(slot, point) : "0";
                 if (is_column()) bind_column_results(point, slot, pass);
                 for (ValueId id = 0; id < loop_.size(); ++id) {
                   if (on_stack_[id])
                     point.values[id] = {cat("kept", id, "[", place, "]"), point.lanes > 1};
                 }
                 body_.emit(point, work);
                 for (const ValueId id : kept)
                   out_.line("kept", id, "[", place,
                             "] = ", CpuBody::widened(point, point.values[id]), ";");
                 for (const Accumulator& a : accumulators)
                   body_.accumulate(point, a, cat(prefix, a.name, "[", body_.carry_slot, "]"));
                 for (const Accumulator& a : body_.crosswise_accumulators(pass))
                   body_.accumulate(point, a, cat(a.name, "[", place, "]"));
               });
    out_.close();
    for (const Accumulator& a : accumulators) {
      if (is_grouped)
        out_.line(each_slot(a.first), a.name, "[slot].merge(", prefix, a.name, "[slot]);");
    }
    out_.close();
    out_.close();
    for (const ValueId id : kept) on_stack_[id] = true;
  }

  void finish(Point& row, Expr piece) {
    if (!is_column()) {
      body_.emit(row, passes_.final_effects);
    } else if (!passes_.final_effects.empty()) {
      finish_piece(row, piece, [&](Point& point, Expr slot) {
        bind_column_results(point, slot, passes_.count());
      });
    }
    end();
  }

  // What a second launch merges, and the steps that each part has states for.
  [[nodiscard]] std::vector<Accumulator> parted() const {
    return tiling_.is_mixed ? body_.crosswise_accumulators() : body_.accumulators_of(0);
  }
  [[nodiscard]] const std::vector<int>& parted_axes() const {
    return tiling_.is_mixed ? tiling_.serial : tiling_.kept;
  }

  // Where the states of one step of one part wait for it. `step` counts through all parts.
  std::string partial(size_t which, Expr step, const Point& point) {
    const auto accumulators = parted();
    const int per_step = slots(accumulators[which].first);
    const Expr states = steps(parted_axes()) * tiling_.splits * per_step;
    const auto bytes = [&](size_t i) {
      return ceil_div(states * (body_.bytes_per_lane(accumulators[i]) * tiling_.lanes), 64) * 64;
    };
    Expr offset = 0;
    for (size_t i = 0; i < which; ++i) offset += bytes(i);
    code_.workspace_bytes = offset + bytes(which);
    return cat("(reinterpret_cast<",
               body_.accumulator_type(loop_.ops[accumulators[which].first], tiling_.lanes),
               "*>(static_cast<char*>(arguments[", kernel_.buffers.size(), "]) + ",
               text(offset, point), ") + ", text(step * per_step, point), ")");
  }

  void walk_passes(Point& row, Expr piece, Expr part, bool is_whole) {
    on_stack_.assign(loop_.ops.size(), false);
    for (int pass = 0; pass < passes_.count(); ++pass) {
      if (!is_column()) body_.hoist(row, body_.work_of(pass), passes_.serial);
      for (const Accumulator& a : body_.accumulators_of(pass)) start(a.name, a.first);
      walk_pass(row, pass, piece, part);
      if (!is_column() && is_whole) bind_row_results(row, body_.accumulators_of(pass));
    }
  }

  void rows_or_columns() {
    const Expr rows = steps(tiling_.kept);
    const bool is_whole = tiling_.splits == 1;
    Point row = begin(kernel_.name, rows * tiling_.splits);
    const Expr piece = locate_step(row, mod(item_, rows), tiling_.kept);
    walk_passes(row, piece, is_whole ? 0 : floor_div(item_, rows), is_whole);
    if (is_whole) return finish(row, piece);

    const auto accumulators = parted();
    for (size_t i = 0; i < accumulators.size(); ++i) {
      out_.line(each_slot(accumulators[i].first), partial(i, item_, row),
                "[slot] = ", accumulators[i].name, "[slot];");
    }
    end();
    Point merged(loop_, "");
    const Expr merged_piece = merge_parts(merged);
    if (!is_column()) bind_row_results(merged, accumulators);
    finish(merged, merged_piece);
  }

  // An item is a part of the rows, with states of its own for all columns.
  void rows_and_columns() {
    const auto accumulators = parted();
    const Expr rows = steps(tiling_.kept);
    const Expr columns = steps(tiling_.serial);
    Point row = begin(kernel_.name, tiling_.splits);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      const Accumulator& a = accumulators[i];
      out_.line("auto* __restrict__ ", a.name, " = ", partial(i, item_ * columns, row), ";");
      out_.line("for (idx slot = 0; slot < ", text(columns * tiling_.unroll, row), "; ++slot) ",
                a.name, "[slot] = ", a.name, "->start();");
    }
    const Expr position = open_loop(row, "row", text(floor_div(rows * item_, tiling_.splits), row),
                                    text(floor_div(rows * (item_ + 1), tiling_.splits), row), rows);
    body_.locate(row, position, tiling_.kept);
    walk_passes(row, 0, 0, true);
    body_.emit(row, passes_.final_effects);
    out_.close();
    end();

    Point merged(loop_, "");
    const Expr piece = merge_parts(merged);
    walk_piece(merged, tiling_.lane_axis, piece, [&](Point& point, Expr slot) {
      bind_slot(point, slot, accumulators);
      body_.emit(point, passes_.crosswise_effects);
    });
    end();
  }

  // Opens the second launch, sets `point` to its item, and returns its piece of the lane axis.
  Expr merge_parts(Point& point) {
    const auto accumulators = parted();
    const Expr total = steps(parted_axes());
    point = begin(kernel_.name + "_finish", total);
    const Expr piece = locate_step(point, item_, parted_axes());
    for (const Accumulator& a : accumulators) start(a.name, a.first);
    Point inside = point;
    const Expr part = open_loop(inside, "part", "0", cat(tiling_.splits), tiling_.splits);
    for (size_t i = 0; i < accumulators.size(); ++i) {
      out_.line(each_slot(accumulators[i].first), accumulators[i].name, "[slot].merge(",
                partial(i, part * total + item_, inside), "[slot]);");
    }
    out_.close();
    return piece;
  }

  const Kernel& kernel_;
  const Loop& loop_;
  const Passes& passes_;
  const Tiling& tiling_;
  const Target& target_;
  Writer out_;
  CpuBody body_;
  Generated code_;
  Expr item_;
  std::vector<bool> on_stack_;  // By value.
};

}  // namespace

Generated generate_cpu(const Kernel& kernel, const Plan& plan, const Target& target) {
  return Generator(kernel, plan, target).run();
}

std::string cpu_source(const Generated& code) {
  return cat(code.prologue, R"(#define FW_INLINE inline __attribute__((always_inline))
#define FW_UNROLL _Pragma("GCC unroll 16")
#define FW_KERNEL extern "C" __attribute__((visibility("default"))) void
)",
             embedded_file("prelude/types.h"), embedded_file("cpu/prelude/vector.h"),
             embedded_file("cpu/prelude/cast.h"), embedded_file("prelude/fp8.h"),
             embedded_file("cpu/prelude/math.h"), embedded_file("prelude/accumulators.h"),
             embedded_file("cpu/prelude/memory.h"), embedded_file("cpu/prelude/random.h"), "\n",
             code.text);
}

}  // namespace fw
