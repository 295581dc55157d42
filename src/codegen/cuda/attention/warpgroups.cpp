// The warps of a tile program that multiply, and work on their accumulators in between.

#include <array>
#include <optional>

#include <algorithm>
#include <cmath>
#include "codegen/cuda/attention/scaled_logits.h"
#include "codegen/cuda/attention/writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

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
    w.body.packs_halves = true;
    tiling.overlaps ? overlapped_steps() : plain_steps();
    w.body.is_rough = w.body.packs_halves = false;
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
    for (const ValueId id : multiplied_) {
      if (tiling.overlaps)
        out.line("left", id, " = fw::packed<", tag_of(loop.ops[id].dtype), ">(mapped", id, ");");
    }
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
    // Overlapped dots still read the left operands of the last step.
    for (const ValueId id : multiplied_) {
      if (tiling.overlaps) out.line("fw::f32 mapped", id, "[", values_in_tile(), "];");
    }
    if (!has_masked_tiles() || !may_be_whole ||
        is_less(loop.extents[kColumnAxis], tiling.tile_columns)) {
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
    if (program.exponential != kNone && w.body.is_rough)
      scaled = as_scaled(loop, shifted()[0], is_whole);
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
  // Gives the mask of the elements of a pair that exist.
  static std::string live_elements(const Point& point) {
    const std::string live = point.live.empty() ? "3u" : point.live;
    return point.valid.empty() ? live : cat("(", point.valid, " ? ", live, " : 0u)");
  }

  void copy_pair(const Point& point, std::string_view value, std::string_view array,
                 std::string_view outside) {
    w.body.flush();
    out.line("FW_ELEMENTS(2) ", array, "[own + e] = (", live_elements(point), " >> e & 1) != 0 ? ",
             value, " : ", outside, ";");
  }

  std::string unscaled(Point& point, const Scaled& x) {
    w.body.emit(point, {x.value});
    if (x.kept == kNone) return point.values[x.value].text;
    w.body.emit(point, {x.kept});
    return cat("(", point.values[x.kept].text, " ? ", point.values[x.value].text,
               " : fw::lowest<fw::f32>())");
  }

  void raise_peak(bool is_whole, const Scaled& x) {
    out.line("fw::f32 logits[", values_in_tile(), "];");
    for_each_score(is_whole, [&](Point& point, int /*half*/) {
      copy_pair(point, unscaled(point, x), "logits", "fw::lowest<fw::f32>()");
    });
    out.line("softmax.raise(logits, ", literal(x.factor), ");");
    for (const ValueId id : program.row_reductions) {
      for (const int half : {0, 1})
        out.line("a", id, "_", half, ".value *= softmax.decay[", half, "];");
    }
  }

  // Tells whether a step loads from global memory along the columns.
  [[nodiscard]] bool loads_pairs() const {
    const std::vector<bool> needed = program.needed_in_step(loop, false);
    for (ValueId value = 0; value < loop.size(); ++value) {
      const Op& op = loop.ops[value];
      if (needed[value] && op.is(OpKind::Load) && has_axis(op.support, kColumnAxis) &&
          !contains(program.column_values, value) &&
          std::ranges::count(program.operands, value, &TileOperand::load) == 0)
        return true;
    }
    return false;
  }

  void define_exponential(Point& point, int half, const std::optional<Scaled>& scaled) {
    std::string x = "logits[own + e]";
    std::string shift = cat("softmax.shift[", half, "]");
    if (program.peak == kNone && scaled) {
      w.body.emit(point, {shifted()[1]});
      x = unscaled(point, *scaled);
      shift = point.values[shifted()[1]].text;
    } else if (program.step_effects.empty() && (point.live.empty() || !loads_pairs())) {
      // The exponential is 0 outside, and so is all that is linear in it.
      point.valid.clear();
      point.live.clear();
    }
    point.values[program.exponential] = w.body.define(
        point, "exponential", DType::F32, true,
        scaled ? cat("fw::exp_of_scaled(", x, ", ", literal(scaled->factor), ", ", shift, ")")
               : cat(w.body.is_rough ? "fw::rough_exp(" : "fw::exp(", x, " - ", shift, ")"));
  }

  void carry(Point& point, int half) {
    w.body.emit(point, program.step_roots(loop));
    for (const ValueId id : multiplied_) {
      if (tiling.overlaps) {
        copy_pair(point, point.values[w.body.before_rounding(point, id)].text, cat("mapped", id),
                  "0");
        continue;
      }
      const std::string pair = w.body.words_of(point, cat("pair", id), id);
      w.body.flush();
      out.line("fw::set_pair(left", id, ", own, ", pair, ", ", live_elements(point), ");");
    }
    w.body.flush();
    for (const ValueId id : program.tile_sums)
      out.line("FW_ELEMENTS(2) sums", id, "[own + e] += ", point.values[loop.ops[id].args[0]].text,
               ";");
    for (const ValueId id : program.row_reductions)
      w.body.accumulate(point, loop.ops[id], cat("a", id, "_", half));
    w.body.flush();
  }

  // Visits a point for each of a thread's rows, in a loop over its pairs of columns. A pair starts
  // at the register `own`.
  void for_each_score(bool is_whole, const std::function<void(Point&, int half)>& visit) {
    const std::vector<bool> needed = program.needed_in_step(loop, is_whole);
    std::vector<ValueId> shortcuts = program.shortcuts;
    std::erase_if(shortcuts, [&](ValueId value) { return !needed[value]; });
    out.open("FW_UNROLL for (int at = 0; at < ", values_in_tile() / 4, "; ++at)");
    for (int half = 0; half < 2; ++half) {
      out.open();
      out.line("const int own = 4 * at + ", 2 * half, ";");
      Point point = step_rows_[half].nested("_e");
      const Expr in_tile = point.variable("at", values_in_tile() / 4) * 4 + mod(w.thread, 4);
      locate_pair(point, column_tiles_[half] * (tiling.tile_columns / 2) + in_tile, is_whole);
      const auto bind_words = [&](ValueId value, const std::string& words) {
        if (!needed[value]) return;
        out.line("const auto v", value, point.suffix, " = ", words, ";");
        point.values[value] = {
            .text = cat("v", value, point.suffix, "[e]"), .per_element = true, .is_words = true};
      };
      for (const ValueId score : program.scores)
        point.values[score] = {cat("scores", score, "[own + e]"), true};
      for (const TileOperand& staged : program.operands) {
        if (!staged.is_multiplied())
          bind_words(staged.load, cat("fw::pair_at(staged", staged.load, ", own)"));
      }
      for (int place = 0; place < count(program.column_values); ++place) {
        bind_words(program.column_values[place], cat("fw::load<2, 2>(", column_values(place), " + ",
                                                     w.text(2 * in_tile, point), ")"));
      }
      w.body.take_shortcuts(point, shortcuts, is_whole);
      visit(point, half);
      out.close();
    }
    out.close();
  }

  void locate_pair(Point& point, Expr pair, bool is_whole) {
    const Expr columns = loop.extents[kColumnAxis];
    point.vector_axis = kColumnAxis;
    point.vector_width = 2;
    // Only a pair's second element can stick out, which takes one comparison.
    if (!is_whole && !is_multiple(columns, 2)) {
      point.live = cat("live", point.suffix);
      out.line("const fw::u32 ", point.live, " = ", w.text(pair, point), " < ",
               w.text(floor_div(columns, 2), point), " ? 3 : 1;");
    }
    if (has_ragged_columns()) {
      pair = is_whole ? w.body.declare(point, "pair", w.text(pair, point), floor_div(columns, 2))
                      : w.clamped(point, "pair", pair, ceil_div(columns, 2));
    }
    point.coordinates[kColumnAxis] = 2 * pair + point.element();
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
