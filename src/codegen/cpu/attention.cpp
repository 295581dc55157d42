// A tile program on a CPU. Vectors lie along the rows, so a softmax never combines their lanes.

#include "codegen/cpu/item_writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

class CpuAttentionWriter {
 public:
  CpuAttentionWriter(ItemWriter& writer, const CpuAttention& tiling)
      : w_(writer),
        out_(writer.out),
        loop_(writer.loop),
        tiling_(tiling),
        program_(tiling.program),
        vector_(w_.body.type_of(DType::F32, tiling.vector_width)) {}

  void write() {
    const Expr down = ceil_div(loop_.extents[kRowAxis], tiling_.tile_rows());
    const Expr across = program_.streams_columns ? 1 : column_tiles();
    Point item =
        w_.begin(w_.kernel.name, loop_.points(set_of(program_.batch_axes)) * down * across);
    w_.body.locate(item, floor_div(w_.item, down * across), program_.batch_axes);
    row_tile_ = w_.body.declare(item, "row_tile",
                                w_.text(mod(floor_div(w_.item, across), down), item), down);
    const Expr own_columns = mod(w_.item, across);
    declare_tiles();
    fetch(item, own_columns, false);

    Point step = item.nested("_s");
    const Expr along = program_.streams_columns ? column_tiles() : 1;
    const Expr steps = loop_.points(set_of(program_.outer_axes)) * along;
    const Expr number = w_.open_loop(step, "step", "0", w_.text(steps, step), steps);
    w_.body.locate(step, floor_div(number, along), program_.outer_axes);
    take_step(step, program_.streams_columns ? mod(number, along) : own_columns);
    out_.close();
    finish(item, own_columns);
    w_.end();
  }

 private:
  [[nodiscard]] Expr column_tiles() const {
    return ceil_div(loop_.extents[kColumnAxis], tiling_.tile_columns);
  }
  [[nodiscard]] Expr columns_in(Expr tile) const {
    return min(loop_.extents[kColumnAxis] - tile * tiling_.tile_columns, tiling_.tile_columns);
  }
  [[nodiscard]] int64_t width_of(ValueId value) const {
    return loop_.points(loop_.ops[value].support & kHeadAxes)->hint;
  }
  [[nodiscard]] bool is_read_in_place(const TileOperand& operand) const {
    return operand.line_axis == kColumnAxis && loop_.ops[operand.load].dtype == DType::F32;
  }

  void declare(const std::string& name, const std::string& type, int64_t bytes) {
    out_.line("auto* __restrict__ ", name, " = reinterpret_cast<", type, ">(scratch + ",
              w_.code.scratch_bytes, ");");
    w_.code.scratch_bytes += ceil_quotient(bytes, 64) * 64;
  }
  void declare_tile(const std::string& name, int64_t lines, std::string_view start = "") {
    declare(name, cat(vector_, "(*)[", tiling_.unroll, "]"), 4 * lines * tiling_.tile_rows());
    if (start.empty()) return;
    out_.line("for (int at = 0; at < ", lines * tiling_.unroll, "; ++at) ", name, "[at / ",
              tiling_.unroll, "][at % ", tiling_.unroll, "] = ", start, ";");
  }

  void declare_tiles() {
    for (const TileOperand& operand : program_.operands) {
      const std::string name = cat("operand", operand.load);
      if (operand.line_axis == kRowAxis) {
        declare_tile(name, width_of(operand.load));
      } else if (!is_read_in_place(operand)) {
        declare(name, "fw::f32*", 4 * width_of(operand.load) * tiling_.tile_columns);
      }
    }
    const std::string zeros = vector_ + "{}";
    const std::string lowest = cat("fw::lowest<", vector_, ">()");
    for (const ValueId id : program_.scores) declare_tile(cat("scores", id), tiling_.tile_columns);
    for (const ValueId id : program_.tile_sums)
      declare_tile(cat("sums", id), tiling_.tile_columns, zeros);
    for (const ValueId id : program_.row_reductions)
      declare_tile(cat("sums", id), 1, loop_.ops[id].combine == Combine::Max ? lowest : zeros);
    for (const ValueId id : program_.dots) {
      declare_tile(cat("sums", id), width_of(id), zeros);
      declare_tile(cat("left", id), tiling_.tile_columns);
    }
    if (program_.peak == kNone) return;
    declare_tile(cat("sums", program_.peak), 1, lowest);
    declare_tile("logits", tiling_.tile_columns);
  }

  // Brings the operands of an item or of a step to where `multiply` reads them.
  void fetch(const Point& point, Expr column_tile, bool of_step) {
    const auto text = [&](Expr e) { return w_.text(e, point); };
    for (const TileOperand& operand : program_.operands) {
      if (operand.is_streamed != of_step) continue;
      const bool has_rows = operand.line_axis == kRowAxis;
      const Expr first =
          has_rows ? row_tile_ * tiling_.tile_rows() : column_tile * tiling_.tile_columns;
      const std::string from =
          cat("b", loop_.ops[operand.load].buffer, " + ",
              text(substitute_axes(operand.start, point.coordinates) + first * operand.pitch));
      if (is_read_in_place(operand)) {
        out_.line("const fw::f32* operand", operand.load, " = ", from, ";");
        continue;
      }
      out_.line(
          has_rows ? "fw::transpose_rows" : cat("fw::widen_lines<", tiling_.vector_width, ">"),
          "(operand", operand.load, ", ", from, ", ", text(operand.pitch), ", ", text(operand.step),
          ", ", text(has_rows ? loop_.extents[kRowAxis] - first : columns_in(column_tile)), ", ",
          width_of(operand.load), ");");
    }
  }

  // Gives the distances between an operand's columns, and between the elements of one.
  [[nodiscard]] std::pair<std::string, std::string> strides_of(ValueId load,
                                                               const Point& point) const {
    const TileOperand& operand = program_.operand(load);
    if (!is_read_in_place(operand)) return {cat(width_of(load)), "1"};
    return {w_.text(operand.pitch, point), w_.text(operand.step, point)};
  }

  void take_step(const Point& step, Expr column_tile) {
    Point block = step.nested("_b");
    block.coordinates[kRowAxis] = row_tile_ * tiling_.tile_rows();
    block.coordinates[kColumnAxis] = column_tile * tiling_.tile_columns;
    const auto holds = [&](ValueId value) {
      w_.body.emit(block, {value});
      return block.values[value].text + "[0] != 0";
    };
    if (program_.is_live != kNone) out_.line("if (!(", holds(program_.is_live), ")) continue;");
    fetch(step, column_tile, true);
    const std::string columns = w_.text(columns_in(column_tile), step);
    for (const ValueId id : program_.scores) {
      const auto [rows, other, unused] = loop_.ops[id].args;
      const auto [pitch, stride] = strides_of(other, step);
      out_.line("fw::multiply<false>(scores", id, ", ", columns, ", operand", other, ", ", pitch,
                ", ", stride, ", operand", rows, ", ", width_of(other), ");");
    }
    if (program_.is_whole != kNone) {
      out_.open("if (", holds(program_.is_whole), ")");
      map_tile(step, column_tile, true);
      out_.close();
      out_.open("else");
    }
    map_tile(step, column_tile, false);
    if (program_.is_whole != kNone) out_.close();
    for (const ValueId id : program_.dots) {
      const auto [pitch, stride] = strides_of(loop_.ops[id].args[1], step);
      out_.line("fw::multiply<true>(sums", id, ", ", width_of(id), ", operand",
                loop_.ops[id].args[1], ", ", stride, ", ", pitch, ", left", id, ", ", columns,
                ");");
    }
  }

  // Visits each vector of the item's rows. `slot` is its place in a line of a tile.
  void for_each_vector(const Point& outer, const std::function<void(Point&)>& visit) {
    w_.walk_strip(outer, kRowAxis, row_tile_, [&](Point& point, Expr slot) {
      out_.line("const idx slot = ", w_.text(slot, point), ";");
      visit(point);
    });
  }

  // Visits each column of a tile, which is its line number `line`.
  void for_each_score(const Point& rows, Expr column_tile, bool is_whole,
                      const std::function<void(Point&)>& visit) {
    Point point = rows.nested("_e");
    const Expr line = w_.open_loop(point, "line", "0", w_.text(columns_in(column_tile), point),
                                   tiling_.tile_columns);
    point.coordinates[kColumnAxis] = column_tile * tiling_.tile_columns + line;
    for (const ValueId id : program_.scores)
      point.values[id] = {cat("scores", id, "[line][slot]"), true};
    w_.body.take_shortcuts(point, program_.shortcuts, is_whole);
    visit(point);
    out_.close();
  }

  [[nodiscard]] static std::string vector_of(const Point& point, ValueId value) {
    return CpuBody::widened(point, point.values[value]);
  }

  void raise_peak(const Point& rows, Expr column_tile, bool is_whole) {
    const ValueId x = loop_.ops[program_.peak].args[0];
    const std::string before = cat("sums", program_.peak, "[0][slot]");
    out_.line(vector_, " peak = ", before, ";");
    for_each_score(rows, column_tile, is_whole, [&](Point& point) {
      w_.body.emit(point, {x});
      out_.line("peak = fw::max(peak, logits[line][slot] = ", vector_of(point, x), ");");
    });
    out_.line("const ", vector_, " shift = peak == fw::lowest<", vector_, ">() ? ", vector_,
              "{} : peak;");
    out_.line("const ", vector_, " decay = fw::exp(", before, " - shift);");
    out_.line(before, " = peak;");
    for (const ValueId id : program_.row_reductions) out_.line("sums", id, "[0][slot] *= decay;");
    for (const ValueId id : program_.dots)
      out_.line("for (int line = 0; line < ", width_of(id), "; ++line) sums", id,
                "[line][slot] *= decay;");
  }

  void map_tile(const Point& step, Expr column_tile, bool is_whole) {
    for_each_vector(step, [&](Point& rows) {
      w_.body.emit(rows, program_.invariants(loop_, axis_bit(kColumnAxis)));
      if (program_.peak != kNone) raise_peak(rows, column_tile, is_whole);
      for (const ValueId id : program_.row_reductions)
        out_.line("auto a", id, " = ",
                  w_.body.accumulator_type(loop_.ops[id], tiling_.vector_width), "::start();");
      for_each_score(rows, column_tile, is_whole, [&](Point& point) {
        if (program_.peak != kNone) {
          out_.line("const ", vector_, " exponential = fw::exp(logits[line][slot] - shift);");
          point.values[program_.exponential] = {"exponential", true};
        }
        w_.body.emit(point, program_.step_roots(loop_));
        const auto term = [&](ValueId id) { return vector_of(point, loop_.ops[id].args[0]); };
        for (const ValueId id : program_.dots)
          out_.line("left", id, "[line][slot] = ", term(id), ";");
        for (const ValueId id : program_.tile_sums)
          out_.line("sums", id, "[line][slot] += ", term(id), ";");
        for (const ValueId id : program_.row_reductions)
          out_.line("a", id, ".add(", term(id), ");");
      });
      for (const ValueId id : program_.row_reductions)
        out_.line("sums", id, "[0][slot] = a", id, ".combine(sums", id, "[0][slot], a", id,
                  ".value);");
    });
  }

  void finish(const Point& item, Expr column_tile) {
    for_each_vector(item, [&](Point& rows) {
      const auto bind = [&](const std::vector<ValueId>& carried, std::string_view line) {
        for (const ValueId id : carried)
          rows.values[id] = {cat("sums", id, "[", line, "][slot]"), true};
      };
      bind(program_.row_reductions, "0");
      if (program_.peak != kNone) bind({program_.peak}, "0");
      bind(program_.dots, "line");
      bind(program_.tile_sums, "line");
      for (const int axis : {kNone, kColumnAxis, kKeyAxis, kValueAxis}) {
        std::vector<ValueId> effects = program_.final_effects;
        std::erase_if(effects, [&](ValueId id) { return inner_axis_of(loop_.ops[id]) != axis; });
        if (axis == kNone) w_.body.emit(rows, effects);
        if (axis == kNone || effects.empty()) continue;
        w_.body.hoist(rows, effects, axis_bit(axis));
        Point point = rows.nested("_e");
        const bool is_columns = axis == kColumnAxis;
        const Expr lines = is_columns ? columns_in(column_tile) : loop_.extents[axis];
        const Expr line = w_.open_loop(point, "line", "0", w_.text(lines, point),
                                       is_columns ? tiling_.tile_columns : lines);
        point.coordinates[axis] = (is_columns ? column_tile * tiling_.tile_columns : 0) + line;
        w_.body.emit(point, effects);
        out_.close();
      }
    });
  }

  ItemWriter& w_;
  Writer& out_;
  const Loop& loop_;
  const CpuAttention& tiling_;
  const TileProgram& program_;
  std::string vector_;  // The type of a vector of f32.
  Expr row_tile_;
};

}  // namespace

void write_kernel(ItemWriter& w, const CpuAttention& tiling) {
  CpuAttentionWriter(w, tiling).write();
}

}  // namespace fw
