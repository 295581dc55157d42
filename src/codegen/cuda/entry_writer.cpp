#include "codegen/cuda/entry_writer.h"

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kFewBlocks = 64;

}  // namespace

Point EntryWriter::begin(Expr blocks, int threads, bool is_last, bool is_main) {
  Point root = begin_before_waiting(blocks, threads, is_main);
  wait_for_launch_before(!is_last);
  return root;
}

// A launch lets the next one start only after its own wait, so no more than two overlap.
void EntryWriter::wait_for_launch_before(bool starts_next) {
  const bool waits = linkage == Linkage::Entry && code.launches.back().waits_by_pdl;
  if (waits) out.line("fw::pdl_wait();");
  if (starts_next || (waits && tiling.uses_pdl && kernel.starts_next))
    out.line("fw::pdl_launch_dependents();");
}

Point EntryWriter::begin_before_waiting(Expr blocks, int threads, bool is_main) {
  const std::string name = entry_name(kernel.name, count(code.launches));
  // The assembler would else spare registers, by loading values one after another.
  const bool has_sms_to_itself =
      is_less(blocks, kFewBlocks + 1) && (loop.dot_axes() == 0 || !is_main);
  const int blocks_per_sm = has_sms_to_itself ? 1 : is_main ? tiling.blocks_per_sm : 0;
  // The compiler may move a load of restricted memory ahead of the wait for its writer.
  const bool waits_by_pdl = tiling.uses_pdl || !code.launches.empty();
  std::vector<std::string> parameters;
  parameters.reserve(kernel.buffers.size() + 3 + kernel.symbols);
  if (!code.tensor_maps.empty())
    parameters.push_back(
        cat("const FW_CONSTANT fw::TensorMaps<", code.tensor_maps.size(), "> maps"));
  for (BufferId id = 0; id < count(kernel.buffers); ++id) {
    parameters.push_back(kernel.is_by_value(id)
                             ? cat("fw::Bits<", tag_of(kernel.buffers[id].dtype), "> b", id)
                             : body.pointer_to(id, !tiling.uses_pdl));
  }
  parameters.emplace_back(waits_by_pdl ? "char* workspace" : "char* __restrict__ workspace");
  for (int id = 0; id < kernel.symbols; ++id) parameters.push_back(cat("idx s", id));
  const bool is_entry = linkage == Linkage::Entry;
  if (is_entry) {
    out.line("FW_KERNEL(", threads, blocks_per_sm > 0 ? cat(", ", blocks_per_sm) : "", ") ", name,
             "(");
  } else {
    out.line("FW_INLINE void ", name, "(");
    parameters.emplace_back("fw::u32 own_block");
  }
  out.open("    ", join(parameters, ",\n    "), ")");

  code.launches.push_back(
      {.entry = name, .blocks = blocks, .threads = threads, .waits_by_pdl = waits_by_pdl});
  Point root(loop, "");
  std::string number = is_entry ? "fw::block_index()" : "own_block";
  if (tiling.descends && is_main) number = cat(text(blocks - 1, root), " - idx(", number, ")");
  block = body.declare(root, "block", number, blocks);
  thread = body.declare(root, "thread", "fw::thread_index()", threads);
  return root;
}

void EntryWriter::load_settled(std::vector<Point>& points, const std::vector<ValueId>& roots) {
  std::vector<ValueId> loads = body.missing(points[0], roots);
  std::erase_if(loads, [&](ValueId value) {
    const Op& op = loop.ops[value];
    return !op.is(OpKind::Load) || op.mask != kNone || op.index->has_indirect ||
           !contains(kernel.settled, op.buffer);
  });
  body.emit_loads(points, loads);
}

void EntryWriter::exists_before(Point& point, std::string_view name, Expr position, Expr end) {
  const std::string valid = cat(name, "_ok", point.suffix);
  out.line("const bool ", valid, " = ",
           point.exists_and(cat(text(position, point), " < ", text(end, point))), ";");
  point.valid = valid;
}

Expr EntryWriter::clamped(Point& point, std::string_view name, Expr position, Expr extent) {
  const std::string given = text(position, point);
  if (is_less(position, extent)) return body.declare(point, name, given, extent);
  const std::string end = text(extent, point);
  exists_before(point, name, position, extent);
  return body.declare(point, name, cat("fw::least(", given, ", ", end, " - 1)"), extent);
}

void EntryWriter::place(Point& point, std::string_view name, Expr position,
                        const std::vector<int>& axes) {
  body.locate(point, clamped(point, name, position, vectors(axes)), axes);
  if (!contains(axes, tiling.vector_axis) || tiling.peels) return;
  const Expr extent = loop.extents[tiling.vector_axis];
  const bool is_padded =
      tiling.subrow_vectors > 0 && extent != tiling.subrow_vectors * tiling.vector_width;
  if (tiling.shift == 0 && is_multiple(extent, tiling.vector_width) && !is_padded) return;
  // Only the vectors at the ends of a row can stick out.
  const Expr start = position * tiling.vector_width;
  if (axes.size() == 1 && is_nonnegative(start - tiling.shift->range.high) &&
      is_nonnegative(extent - start - tiling.vector_width))
    return;
  declare_live_elements(point, point.coordinates[point.vector_axis] - point.element(), extent);
}

void EntryWriter::declare_live_elements(Point& point, Expr first, Expr extent) {
  point.live = cat("live", point.suffix);
  out.line("const fw::u32 ", point.live, " = fw::live_elements<", point.vector_width, ">(",
           text(first, point), ", ", text(extent, point), ");");
}

Expr EntryWriter::elements(const std::vector<int>& axes) const {
  Expr total = 1;
  for (const int axis : axes) total *= loop.extents[axis];
  return total;
}

void EntryWriter::place_element(Point& point, std::string_view name, Expr position,
                                const std::vector<int>& axes) {
  Expr rest = clamped(point, name, position, elements(axes));
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    point.coordinates[*axis] = mod(rest, loop.extents[*axis]);
    point.is_first[*axis] = cat(text(point.coordinates[*axis], point), " == 0");
    rest = floor_div(rest, loop.extents[*axis]);
  }
}

void EntryWriter::place_at_end(Point& point, Expr position) {
  const std::vector<int> lines(tiling.reduction_axes.begin(), tiling.reduction_axes.end() - 1);
  const Expr each = peeled_elements(loop, tiling);
  const Expr at = clamped(point, "end", position, vectors(lines) * each);
  body.locate(point, floor_div(at, each), lines);
  const std::string element = text(mod(at, each), point);
  const Expr before_vectors = -substitute_axes(tiling.shift, point.coordinates);
  point.vector_axis = tiling.vector_axis;
  point.is_first[tiling.vector_axis] = "false";
  point.skips_tiles = true;
  point.coordinates[tiling.vector_axis] = body.declare(
      point, "element",
      cat(element, " + (", element, " < ", text(before_vectors, point),
          " ? 0 : ", text(vectors({tiling.vector_axis}) * tiling.vector_width, point), ")"),
      loop.extents[tiling.vector_axis]);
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

void EntryWriter::start(const std::string& name, ValueId reduction, int vector_width) {
  const std::string type = body.accumulator_type(loop.ops[reduction], 1);
  if (vector_width == 0) return out.line("auto ", name, " = ", type, "::start();");
  out.line(type, " ", name, "[", vector_width, "];");
  out.line("FW_ELEMENTS(", vector_width, ") ", name, "[e] = ", type, "::start();");
}

void EntryWriter::accumulate(std::span<const Point> points, int slot, const Op& reduction,
                             const std::string& state, bool is_per_element) {
  constexpr int kValuesInBatch = 8;
  const std::string own = state + (is_per_element ? "[e]" : "");
  if (reduction.combine < (is_per_element ? Combine::OnlineMax : Combine::Mean) ||
      reduction.combine > Combine::SumExp)
    return body.accumulate(points[slot], reduction, own);
  const int per_batch = std::max(1, kValuesInBatch / (is_per_element ? 1 : points[0].vector_width));
  const int batched = slot % per_batch + 1;
  if (batched < per_batch && slot + 1 < count(points)) return;

  body.flush();
  is_per_element ? out.open("FW_ELEMENTS(", tiling.vector_width, ")") : out.open();
  out.line("fw::Batch<", body.accumulator_type(reduction, 1), "> batch{", own, "};");
  for (const auto& [step, then] : {std::pair("see", "settle"), {"add", "end"}}) {
    for (const Point& point : points.subspan(slot + 1 - batched, batched)) {
      if (is_per_element) {
        out.line(point.valid.empty() ? "" : cat("if (", point.valid, ") "), "batch.", step, "(",
                 point.values[reduction.args[0]].text, ");");
      } else {
        body.accumulate(point, reduction, "batch", step);
      }
    }
    body.flush();
    out.line("batch.", then, "();");
  }
  out.close();
}

void EntryWriter::merge_warps(const std::vector<Accumulator>& merged, const Point& row, Expr table,
                              int threads) {
  const auto table_of = [&](const Accumulator& a) {
    return cat(a.name, ", of_warp", a.first, "[", text(table, row), "]");
  };
  for (const Accumulator& a : merged) {
    const int64_t tables = table->range.high + 1;
    code.shared_bytes += tables * threads / kWarp * body.bytes_per_element(a);
    out.line("FW_SHARED ", body.accumulator_type(loop.ops[a.first], 1), " of_warp", a.first, "[",
             tables, "][", threads / kWarp, "];");
    out.line("fw::post_warp(", table_of(a), ");");
  }
  out.line("fw::barrier();");
  for (const Accumulator& a : merged) out.line("fw::merge_warps(", table_of(a), ");");
}

void EntryWriter::declare_scratch(const std::vector<Accumulator>& merged, int vector_width,
                                  int threads, int width) {
  int widest = 4;
  for (const Accumulator& a : merged) widest = std::max(widest, body.bytes_per_element(a));
  const int64_t bytes = int64_t{threads / std::max(width, kWarp)} * width * vector_width * widest;
  if (code.launches.back().dynamic_shared_bytes >= bytes)
    return out.line("void* scratch = fw::dynamic_shared_memory();");
  code.shared_bytes += bytes;
  out.line("FW_SHARED fw::u64 scratch[", ceil_quotient(bytes, 8), "];");
}

void EntryWriter::bind_results(Point& point, const Accumulator& accumulator, bool is_array) {
  const std::string state = accumulator.name + (!is_array                ? ""
                                                : point.vector_width > 1 ? "[e]"
                                                                         : "[0]");
  for (const ValueId id : accumulator.results) {
    point.values[id] = body.define(point, cat("v", id), loop.ops[id].dtype, point.vector_width > 1,
                                   CudaBody::result_of(loop.ops[id], state));
  }
  body.flush();
}

void EntryWriter::finish(Point& point, Expr reduction_thread, const std::vector<int>& folded,
                         const std::vector<ValueId>& effects) {
  const std::string leads =
      reduction_thread == 0 ? "" : cat(text(reduction_thread, point), " == 0");
  for (const int axis : folded) point.is_first[axis] = leads;
  body.emit(point, effects);
  body.flush();
}

}  // namespace fw
