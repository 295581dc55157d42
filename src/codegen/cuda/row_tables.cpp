// The GPU tiling of a keyed sum whose columns have their own keys, as a gather's gradient has.

#include "codegen/cuda/entry_writer.h"
#include "support/containers.h"

namespace fw {
namespace {

void add_terms(EntryWriter& w, const RowTables& tiling, Point column, ValueId term) {
  const KeyedSum& sum = tiling.sum;
  const Expr terms = w.vectors(tiling.reduction_axes);
  const Expr rows = w.elements(sum.row_axes);
  w.out.open("FW_ROLLED for (idx first = 0; first < ", w.text(terms, column),
             "; first += ", kWarp * tiling.unroll, ")");
  const Expr first = column.variable("first", terms + 1);
  std::vector<Point> points;
  for (int step = 0; step < tiling.unroll; ++step) {
    Point& point = points.emplace_back(column.nested(cat("_", step)));
    w.place(point, "term", first + step * kWarp + mod(w.thread, kWarp), tiling.reduction_axes);
    point.values[sum.match] = {"true"};
  }
  std::vector<ValueId> roots = sum.asserts;
  extend(roots, std::vector{sum.key, term});
  w.emit_all(points, roots);
  for (const Point& point : points) {
    const std::string& key = point.values[sum.key].text;
    w.out.line("fw::add_in_order<", rows->range.high, ">(table, ",
               point.exists_and(cat("fw::u64(", key, ") < ", w.text(rows, point))), ", ", key, ", ",
               point.values[term].text, ");");
  }
  w.out.close();
}

void write_rows(EntryWriter& w, const RowTables& tiling, Point point, ValueId total) {
  const std::vector<int>& axes = tiling.sum.row_axes;
  w.out.open("for (idx vector = thread % 32; vector < ", w.text(w.vectors(axes), point),
             "; vector += 32)");
  w.place(point, "at", point.variable("vector", w.vectors(axes)), axes);
  const Expr first = Point::at_first_element(w.body.position_among(point, axes));
  const bool is_aligned = tiling.vector_width >= 4 && is_multiple(first, 4);
  w.out.line("const auto sums = fw::load<", tiling.vector_width, ", ", is_aligned ? 4 : 1,
             ">(table + ", w.text(first, point), ");");
  point.values[total] = {tiling.vector_width > 1 ? "sums[e]" : "sums[0]", tiling.vector_width > 1};
  w.finish(point, 0, tiling.reduction_axes, w.passes.final_effects);
  w.out.close();
}

}  // namespace

void write_kernel(EntryWriter& w, const RowTables& tiling) {
  const KeyedSum& sum = tiling.sum;
  const int64_t pitch = tiling.pitch(w.elements(sum.row_axes)->range.high);
  const ValueId total = w.body.accumulators_of(0)[0].first;
  Point column =
      w.begin(ceil_div(w.elements(sum.column_axes), tiling.parallel_threads), tiling.threads());
  w.code.launches.back().dynamic_shared_bytes = 4 * pitch * tiling.parallel_threads;
  w.out.line(
      "auto* table = reinterpret_cast<fw::f32*>(fw::dynamic_shared_memory()) + thread / 32 * ",
      pitch, ";");
  w.out.line("for (idx at = thread % 32 * 4; at < ", pitch,
             "; at += 128) fw::put(table + at, fw::Words4{});");
  w.out.line("fw::warp_barrier();");
  w.place(column, "column", w.block * tiling.parallel_threads + floor_div(w.thread, kWarp),
          sum.column_axes);
  add_terms(w, tiling, column, w.loop.ops[total].args[0]);
  write_rows(w, tiling, column, total);
  w.out.close();
}

}  // namespace fw
