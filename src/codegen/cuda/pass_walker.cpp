#include "codegen/cuda/pass_walker.h"

#include "support/containers.h"
#include "tiling/gpu/staging.h"

namespace fw {
namespace {

constexpr int64_t kMostEndsInRegisters = 4;

void learn_from(const Point& row, std::vector<Point>& points, bool forget_the_rest) {
  for (Point& point : points) {
    for (ValueId id = 0; id < count(row.values); ++id) {
      if (row.knows(id) || forget_the_rest) point.values[id] = row.values[id];
    }
  }
}

}  // namespace

PassWalker::PassWalker(EntryWriter& writer, const GpuReduction& tiling, bool reloads,
                       Partials& partials)
    : w_(writer),
      partials_(partials),
      loop_(writer.loop),
      passes_(writer.passes),
      tiling_(tiling),
      reloads_(reloads),
      out_(writer.out),
      body_(writer.body) {}

void PassWalker::open_mailboxes() {
  if (tiling_.cluster == 1) return;
  for (int pass = 0; pass < passes_.count(); ++pass) {
    int bytes = 0;
    for (const Accumulator& a : body_.accumulators_of(pass)) bytes += body_.bytes_per_element(a);
    if (bytes == 0) continue;
    w_.code.shared_bytes += 16 + int64_t{2} * tiling_.cluster * bytes;
    out_.line("FW_SHARED fw::Mailbox<", tiling_.cluster, ", ", bytes / 4, "> mailbox", pass, ";");
    out_.line("mailbox", pass, ".open();");
  }
  out_.line("fw::announce_to_cluster();");
}

std::vector<Point> PassWalker::points_from(const Point& row, Expr first) {
  std::vector<Point> points;
  for (int slot = 0; slot < tiling_.unroll; ++slot) {
    points.push_back(row.nested(cat("_", slot)));
    w_.place(points.back(), "step", first + slot * down(), tiling_.reduction_axes);
  }
  return points;
}

std::vector<Point> PassWalker::resident_points(const Point& row, const Role& role) {
  return points_from(row, role.rank * (down() * tiling_.unroll) + role.thread);
}

std::vector<Point> PassWalker::open_trips(Point row, const Role& role) {
  const int per_trip = down() * tiling_.unroll;
  const Expr trips = ceil_div(w_.vectors(tiling_.reduction_axes), per_trip);
  const Expr own = trips_per_block(loop_, tiling_);
  const Expr first = tiling_.splits > 1 ? role.part : role.rank * own;
  out_.open("FW_ROLLED for (idx trip = ", w_.text(first, row), "; trip < ",
            w_.text(min(trips, (role.rank + 1) * own), row), "; trip += ", tiling_.splits, ")");
  const Expr trip = row.variable("trip", trips);
  return points_from(row, trip * per_trip + role.thread);
}

void PassWalker::load_early(Point& row, bool indirect_too) {
  if (is_column()) return;
  std::vector<bool> must_wait(loop_.ops.size());
  std::vector<ValueId> loads;
  for (ValueId value = 0; value < loop_.size(); ++value) {
    const Op& op = loop_.ops[value];
    must_wait[value] = op.combines_axes() || passes_.is_inner(op);
    for_each_input(op, [&](ValueId input) {
      must_wait[value] = must_wait[value] || must_wait[input] || !indirect_too;
    });
    if (op.is(OpKind::Load) && op.support != 0 && !must_wait[value]) loads.push_back(value);
  }
  body_.emit(row, loads);
  body_.flush();
}

void PassWalker::accumulate(const std::vector<Point>& points, int slot, int pass,
                            const Role& role) {
  for (const Accumulator& a : body_.accumulators_of(pass))
    w_.accumulate(points, slot, loop_.ops[a.first], a.name, is_column());
  for (const Accumulator& a : body_.column_accumulators(pass)) {
    if (passes_.is_full_reduction(loop_.ops[a.first])) continue;
    body_.accumulate(points[slot], loop_.ops[a.first],
                     tiling_.resident ? cat(a.name, "_", slot, "[e]")
                                      : partials_.state(a, role.part, points[slot]));
  }
}

void PassWalker::work_on(std::vector<Point>& points, int pass, const Role& role) {
  w_.emit_all(points, body_.work_of(pass), [&](int slot) { accumulate(points, slot, pass, role); });
}

Expr PassWalker::peeled_of_row() const {
  if (!tiling_.peels) return 0;
  return w_.vectors({tiling_.reduction_axes.begin(), tiling_.reduction_axes.end() - 1}) *
         peeled_elements(loop_, tiling_);
}

std::vector<Point> PassWalker::end_points(const Point& row, const Role& role) {
  const int64_t slots = ceil_div(peeled_of_row(), threads_of_row())->range.high;
  std::vector<Point> points;
  for (int slot = 0; slot < slots && slots <= kMostEndsInRegisters; ++slot) {
    points.push_back(row.nested(cat("_end", slot)));
    w_.place_at_end(points.back(), thread_of_row(role) + slot * threads_of_row());
  }
  return points;
}

void PassWalker::walk_ends(const Point& row, int pass, const Role& role, std::vector<Point>& ends) {
  if (!ends.empty()) return work_on(ends, pass, role);
  if (!tiling_.peels) return;
  out_.open("for (idx peeled = ", w_.text(thread_of_row(role), row), "; peeled < ",
            w_.text(peeled_of_row(), row), "; peeled += ", threads_of_row(), ")");
  std::vector looped = {row.nested("_end")};
  w_.place_at_end(looped[0], looped[0].variable("peeled", peeled_of_row()));
  work_on(looped, pass, role);
  out_.close();
}

void PassWalker::walk_pass(const Point& row, int pass, const Role& role,
                           std::vector<Point>& resident) {
  for (const Accumulator& a : body_.column_accumulators(pass)) {
    if (passes_.is_full_reduction(loop_.ops[a.first]))
      body_.accumulate(row, loop_.ops[a.first], a.name + "[0]");
  }
  body_.flush();
  const bool keeps_values = tiling_.resident && !reloads_;
  learn_from(row, resident, !keeps_values);
  if (!keeps_values) out_.open();
  for (const ValueId id : body_.scans_of(resident.empty() ? row : resident[0], pass))
    w_.start(cat("carry", id), id, is_column() ? tiling_.vector_width : 0);
  auto looped = tiling_.resident ? std::vector<Point>() : open_trips(row, role);
  work_on(tiling_.resident ? resident : looped, pass, role);
  if (!tiling_.resident) out_.close();
  if (!keeps_values) out_.close();
}

void PassWalker::merge_threads(const Point& row, int pass, const Role& role) {
  const auto accumulators = body_.accumulators_of(pass);
  if (down() == 1 || accumulators.empty()) return;
  const int across = tiling_.parallel_threads;
  if (is_column() || down() <= kWarp) {
    for (const Accumulator& a : accumulators) {
      is_column()
          ? out_.line("fw::merge_columns<", across, ", ", down(), ">(", a.name, ", scratch);")
          : out_.line("fw::merge_lanes<1, ", down(), ">(", a.name, ");");
    }
    return;
  }
  // A table for each reduction, double-buffered over iterations, spares a second barrier.
  const Expr table = mod(role.iteration, 2) * across + floor_div(w_.thread, down());
  w_.merge_warps(accumulators, row, table, down());
  if (tiling_.cluster == 1) return;
  out_.line("fw::merge_cluster(mailbox", pass, ", ", w_.text(role.iteration, row), ", ",
            join(accumulators, ", ", [](const Accumulator& a) { return a.name; }), ");");
}

void PassWalker::walk(Point& row, const Role& role) {
  load_early(row, false);
  auto resident = tiling_.resident ? resident_points(row, role) : std::vector<Point>();
  auto ends = end_points(row, role);
  for (int pass = 0; pass < passes_.count(); ++pass) {
    const auto accumulators = body_.accumulators_of(pass);
    body_.hoist(row, body_.work_of(pass), passes_.reduced);
    body_.flush();
    for (const Accumulator& a : accumulators)
      w_.start(a.name, a.first, is_column() ? tiling_.vector_width : 0);
    learn_from(row, ends, false);
    if (!ends.empty()) body_.emit_loads(ends, body_.work_of(pass));
    walk_pass(row, pass, role, resident);
    walk_ends(row, pass, role, ends);
    if (tiling_.splits == 1) load_early(row, true);
    merge_threads(row, pass, role);
    for (const Accumulator& a : accumulators) {
      if (tiling_.splits == 1) w_.bind_results(row, a, is_column());
    }
  }
}

}  // namespace fw
