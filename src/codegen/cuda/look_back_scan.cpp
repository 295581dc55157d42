// Decoupled look-back, for scans too few to fill the GPU: each block scans one tile, in registers.

#include "codegen/cuda/entry_writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kClearingThreads = 256;

class LookBackWriter {
 public:
  explicit LookBackWriter(EntryWriter& writer)
      : w_(writer),
        out_(writer.out),
        tiling_(writer.tiling),
        is_column_(!tiling_.is_along_rows()),
        columns_(is_column_ ? tiling_.vector_width : 1),
        strips_(ceil_div(w_.vectors(tiling_.parallel_axes), across())),
        tiles_(ceil_div(w_.vectors(tiling_.reduction_axes), down() * tiling_.unroll)) {
    for (const ValueId id : w_.body.scans_of(Point(w_.loop, ""), 0))
      scans_.push_back({cat("own", id), id, {id}});
  }

  void run() {
    clear_entries();
    Point row = w_.begin(strips_ * tiles_, tiling_.threads());
    out_.line("auto* words = reinterpret_cast<fw::u64*>(workspace);");
    const Expr ticket = w_.body.declare(row, "ticket", "fw::next_tile(words)", strips_ * tiles_);
    const Expr strip = mod(ticket, strips_);
    const Expr tile = floor_div(ticket, strips_);
    const Expr depth = floor_div(w_.thread, across());
    w_.place(row, "row", strip * across() + mod(w_.thread, across()), tiling_.parallel_axes);
    w_.declare_scratch(scans_, columns_, tiling_.threads(), across());
    w_.body.hoist(row, w_.body.work_of(0), w_.passes.reduced);
    w_.body.flush();

    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      const Expr within = is_column_ ? depth * tiling_.unroll + slot : depth + slot * down();
      points.push_back(row.nested(cat("_", slot)));
      w_.place(points.back(), "step", tile * (down() * tiling_.unroll) + within,
               tiling_.reduction_axes);
    }
    w_.body.emit_loads(points, w_.body.work_of(0));
    Expr offset = 1;
    for (const Accumulator& scan : scans_) {
      start_scan(scan, points, w_.text(offset + strip * words_of_strip(scan), row),
                 w_.text(tile, row));
      offset += strips_ * words_of_strip(scan);
    }
    w_.emit_all(points, w_.body.work_of(0));
    w_.finish(row, tile * down() + depth, tiling_.reduction_axes, w_.passes.final_effects);
    out_.close();
  }

 private:
  [[nodiscard]] int across() const { return tiling_.parallel_threads; }
  [[nodiscard]] int down() const { return tiling_.reduction_threads; }
  [[nodiscard]] Expr words_of_strip(const Accumulator& scan) const {
    return tiles_ * (2 * across() * columns_ * w_.body.bytes_per_element(scan) / 4);
  }

  void clear_entries() {
    Expr words = 1;
    for (const Accumulator& scan : scans_) words += strips_ * words_of_strip(scan);
    w_.code.workspace_bytes = words * 8;
    Point root = w_.begin(ceil_div(words, kClearingThreads), kClearingThreads, false, false);
    const Expr word = w_.clamped(root, "word", w_.block * kClearingThreads + w_.thread, words);
    out_.line("fw::put(reinterpret_cast<fw::u64*>(workspace) + ", w_.text(word, root),
              ", fw::u64(0));");
    out_.close();
  }

  // Finds what comes before each thread's points, and scans on from there.
  void start_scan(const Accumulator& scan, std::vector<Point>& points, const std::string& offset,
                  const std::string& tile) {
    const Op& op = w_.loop.ops[scan.first];
    const std::string shape = cat("<", across(), ", ", down(), ">(");
    const std::string carry = cat("carry", scan.first);
    const std::string before = cat("before", scan.first);
    for (const std::string& name : {scan.name, before}) w_.start(name, scan.first, columns_);
    if (is_column_) w_.start(carry, scan.first, columns_);
    w_.emit_all(points, {op.args[0]}, [&](int slot) {
      w_.body.accumulate(points[slot], op, is_column_ ? carry + "[e]" : scan.name + "[0]");
    });
    is_column_ ? out_.line("fw::scan_columns", shape, carry, ", ", scan.name, ", scratch);")
               : out_.line("fw::merge_columns", shape, scan.name, ", scratch);");
    out_.line("fw::look_back", shape, before, ", ", scan.name, ", words + ", offset, ", ", tile,
              ", scratch);");
    is_column_ ? out_.line("FW_ELEMENTS(", columns_, ") ", carry, "[e].merge(", before, "[e]);")
               : out_.line("auto ", carry, " = ", before, "[0];");
  }

  EntryWriter& w_;
  Writer& out_;
  const GpuMapping& tiling_;
  bool is_column_;
  int columns_;  // A thread has so many columns.
  Expr strips_;
  Expr tiles_;
  std::vector<Accumulator> scans_;
};

}  // namespace

void write_kernel(EntryWriter& w, const LookBackScan& /*tiling*/) { LookBackWriter(w).run(); }

}  // namespace fw
