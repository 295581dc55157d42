#include "codegen/cpu/item_writer.h"

#include "support/containers.h"

namespace fw {

std::vector<int> ItemWriter::without_lanes(std::vector<int> axes) const {
  std::erase(axes, tiling.lane_axis);
  return axes;
}
Expr ItemWriter::pieces() const {
  if (tiling.lane_axis == kNone) return 1;
  return ceil_div(vector_count(loop, tiling, {tiling.lane_axis}), tiling.unroll);
}
Expr ItemWriter::steps(const std::vector<int>& axes) const {
  const auto outer = without_lanes(axes);
  return vector_count(loop, tiling, outer) * (outer == axes ? 1 : pieces());
}

Expr ItemWriter::locate_step(Point& point, Expr step, const std::vector<int>& axes) {
  const Expr along = contains(axes, tiling.lane_axis) ? pieces() : 1;
  body.locate(point, floor_div(step, along), without_lanes(axes));
  return body.declare(point, "piece", text(mod(step, along), point), along);
}

Point ItemWriter::begin(const std::string& name, Expr items) {
  code.launches.push_back({name, items});
  out.open("FW_KERNEL ", name,
           "(void* const* arguments, const idx* symbols, idx begin, idx end, char* scratch, "
           "unsigned streams, const char** failure)");
  for (BufferId id = 0; id < count(kernel.buffers); ++id) {
    out.line(body.pointer_to(id), " = static_cast<", tag_of(kernel.buffers[id].dtype),
             "*>(arguments[", id, "]);");
  }
  for (int id = 0; id < kernel.symbols; ++id) out.line("const idx s", id, " = symbols[", id, "];");
  for (ValueId id = 0; id < loop.size(); ++id) {
    if (!loop.ops[id].is(OpKind::Random)) continue;
    out.line("fw::RandomStream<", loop.ops[id].literal.integer(), ", ", target.vector_bytes,
             "> stream", id, ";");
  }
  for (const ValueId id : tiling.staged) {
    const std::string shape = cat("[", tiling.tile_size, "][", tiling.unroll, "]");
    out.line(body.type_of(loop.ops[id].dtype, tiling.lanes), " loaded", id, shape, " = {}, tile",
             id, shape, ";");
  }
  Point root(loop, "");
  item = open_loop(root, "item", "begin", "end", items);
  return root;
}

void ItemWriter::end() {
  out.close();
  if (!tiling.streamed.empty()) out.line("fw::end_streams();");
  out.close();
}

Expr ItemWriter::open_loop(Point& point, const std::string& name, const std::string& from,
                           const std::string& to, Expr extent) {
  out.open("for (idx ", name, " = ", from, "; ", name, " < ", to, "; ++", name, ")");
  return point.variable(name, extent);
}

void ItemWriter::walk_piece(const Point& outer, int axis, Expr piece, const Visit& visit) {
  Point point = outer.nested("_v");
  if (axis == kNone) return visit(point, 0);
  point.lane_axis = axis;
  point.lanes = tiling.lanes;
  const Expr whole = floor_div(loop.extents[axis], point.lanes);
  const Expr rest = mod(loop.extents[axis], point.lanes);
  const Expr first = piece * tiling.unroll;
  Point tail = point;
  if (whole != 0) {
    const Expr vector = open_loop(point, "vector", text(first, point),
                                  text(min(first + tiling.unroll, whole), point), whole);
    body.locate_lanes(point, vector);
    visit(point, vector - first);
    out.close();
  }
  if (rest == 0) return;
  out.open("if (", text(rest, tail), " > 0 && ", text(whole - first, tail), " < ", tiling.unroll,
           ")");
  tail.live = text(rest, tail);
  body.locate_lanes(tail, whole);
  visit(tail, whole - first);
  out.close();
}

void ItemWriter::finish_piece(Point& outer, Expr piece, const Visit& prepare) {
  walk_piece(outer, tiling.lane_axis, piece, [&](Point& point, Expr slot) {
    prepare(point, slot);
    body.emit(point, passes.final_effects);
  });
}

}  // namespace fw
