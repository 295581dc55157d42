#include "codegen/cuda/entry_writer.h"

#include "support/containers.h"

namespace fw {

Point EntryWriter::begin(const std::string& name, Expr blocks, int threads) {
  const int blocks_per_unit = code.launches.empty() ? tiling.blocks_per_unit : 0;
  std::vector<std::string> parameters;
  parameters.reserve(kernel.buffers.size() + 2 + kernel.symbols);
  for (BufferId id = 0; id < count(kernel.buffers); ++id) {
    parameters.push_back(
        kernel.is_by_value(id)
            ? cat("fw::Bits<", CudaBody::tag_of(kernel.buffers[id].dtype), "> b", id)
            : body.pointer_to(id));
  }
  parameters.emplace_back("char* __restrict__ workspace");
  for (int id = 0; id < kernel.symbols; ++id) parameters.push_back(cat("idx s", id));
  const bool is_entry = linkage == Linkage::Entry;
  if (is_entry) {
    out.line("FW_KERNEL(", threads, blocks_per_unit > 0 ? cat(", ", blocks_per_unit) : "", ") ",
             name, "(");
  } else {
    out.line("FW_INLINE void ", name, "(");
    parameters.emplace_back("fw::u32 own_block");
  }
  out.open("    ", join(parameters, ",\n    "), ")");
  code.launches.push_back({name, blocks, threads});
  Point root(loop, "");
  block = body.declare(root, "block", is_entry ? "fw::block_index()" : "own_block", blocks);
  thread = body.declare(root, "thread", "fw::thread_index()", threads);
  return root;
}

Expr EntryWriter::clamped(Point& point, std::string_view name, Expr position, Expr extent) {
  const std::string given = text(position, point);
  if (is_less(position, extent)) return body.declare(point, name, given, extent);
  const std::string end = text(extent, point);
  const std::string valid = cat(name, "_ok", point.suffix);
  out.line("const bool ", valid, " = ", point.valid, point.valid.empty() ? "" : " && ", given,
           " < ", end, ";");
  point.valid = valid;
  return body.declare(point, name, cat("fw::least(", given, ", ", end, " - 1)"), extent);
}

void EntryWriter::place(Point& point, std::string_view name, Expr position,
                        const std::vector<int>& axes) {
  body.locate(point, clamped(point, name, position, vectors(axes)), axes);
  if (!contains(axes, tiling.lane_axis)) return;
  const Expr extent = loop.extents[tiling.lane_axis];
  const bool is_padded = tiling.piece_vectors > 0 && extent != tiling.piece_vectors * tiling.lanes;
  if (tiling.shift == 0 && is_multiple(extent, tiling.lanes) && !is_padded) return;
  point.live = cat("live", point.suffix);
  out.line("const fw::u32 ", point.live, " = fw::live_lanes<", point.lanes, ">(",
           text(point.coordinates[point.lane_axis] - point.lane(), point), ", ",
           text(extent, point), ");");
}

void EntryWriter::emit_all(std::vector<Point>& points, const std::vector<ValueId>& roots,
                           const std::function<void(int)>& then) {
  body.emit_loads(points, roots);
  for (int slot = 0; slot < count(points); ++slot) {
    body.emit(points[slot], roots);
    if (then) then(slot);
    body.flush();
  }
}

}  // namespace fw
