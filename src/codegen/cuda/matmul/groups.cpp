// How a tile of a grouped matmul finds its rows, or its part of K.

#include "codegen/cuda/matmul/writer.h"
#include "support/containers.h"

namespace fw {

std::string MatmulWriter::bound_at(Point& point, ValueId bound, Expr most) {
  w.body.emit(point, {bound});
  w.body.flush();
  return cat("fw::bound_within(", point.values[bound].text, ", ", w.text(most, point), ")");
}

void MatmulWriter::tabulate_groups(const Point& root) {
  if (!matmul.groups || !matmul.has_ragged_rows) return;
  const Expr groups = w.loop.points(matmul.groups->axes);
  const Expr rows = w.elements(matmul.m_axes);
  Point point = root;
  out.line("const fw::RowGroups<", w.text(groups, point), ", ", shape.tile_m,
           "> groups(fw::dynamic_shared_memory() + ", memory.start_of_table(shape), ");");
  out.open("groups.tabulate(", w.text(rows, point), ", [&](idx group)");
  for (const int axis : axes_in(matmul.groups->axes))
    point.coordinates[axis] = point.variable("group", groups);
  const std::string end = bound_at(point, matmul.groups->end, rows);
  out.line("return ", end, ";");
  out.close(");");
}

void MatmulWriter::locate_in_groups(MatmulTile& tile, std::string_view leave) {
  if (!matmul.groups) return;
  Point& point = tile.point;
  const auto named = [&](std::string_view name, const std::string& value, Expr most) {
    return w.body.declare(point, name, value, most + 1);
  };
  if (matmul.has_ragged_depth()) {
    const Expr depth = w.elements(matmul.k_axes);
    tile.first_depth = named("first_depth", bound_at(point, matmul.groups->first, depth), depth);
    const std::string first = w.text(tile.first_depth, point);
    const std::string end = bound_at(point, matmul.groups->end, depth);
    tile.end_depth = named("end_depth", cat("fw::most(", first, ", ", end, ")"), depth);
    tile.steps = named("own_steps",
                       cat("(", w.text(tile.end_depth, point), " - ", first, " + ",
                           shape.tile_k - 1, ") / ", shape.tile_k),
                       all_steps());
    return;
  }
  const Expr groups = w.loop.points(matmul.groups->axes);
  const Expr rows = w.elements(matmul.m_axes);
  const std::string row = w.text(tile.row, point);
  out.line("if (", row, " >= groups.tiles()) ", leave, ";");
  const Expr group = named("group", cat("groups.owner_of(", row, ")"), groups);
  const std::string own = w.text(group, point);
  for (const int axis : axes_in(matmul.groups->axes))
    point.coordinates[axis] = min(group, groups - 1);
  tile.first_row = named("first_row", cat("groups.first_row(", own, ", ", row, ")"), rows - 1);
  tile.end_row = named("end_row", cat("groups.end_row(", own, ")"), rows);
  // Rows behind the last group are zero.
  tile.steps = named(
      "own_steps", cat(own, " < ", w.text(groups, point), " ? ", w.text(tile.steps, point), " : 0"),
      all_steps());
}

// The position is clamped to the group, whose elements no other block overwrites.
void MatmulWriter::place_before(Point& point, std::string_view name, Expr position, Expr end,
                                const std::vector<int>& axes) {
  w.exists_before(point, name, position, end);
  place(point, name, min(position, end - 1), axes, 1, true);
}

}  // namespace fw
