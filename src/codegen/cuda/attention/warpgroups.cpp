// The warps of a tile program that multiply, and work on their accumulators in between.

#include <array>
#include <optional>

#include <algorithm>
#include <cmath>
#include "codegen/cuda/attention/writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

// The operand of a softmax's exponential, as a value of moderate size times a positive constant.
struct Scaled {
  ValueId value;
  double factor = 1;
};

// Looks through what a whole tile's shortcuts make constant.
ValueId in_whole_tile(const Loop& loop, ValueId value) {
  const Op& op = loop.ops[value];
  const auto constant_at = [&](int arg) -> const Op* {
    ValueId operand = in_whole_tile(loop, op.args[arg]);
    while (loop.ops[operand].is(OpKind::Cast))
      operand = in_whole_tile(loop, loop.ops[operand].args[0]);
    return loop.ops[operand].is(OpKind::Constant) ? &loop.ops[operand] : nullptr;
  };
  if (op.is(OpKind::Shortcut)) return op.args[1];
  if (const Op* known = op.is(OpKind::Select) ? constant_at(0) : nullptr)
    return in_whole_tile(loop, op.args[known->literal != Scalar() ? 1 : 2]);
  if (const Op* known = op.is(OpKind::Add) ? constant_at(1) : nullptr;
      known != nullptr && known->literal == Scalar())
    return in_whole_tile(loop, op.args[0]);
  return value;
}

// Tells whether a value is free of anything that could be a mask, and is not rounded as eager's is.
bool is_moderate(const Loop& loop, ValueId value, int depth = 4) {
  constexpr double kLargestConstant = 1000;
  const Op& op = loop.ops[in_whole_tile(loop, value)];
  if (op.is(OpKind::Score) || op.is(OpKind::Tanh)) return true;
  if (op.is(OpKind::Constant)) return std::abs(op.literal.real()) < kLargestConstant;
  if (op.is(OpKind::Cast) && loop.ops[op.args[0]].is(OpKind::Index)) return true;
  const auto is_small = [&](ValueId operand) {
    const bool is_slope = op.is(OpKind::Mul) && loop.ops[operand].support != 0 &&
                          (loop.ops[operand].support & kTileAxes) == 0;
    return is_slope || is_moderate(loop, operand, depth - 1);
  };
  return depth > 0 && op.kind >= OpKind::Add && op.kind <= OpKind::Mul && is_small(op.args[0]) &&
         is_small(op.args[1]);
}

std::optional<Scaled> as_scaled(const Loop& loop, ValueId x) {
  Scaled scaled{in_whole_tile(loop, x)};
  while (loop.ops[scaled.value].is(OpKind::Mul) &&
         real_constant(loop, loop.ops[scaled.value].args[1]) > 0) {
    scaled.factor *= real_constant(loop, loop.ops[scaled.value].args[1]);
    scaled.value = in_whole_tile(loop, loop.ops[scaled.value].args[0]);
  }
  return is_moderate(loop, scaled.value) && std::isfinite(scaled.factor) ? std::optional(scaled)
                                                                         : std::nullopt;
}

class Warpgroups : AttentionWriter {
 public:
  explicit Warpgroups(const AttentionWriter& writer) : AttentionWriter(writer) {
    for (const ValueId dot : program.dots) push_unique(multiplied_, loop.ops[dot].args[0]);
  }

  void write(Point root) {
    const int warps = 4 * tiling.warpgroups;
    if (tiling.takes_turns) out.line("if (warp >= ", warps - 4, ") fw::pass_turn_to(warp % 4);");
    out.open("FW_ROLLED for (idx item = items.receive(); item >= 0; item = items.receive())");
    const Expr number = root.variable("item", items());
    item_ = locate_item(root, number);
    start_item();
    w.body.is_rough = std::ranges::any_of(loop.ops, [&](const Op& op) {
      return op.is_product() && is_half(loop.ops[op.args[0]].dtype);
    });
    tiling.overlaps ? overlapped_steps() : plain_steps();
    w.body.is_rough = false;
    finish_item();
    out.close();
    if (tiling.takes_turns) out.line("if (warp < 4) fw::await_turn_of(warp);");
  }

 private:
  using Rows = std::array<Point, 2>;

  [[nodiscard]] int values_in_tile() const { return tiling.tile_columns / 2; }
  [[nodiscard]] std::string_view multiplier() const {
    return tiling.uses_wgmma ? "fw::Wgmma" : "fw::MmaSync";
  }
  [[nodiscard]] std::string operand(ValueId load, std::string_view step_stage) const {
    return tile_of(load, program.operand(load).is_streamed ? step_stage : "items.current()");
  }

  void start_item() {
    const AxisSet streamed = axis_bit(kColumnAxis) | set_of(program.outer_axes);
    for (int half = 0; half < 2; ++half) {
      Point& row = rows_[half] = item_.point.nested(cat("_", half));
      const Expr own =
          floor_div(w.thread, kWarp) * 16 + 8 * half + floor_div(mod(w.thread, kWarp), 4);
      const Expr within = w.body.declare(row, "own_row", w.text(own, row), tiling.tile_rows());
      row.coordinates[kRowAxis] = w.clamped(
          row, "row", item_.row_tile * tiling.tile_rows() + within, loop.extents[kRowAxis]);
      w.body.emit(row, program.invariants(loop, streamed));
      for (const ValueId id : program.row_reductions) w.start(cat("a", id, "_", half), id, 0);
    }
    for (const ValueId dot : program.dots)
      out.line("fw::f32 sums", dot, "[",
               padded_width(loop.points(loop.ops[dot].support & kHeadAxes)) / 2, "] = {};");
    for (const ValueId sum : program.tile_sums)
      out.line("fw::f32 sums", sum, "[", values_in_tile(), "] = {};");
    for (const ValueId id : multiplied_)
      out.line("fw::Pack<", tag_of(loop.ops[id].dtype), ", ", values_in_tile(), "> left", id, ";");
    if (program.peak != kNone) out.line("fw::OnlineSoftmax softmax;");
  }

  void plain_steps() {
    out.open("FW_ROLLED for (idx message = 0; (message & fw::kIsLast) == 0; steps.advance())");
    start_scores();
    pass_turn();
    map_scores(0, true);
    out.line("if ((message & fw::kIsLast) != 0) items.release(items.stage);");
    prepare_dots();
    start_dots("steps.current()");
    finish_dots("steps.stage");
    out.close();
    out.line("items.advance();");
  }

  void overlapped_steps() {
    const auto hold = [&] {
      prepare_dots();
      out.line("held = steps.stage;");
      out.line("held_tiles = steps.current();");
      out.line("steps.advance();");
    };
    out.line("idx message;");
    out.line("fw::u32 held;");
    out.line("char* held_tiles;");
    out.open();
    start_scores();
    pass_turn();
    map_scores(0, false);
    hold();
    out.close();
    out.open("FW_ROLLED while ((message & fw::kIsLast) == 0)");
    start_scores();
    start_dots("held_tiles");
    pass_turn();
    map_scores(1, true);
    finish_dots("held");
    hold();
    out.close();
    out.line("items.release(items.stage);");
    out.line("items.advance();");
    start_dots("held_tiles");
    finish_dots("held");
  }

  void pass_turn() {
    if (tiling.takes_turns) out.line("fw::pass_turn_to((warp + 4) % ", 4 * tiling.warpgroups, ");");
  }

  // What a step loads for its rows is asked for first, and arrives while the scores are computed.
  void start_scores() {
    out.line("message = steps.receive();");
    const TilePlace step = locate_step(item_, "message / 4");
    for (int half = 0; half < 2; ++half) {
      Point& row = step_rows_[half] = rows_[half].nested("_s");
      if (program.step_effects.empty()) row.valid.clear();
      const auto named = [&](Expr e, Expr extent) {
        return extent == 1 ? 0 : row.variable(w.text(e, step.point), extent);
      };
      for (const int axis : program.outer_axes)
        row.coordinates[axis] = named(step.point.coordinates[axis], loop.extents[axis]);
      column_tiles_[half] =
          w.body.declare(row, "column_tile", w.text(step.column_tile, step.point), column_tiles());
      w.body.emit(row, program.invariants(loop, axis_bit(kColumnAxis)));
    }
    for (const ValueId score : program.scores)
      out.line("fw::f32 scores", score, "[", values_in_tile(), "];");
    if (tiling.takes_turns) out.line("fw::await_turn_of(warp);");
    if (tiling.uses_wgmma) out.line("fw::wgmma_fence();");
    for (const ValueId score : program.scores) {
      const Op& op = loop.ops[score];
      out.line(multiplier(), "::scores(scores", score, ", ", operand(op.args[0], "steps.current()"),
               ", ", operand(op.args[1], "steps.current()"), ", warp);");
    }
    if (tiling.uses_wgmma) out.line("fw::wgmma_commit();");
  }

  void prepare_dots() {
    for (const ValueId dot : program.dots) {
      if (program.peak != kNone) out.line("softmax.rescale(sums", dot, ");");
    }
    for (const ValueId id : multiplied_)
      out.line("left", id, " = fw::packed<", tag_of(loop.ops[id].dtype), ">(mapped", id, ");");
    pin_dots();
  }

  // The compiler must not move work on these registers to where wgmma uses them.
  void pin_dots() {
    if (!tiling.uses_wgmma) return;
    for (const ValueId dot : program.dots) out.line("fw::pin(sums", dot, ");");
    for (const ValueId id : multiplied_) out.line("fw::pin(left", id, ");");
  }

  void start_dots(std::string_view stage) {
    if (program.dots.empty()) return;
    if (tiling.uses_wgmma) out.line("fw::wgmma_fence();");
    for (const ValueId dot : program.dots) {
      const Op& op = loop.ops[dot];
      out.line(multiplier(), "::add(sums", dot, ", left", op.args[0], ", ",
               operand(op.args[1], stage), ");");
    }
    if (tiling.uses_wgmma) out.line("fw::wgmma_commit();");
  }

  void finish_dots(std::string_view stage) {
    if (tiling.uses_wgmma && !program.dots.empty()) out.line("fw::wgmma_wait<0>();");
    for (const ValueId dot : program.dots) {
      if (tiling.uses_wgmma) out.line("fw::pin(sums", dot, ");");
    }
    out.line("steps.release(", stage, ");");
  }

  // So many later products stay `pending`.
  void map_scores(int pending, bool may_be_whole) {
    if (tiling.uses_wgmma) {
      out.line("fw::wgmma_wait<", pending, ">();");
      for (const ValueId score : program.scores) out.line("fw::pin(scores", score, ");");
    }
    for (const ValueId id : multiplied_)
      out.line("fw::f32 mapped", id, "[", values_in_tile(), "];");
    if (!has_masked_tiles() || !may_be_whole) {
      map_tile(!has_masked_tiles());
    } else {
      for (const bool is_whole : {true, false}) {
        out.open(is_whole ? "if ((message & fw::kIsWhole) != 0)" : "else");
        map_tile(is_whole);
        out.close();
      }
    }
    // Else the compiler would put the work off until the dots that it should overlap have ended.
    for (const ValueId id : multiplied_) {
      if (pending > 0) out.line("fw::pin(mapped", id, ");");
    }
  }

  void map_tile(bool is_whole) {
    const std::vector<bool> needed = program.needed_in_step(loop, is_whole);
    for (const TileOperand& staged : program.operands) {
      if (staged.is_multiplied() || !needed[staged.load]) continue;
      out.line("const auto staged", staged.load, " = ", operand(staged.load, "steps.current()"),
               ".as_scores<", staged.line_axis == kRowAxis ? "true" : "false", ", ",
               tiling.tile_columns, ">(16 * warp);");
    }
    std::optional<Scaled> scaled;
    if (program.exponential != kNone && is_whole && w.body.is_rough)
      scaled = as_scaled(loop, shifted()[0]);
    if (program.peak != kNone) raise_peak(is_whole, scaled.value_or(Scaled{shifted()[0]}));
    for_each_score(is_whole, [&](Point& point, int half) {
      if (program.peak != kNone || scaled) define_exponential(point, half, scaled);
      carry(point, half);
    });
  }

  // Gives x and the shift in exp(x - shift).
  [[nodiscard]] const std::array<ValueId, 3>& shifted() const {
    return loop.ops[loop.ops[program.exponential].args[0]].args;
  }

  static std::string literal(double number) {
    return cat("fw::f32(", shortest_decimal(number), ")");
  }
  [[nodiscard]] std::string unless_outside(const Point& point, ValueId value,
                                           std::string_view other) const {
    const std::string& text = point.values[value].text;
    return point.valid.empty() ? text : cat(point.valid, " ? ", text, " : ", other);
  }

  void raise_peak(bool is_whole, const Scaled& x) {
    out.line("fw::f32 logits[", values_in_tile(), "];");
    for_each_score(is_whole, [&](Point& point, int /*half*/) {
      w.body.emit(point, {x.value});
      out.line("logits[own] = ", unless_outside(point, x.value, "fw::lowest<fw::f32>()"), ";");
    });
    out.line("softmax.raise(logits, ", literal(x.factor), ");");
    for (const ValueId id : program.row_reductions) {
      for (const int half : {0, 1})
        out.line("a", id, "_", half, ".value *= softmax.decay[", half, "];");
    }
  }

  void define_exponential(Point& point, int half, const std::optional<Scaled>& scaled) {
    std::string x = "logits[own]";
    std::string shift = cat("softmax.shift[", half, "]");
    if (program.peak == kNone && scaled) {
      w.body.emit(point, {scaled->value, shifted()[1]});
      x = point.values[scaled->value].text;
      shift = point.values[shifted()[1]].text;
    } else if (program.step_effects.empty()) {
      point.valid.clear();  // The exponential is 0 outside, and so is all that is linear in it.
    }
    point.values[program.exponential] = w.body.define(
        point, "exponential", DType::F32, false,
        scaled ? cat("fw::exp_of_scaled(", x, ", ", literal(scaled->factor), ", ", shift, ")")
               : cat(w.body.is_rough ? "fw::rough_exp(" : "fw::exp(", x, " - ", shift, ")"));
  }

  void carry(Point& point, int half) {
    w.body.emit(point, program.step_roots(loop));
    w.body.flush();
    for (const ValueId id : multiplied_)
      out.line("mapped", id,
               "[own] = ", unless_outside(point, w.body.before_rounding(point, id), "0"), ";");
    for (const ValueId id : program.tile_sums)
      out.line("sums", id, "[own] += ", point.values[loop.ops[id].args[0]].text, ";");
    for (const ValueId id : program.row_reductions)
      w.body.accumulate(point, loop.ops[id], cat("a", id, "_", half));
    w.body.flush();
  }

  // Visits a point for each of a thread's rows, in a loop over its columns. `own` indexes
  // registers.
  void for_each_score(bool is_whole, const std::function<void(Point&, int half)>& visit) {
    const std::vector<bool> needed = program.needed_in_step(loop, is_whole);
    std::vector<ValueId> shortcuts = program.shortcuts;
    std::erase_if(shortcuts, [&](ValueId value) { return !needed[value]; });
    out.open("FW_UNROLL for (int at = 0; at < ", values_in_tile() / 2, "; ++at)");
    for (int half = 0; half < 2; ++half) {
      out.open();
      Point point = step_rows_[half].nested("_e");
      const Expr at = point.variable("at", values_in_tile() / 2);
      const Expr pair = floor_div(at, 2) * 8 + mod(w.thread, 4) * 2;
      const Expr column = column_tiles_[half] * tiling.tile_columns + pair + mod(at, 2);
      const Expr columns = loop.extents[kColumnAxis];
      out.line("const int own = at / 2 * 4 + at % 2 + ", 2 * half, ";");
      point.coordinates[kColumnAxis] =
          !has_ragged_columns() ? column
          : is_whole            ? w.body.declare(point, "column", w.text(column, point), columns)
                                : w.clamped(point, "column", column, columns);
      for (const ValueId score : program.scores)
        point.values[score] = {cat("scores", score, "[own]")};
      for (const TileOperand& staged : program.operands) {
        if (!staged.is_multiplied())
          point.values[staged.load] = {cat("staged", staged.load, "[own]")};
      }
      for (int place = 0; place < count(program.column_values); ++place) {
        point.values[program.column_values[place]] = {
            cat("fw::load<2, 2>(", column_values(place), " + ", w.text(pair, point), ")[at % 2]")};
      }
      w.body.take_shortcuts(point, shortcuts, is_whole);
      visit(point, half);
      out.close();
    }
    out.close();
  }

  void finish_item() {
    for (int half = 0; half < 2; ++half) {
      out.open();
      Point& row = rows_[half];
      if (program.peak != kNone) row.values[program.peak] = {cat("softmax.peak[", half, "]")};
      for (const ValueId id : program.row_reductions) {
        out.line("fw::merge_lanes<1, 4>(a", id, "_", half, ");");
        row.values[id] = {cat("a", id, "_", half, ".value")};
      }
      for (const int axis : {kNone, kColumnAxis, kKeyAxis, kValueAxis}) {
        std::vector<ValueId> effects = program.final_effects;
        std::erase_if(effects, [&](ValueId id) { return inner_axis_of(loop.ops[id]) != axis; });
        if (effects.empty()) continue;
        if (axis != kNone) {
          finish_along(row, half, axis, effects);
        } else {
          w.finish(row, mod(w.thread, 4), {kColumnAxis}, effects);
          row.is_first[kColumnAxis].clear();
        }
      }
      out.close();
    }
  }

  void finish_along(Point& row, int half, int axis, const std::vector<ValueId>& effects) {
    constexpr int kVector = 4;
    const Expr extent = loop.extents[axis];
    const bool is_columns = axis == kColumnAxis;
    const auto sixteens =
        static_cast<int>(ceil_quotient(is_columns ? tiling.tile_columns : extent->hint, 16));
    const auto bind = [&](Point& point, const std::function<Named(ValueId)>& name) {
      for (const auto* carried : {&program.dots, &program.tile_sums}) {
        for (const ValueId id : *carried) point.values[id] = name(id);
      }
    };
    bind(row, [](ValueId) { return Named{"unused"}; });
    w.body.hoist(row, effects, axis_bit(axis));
    out.open("FW_UNROLL for (int sixteen = 0; sixteen < ", sixteens, "; ++sixteen)");
    Point point = row.nested("_v");
    const Expr vector = (is_columns ? item_.column_tile * (tiling.tile_columns / kVector) : 0) +
                        point.variable("sixteen", sixteens) * 4 + mod(w.thread, 2) * 2 +
                        floor_div(mod(w.thread, 4), 2);
    point.vector_axis = axis;
    point.vector_width = kVector;
    const Expr inside = w.clamped(point, "vector", vector, ceil_div(extent, kVector));
    w.body.locate_vector(point, inside);
    if (!is_multiple(extent, kVector)) w.declare_live_elements(point, inside * kVector, extent);
    bind(point, [&](ValueId id) {
      if (has_axis(loop.ops[id].support, axis))
        out.line("const auto four", id, " = fw::four_columns(sums", id, " + 8 * sixteen + ",
                 2 * half, ");");
      return Named{cat("four", id, "[e]"), true};
    });
    w.body.emit(point, effects);
    w.body.flush();
    out.close();
  }

  std::vector<ValueId> multiplied_;  // These are the dots' left operands.
  TilePlace item_{Point(loop, "")};
  Rows rows_ = {item_.point, item_.point};
  Rows step_rows_ = rows_;
  std::array<Expr, 2> column_tiles_;  // Each is in the variables of its step row.
};

}  // namespace

void write_warpgroups(AttentionWriter& writer, const Point& root) {
  Warpgroups(writer).write(root);
}

}  // namespace fw
