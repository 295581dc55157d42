// The warp of a tile program that chooses work items and their steps, and fetches their operands.

#include <algorithm>

#include "codegen/cuda/attention/writer.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

class FetchingWarp : AttentionWriter {
 public:
  explicit FetchingWarp(const AttentionWriter& writer) : AttentionWriter(writer) {}

  void write(Point root) {
    out.line("idx item = fw::block_index();");
    out.open("FW_ROLLED while (item < ", w.text(items(), root), ")");
    const Expr number = root.variable("item", items());
    const TilePlace item = locate_item(root, number);
    out.line("items.reserve();");
    out.line("items.send(item, ", fetch(item, false), ");");
    send_steps(item);
    if (takes_tickets()) {
      out.line(
          "if (thread % 32 == 0) item = "
          "fw::take_ticket(fw::global(reinterpret_cast<fw::u32*>(workspace)));");
      out.line("item = fw::shuffle(item, 0);");
    }
    out.line("item += ", tiling.most_blocks, ";");
    out.close();
    out.line("items.reserve();");
    out.line("items.send(-1, 0);");
  }

 private:
  // Starts to fetch the operands of an item or of a step, and gives the count of their bytes.
  std::string fetch(const TilePlace& place, bool of_step) {
    const std::string ring = of_step ? "steps" : "items";
    const auto text = [&](Expr e) { return w.text(e, place.point); };
    const auto first = [&](int axis) {
      if (axis == kRowAxis) return place.row_tile * tiling.tile_rows();
      return axis == kColumnAxis ? place.column_tile * tiling.tile_columns : 0;
    };
    std::string bytes = "0";
    for (int i = 0; i < count(program.operands); ++i) {
      const TileOperand& operand = program.operands[i];
      if (operand.is_streamed != of_step) continue;
      const Expr start = substitute_axes(operand.start, place.point.coordinates);
      const Expr line = first(operand.line_axis);
      const Expr inner = first(operand.inner_axis);
      const std::string is_wanted =
          operand.is_only_for_masked_tiles ? "(message & fw::kIsWhole) == 0" : "true";
      const std::string tile =
          cat("if (", is_wanted, ") ", tile_of(operand.load, ring + ".current()"));
      bytes += cat(" + (", is_wanted, ") * ", tiling.tiles[i].bytes);
      if (tiling.uses_wgmma) {
        out.line(tile, ".fetch(maps.of[", i, "], ", text(inner), ", ", text(line), ", ",
                 text(floor_div(start, 8)), ", ", ring, ".full());");
      } else {
        out.line(tile, ".copy<", operand.is_aligned ? "true" : "false", ">(b",
                 loop.ops[operand.load].buffer, " + ",
                 text(start + line * operand.pitch + inner * operand.step), ", ",
                 text(operand.pitch), ", ", text(operand.step), ", ",
                 text(loop.extents[operand.line_axis] - line), ", ",
                 text(loop.extents[operand.inner_axis] - inner), ");");
      }
    }
    return bytes;
  }

  // A tile is live if any of its blocks is, and whole if all are.
  void declare_state(const TilePlace& item) {
    out.open("const auto state = [&](idx number)");
    const TilePlace step = locate_step(item, "number");
    const Expr first_column = step.column_tile * tiling.tile_columns;
    out.line("bool is_live = ", program.is_live == kNone ? "true" : "false", ";");
    out.line("bool is_whole = ", w.text(loop.extents[kColumnAxis] - first_column, step.point),
             " >= ", tiling.tile_columns, ";");
    for (int row = 0; row < tiling.tile_rows(); row += kMaskBlock) {
      for (int column = 0; column < tiling.tile_columns; column += kMaskBlock) {
        Point block = step.point.nested(cat("_", row, "_", column));
        block.coordinates[kRowAxis] = w.clamped(
            block, "row", step.row_tile * tiling.tile_rows() + row, loop.extents[kRowAxis]);
        block.coordinates[kColumnAxis] =
            w.clamped(block, "column", first_column + column, loop.extents[kColumnAxis]);
        for (const auto& [value, update] :
             {std::pair(program.is_live, "is_live |= "), {program.is_whole, "is_whole &= "}}) {
          if (value == kNone) continue;
          w.body.emit(block, {value});
          out.line(update, block.values[value].text, ";");
        }
      }
    }
    out.line("return is_live ? 1 + is_whole : 0;");
    out.close(";");
  }

  // An item whose tiles are all masked takes one all the same, which adds nothing.
  void send_steps(const TilePlace& item) {
    declare_state(item);
    const std::string next = cat("live.next(", w.text(steps(), item.point), ", state)");
    out.line("fw::LiveSteps live;");
    out.line("idx found = fw::most(", next, ", 0);");
    // The step before the warpgroups' loop has only the code for masked tiles.
    out.line("idx message = found", tiling.overlaps ? " & ~fw::kIsWhole" : "", ";");
    out.open("FW_ROLLED while (message >= 0)");
    const TilePlace step = locate_step(item, "message / 4");
    out.line("steps.reserve();");
    const std::string bytes = fetch(step, true);
    provide_column_values(step);
    out.line("found = ", next, ";");
    out.line("steps.send(message + (found < 0) * fw::kIsLast, ", bytes, ");");
    out.line("message = found;");
    out.close();
  }

  // The next step's copies wait for these loads, so a whole tile does without those of its mask.
  void provide_column_values(const TilePlace& step) {
    const std::vector<ValueId>& all = program.column_values;
    const std::vector<bool> needed = program.needed_in_step(loop, true);
    std::vector<ValueId> of_whole = all;
    std::erase_if(of_whole, [&](ValueId value) { return !needed[value]; });
    const std::vector<bool> used = loop.needed_by(of_whole);
    std::vector<ValueId> shortcuts = program.shortcuts;
    std::erase_if(shortcuts, [&](ValueId value) { return !used[value]; });
    if (of_whole == all && shortcuts.empty()) return compute_column_values(step, all, {});
    out.open("if ((", of_whole == all ? "found" : "message", " & fw::kIsWhole) != 0)");
    compute_column_values(step, of_whole, shortcuts);
    out.close();
    out.open("else");
    compute_column_values(step, all, {});
    out.close();
  }

  void compute_column_values(const TilePlace& step, const std::vector<ValueId>& values,
                             const std::vector<ValueId>& shortcuts) {
    if (values.empty()) return;
    const int lanes = std::min(kWarp, tiling.tile_columns);
    std::vector<Point> points;
    for (int first = 0; first < tiling.tile_columns; first += lanes) {
      Point& point = points.emplace_back(step.point.nested(cat("_c", first)));
      point.coordinates[kColumnAxis] = w.clamped(
          point, "column", step.column_tile * tiling.tile_columns + first + mod(w.thread, lanes),
          loop.extents[kColumnAxis]);
      w.body.take_shortcuts(point, shortcuts, true);
    }
    w.emit_all(points, values, [&](int slot) {
      for (int place = 0; place < count(program.column_values); ++place) {
        if (!contains(values, program.column_values[place])) continue;
        out.line("fw::write(", column_values(place), " + ",
                 w.text(slot * lanes + mod(w.thread, lanes), points[slot]), ", ",
                 points[slot].values[program.column_values[place]].text, ");");
      }
    });
  }
};

}  // namespace

void write_fetching_warp(AttentionWriter& writer, const Point& root) {
  FetchingWarp(writer).write(root);
}

}  // namespace fw
