#include "codegen/cuda/matmul/prologue.h"

#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

// `points` are a thread's part of the `row`, which has so many `threads`.
void reduce_row(EntryWriter& w, const std::vector<ValueId>& reductions, Point& row,
                std::vector<Point>& points, int threads) {
  const std::vector<Accumulator> accumulators = w.body.accumulators_for(reductions);
  std::vector<ValueId> operands;
  for (const Accumulator& a : accumulators) {
    w.start(a.name, a.first, 0);
    for_each_input(w.loop.ops[a.first], [&](ValueId input) { operands.push_back(input); });
  }
  w.emit_all(points, operands, [&](int slot) {
    for (const Accumulator& a : accumulators)
      w.accumulate(points, slot, w.loop.ops[a.first], a.name, false);
  });
  w.merge_warps(accumulators, row, floor_div(w.thread, threads), threads);
  for (const Accumulator& a : accumulators) w.bind_results(row, a, false);
  for (Point& point : points) {
    for (const ValueId id : reductions) point.values[id] = row.values[id];
  }
}

}  // namespace

void wait_and_keep_left(MatmulWriter& mm, const MatmulTile& tile) {
  EntryWriter& w = mm.w;
  const Matmul& matmul = mm.matmul;
  const auto threads = static_cast<int>(mm.shape.warps() * kWarp /
                                        power_of_two_above(w.elements(matmul.m_axes)->hint));
  Point row = tile.point.nested("_k");
  mm.place(row, "row", floor_div(w.thread, threads), matmul.m_axes);
  for (const int axis : matmul.n_axes) row.is_first[axis] = cat(w.text(w.block, row), " == 0");

  std::vector<Point> points;
  const int64_t vectors = w.elements(matmul.k_axes)->hint / kKeptVectorWidth;
  const auto vector_at = [&](int slot) { return mod(w.thread, threads) + slot * threads; };
  for (int slot = 0; slot < ceil_quotient(vectors, threads); ++slot) {
    mm.place(points.emplace_back(row.nested(cat("_", slot))), "depth", vector_at(slot),
             matmul.k_axes, kKeptVectorWidth);
  }
  std::vector<ValueId> roots = matmul.prologue_effects;
  roots.push_back(matmul.left[0]);
  w.load_settled(points, roots);
  w.wait_for_launch_before();

  for (const auto& reductions : matmul.prologue_passes)
    reduce_row(w, reductions, row, points, threads);
  w.emit_all(points, roots, [&](int slot) {
    Point& point = points[slot];
    const std::string words = w.body.words_of(point, cat("left", point.suffix), matmul.left[0]);
    w.body.flush();
    w.out.line(point.valid.empty() ? "" : cat("if (", point.valid, ") "), "kept.keep(",
               w.text(floor_div(w.thread, threads), point), ", ", w.text(vector_at(slot), point),
               ", ", words, ");");
  });
  w.out.line("fw::barrier();");
}

}  // namespace fw
