#include "codegen/cpu/item_writer.h"

#include "support/containers.h"

namespace fw {

std::vector<int> ItemWriter::without_vector_axis(std::vector<int> axes) const {
  std::erase(axes, tiling.vector_axis);
  return axes;
}
Expr ItemWriter::strips() const {
  if (tiling.vector_axis == kNone) return 1;
  return ceil_div(vector_count(loop, tiling, {tiling.vector_axis}), tiling.unroll);
}
Expr ItemWriter::steps(const std::vector<int>& axes) const {
  const auto outer = without_vector_axis(axes);
  return vector_count(loop, tiling, outer) * (outer == axes ? 1 : strips());
}

Expr ItemWriter::locate_step(Point& point, Expr step, const std::vector<int>& axes) {
  const Expr along = contains(axes, tiling.vector_axis) ? strips() : 1;
  body.locate(point, floor_div(step, along), without_vector_axis(axes));
  return body.declare(point, "strip", text(mod(step, along), point), along);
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
  for (const ValueId id : body.transposed.staged) {
    const std::string shape = cat("[", body.transposed.tile_size, "][", tiling.unroll, "]");
    out.line(body.type_of(loop.ops[id].dtype, tiling.vector_width), " loaded", id, shape,
             " = {}, tile", id, shape, ";");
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

void ItemWriter::walk_strip(const Point& outer, int axis, Expr strip, const Visit& visit) {
  Point point = outer.nested("_v");
  if (axis == kNone) return visit(point, 0);
  point.vector_axis = axis;
  point.vector_width = tiling.vector_width;
  const Expr whole = floor_div(loop.extents[axis], point.vector_width);
  const Expr rest = mod(loop.extents[axis], point.vector_width);
  const Expr first = strip * tiling.unroll;
  Point tail = point;
  if (whole != 0) {
    const Expr vector = open_loop(point, "vector", text(first, point),
                                  text(min(first + tiling.unroll, whole), point), whole);
    body.locate_vector(point, vector);
    visit(point, tiling.unroll == 1 ? 0 : vector - first);
    out.close();
  }
  if (rest == 0) return;
  out.open("if (", text(rest, tail), " > 0 && ", text(whole - first, tail), " < ", tiling.unroll,
           ")");
  tail.live = text(rest, tail);
  body.locate_vector(tail, whole);
  visit(tail, tiling.unroll == 1 ? 0 : whole - first);
  out.close();
}

void ItemWriter::finish_strip(Point& outer, Expr strip, const Visit& prepare) {
  walk_strip(outer, tiling.vector_axis, strip, [&](Point& point, Expr slot) {
    prepare(point, slot);
    body.emit(point, passes.final_effects);
  });
}

}  // namespace fw
