// The GPU tiling of a keyed sum. It sorts the positions of the terms by key, adds up the runs of
// terms that long rows have, and then gives each row the sum of its runs and its other terms.

#include "codegen/cuda/entry_writer.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kCountingThreads = 1024;
constexpr int kKeysAtOnce = 4;  // This must match SortPass::count.
constexpr int kThreads = SortedSum::kPlacingWarps * kWarp;

class SortedSumWriter {
 public:
  SortedSumWriter(EntryWriter& writer, const SortedSum& tiling)
      : w_(writer),
        out_(writer.out),
        tiling_(tiling),
        sum_(tiling.sum),
        terms_(w_.vectors(tiling_.reduction_axes)),
        rows_(w_.vectors(sum_.row_axes)),
        columns_(w_.vectors(sum_.column_axes)),
        runs_(floor_div(terms_, tiling_.run_length)),
        accumulators_(w_.body.accumulators_of(0)) {
    counts_ = reserve(int64_t{4} * (tiling_.sort_blocks + 1) * tiling_.sort_bins);
    starts_ = reserve(4 * (tiling_.sort_passes == 1 ? Expr(tiling_.sort_bins) : rows_ + 1));
    for (int copy = 0; copy < std::min(tiling_.sort_passes, 2); ++copy) {
      keys_.push_back(reserve(4 * terms_));
      positions_.push_back(reserve(4 * terms_));
    }
    for (const Accumulator& a : accumulators_)
      run_sums_.push_back(
          reserve(runs_ * columns_ * (tiling_.vector_width * w_.body.bytes_per_element(a))));
  }

  void run() {
    for (int pass = 0; pass < tiling_.sort_passes; ++pass) sort_by_digit(pass);
    if (tiling_.sort_passes > 1) find_starts();
    add_runs();
    add_rows();
  }

 private:
  [[nodiscard]] int across() const { return tiling_.parallel_threads; }
  [[nodiscard]] int down() const { return tiling_.reduction_threads; }
  // With one pass the keys stay unsorted.
  [[nodiscard]] Expr last_keys() const { return keys_[tiling_.sort_passes % keys_.size()]; }
  [[nodiscard]] Expr order() const { return positions_[tiling_.sort_passes % positions_.size()]; }

  Expr reserve(Expr bytes) {
    const Expr offset = w_.code.workspace_bytes;
    w_.code.workspace_bytes += ceil_div(bytes, 16) * 16;
    return offset;
  }
  [[nodiscard]] std::string words(Expr offset, const Point& point) const {
    return cat("reinterpret_cast<fw::u32*>(workspace + ", w_.text(offset, point), ")");
  }
  [[nodiscard]] std::string word(Expr offset, const std::string& at, const Point& point) const {
    return cat("fw::fetch<fw::u32>(", words(offset, point), " + ", at, ")");
  }

  Point begin(Expr blocks, int threads, int64_t dynamic_shared_bytes = 0) {
    Point root = w_.begin(blocks, threads, false, false);
    w_.code.launches.back().dynamic_shared_bytes = dynamic_shared_bytes;
    return root;
  }

  // Defines the function that gives the first pass its keys, and stores them for the others.
  void compute_keys(const Point& root) {
    out_.line("const auto key_at = [&](fw::u32* keys, idx first, idx step, idx end) {");
    std::vector<Point> points;
    for (int slot = 0; slot < kKeysAtOnce; ++slot) {
      Point& point = points.emplace_back(root.nested(cat("_", slot)));
      const Expr at = w_.body.declare(point, "at",
                                      cat("fw::least(first + ", slot, " * step, end - 1)"), terms_);
      w_.body.locate(point, at, tiling_.reduction_axes);
    }
    std::vector<ValueId> roots = sum_.asserts;
    roots.push_back(sum_.key);
    w_.emit_all(points, roots);
    for (int slot = 0; slot < kKeysAtOnce; ++slot) {
      const std::string key = cat("fw::u64(", points[slot].values[sum_.key].text, ")");
      const std::string rows = w_.text(rows_, root);
      out_.line("keys[", slot, "] = ", key, " < ", rows, " ? ", key, " : ", rows, ";");
      out_.line("if (first + ", slot, " * step < end) fw::put(", words(keys_[0], root),
                " + first + ", slot, " * step, keys[", slot, "]);");
    }
    out_.line("};");
  }

  void sort_by_digit(int pass) {
    int64_t divisor = 1;
    for (int earlier = 0; earlier < pass; ++earlier) divisor *= tiling_.sort_bins;
    const auto sorter = [&](const Point& root) {
      return cat("fw::SortPass<", tiling_.sort_bins, ", ", divisor, ", ", tiling_.sort_blocks, ", ",
                 SortedSum::kPlacingWarps, ">{", words(counts_, root), ", fw::u32(",
                 w_.text(terms_, root), ")}");
    };
    const size_t from = pass % keys_.size();
    const size_t to = (pass + 1) % keys_.size();

    Point root = begin(tiling_.sort_blocks, kCountingThreads, int64_t{4} * tiling_.sort_bins);
    if (pass == 0) {
      compute_keys(root);
    } else {
      out_.line(
          "const auto key_at = [&](fw::u32* keys, idx first, idx step, idx end) { FW_ELEMENTS(",
          kKeysAtOnce,
          ") keys[e] = ", word(keys_[from], "fw::least(first + e * step, end - 1)", root), "; };");
    }
    out_.line(sorter(root), ".count<", kCountingThreads, ">(", w_.text(w_.block, root),
              ", key_at);");
    out_.close();

    root = begin(ceil_quotient(tiling_.sort_bins, kWarp), kThreads, int64_t{4} * kThreads);
    out_.line(sorter(root), ".offset(", w_.text(w_.block, root), ");");
    out_.close();

    root = begin(tiling_.sort_blocks, kThreads,
                 int64_t{4} * SortedSum::kPlacingWarps * tiling_.sort_bins);
    const auto words_if = [&](bool is_used, Expr offset) {
      return is_used ? words(offset, root) : "nullptr";
    };
    out_.line(sorter(root), ".place(", w_.text(w_.block, root), ", ", words(keys_[from], root),
              ", ", words_if(pass > 0, positions_[from]), ", ",
              words_if(tiling_.sort_passes > 1, keys_[to]), ", ", words(positions_[to], root), ", ",
              words_if(tiling_.sort_passes == 1, starts_), ");");
    out_.close();
    w_.code.shared_bytes += int64_t{4} * SortedSum::kPlacingWarps;
  }

  void find_starts() {
    Point root = begin(ceil_div(rows_ + 1, kThreads), kThreads);
    const std::string row =
        w_.text(w_.clamped(root, "row", w_.block * kThreads + w_.thread, rows_ + 1), root);
    out_.line("fw::put(", words(starts_, root), " + ", row, ", fw::count_below(",
              words(last_keys(), root), ", ", w_.text(terms_, root), ", ", row, "));");
    out_.close();
  }

  // Puts the point on a row and a vector of columns, and declares where the row's terms lie.
  void place(Point& point, Expr row, Expr column) {
    w_.body.locate(point, row, sum_.row_axes);
    w_.place(point, "column", column, sum_.column_axes);
    out_.line("const idx start = ", word(starts_, w_.text(row, point), point), ";");
    out_.line("const idx end = ", word(starts_, w_.text(row + 1, point), point), ";");
    if (down() > 1)
      w_.declare_scratch(accumulators_, tiling_.vector_width, tiling_.threads(), across());
    for (const Accumulator& a : accumulators_) w_.start(a.name, a.first, tiling_.vector_width);
  }

  void add_terms(const Point& row, const std::string& from, const std::string& to) {
    const std::string thread = w_.text(floor_div(w_.thread, across()), row);
    out_.open("FW_ROLLED for (idx first = ", from, " + ", thread, "; first < ", to,
              "; first += ", down() * tiling_.unroll, ")");
    std::vector<Point> points;
    for (int slot = 0; slot < tiling_.unroll; ++slot) {
      Point& point = points.emplace_back(row.nested(cat("_", slot)));
      const std::string at = cat("first + ", slot * down());
      point.valid = cat("(", at, " < ", to, ")");
      const std::string term = word(order(), cat("fw::least(", at, ", ", to, " - 1)"), point);
      w_.body.locate(point, w_.body.declare(point, "term", term, terms_), tiling_.reduction_axes);
      point.values[sum_.match] = {"true"};
    }
    std::vector<ValueId> operands;
    for (const Accumulator& a : accumulators_) operands.push_back(w_.loop.ops[a.first].args[0]);
    w_.emit_all(points, operands, [&](int slot) {
      points[slot].live.clear();  // The accumulators of elements past the end are never stored.
      for (const Accumulator& a : accumulators_)
        w_.body.accumulate(points[slot], w_.loop.ops[a.first], a.name + "[e]");
    });
    out_.close();
  }

  void merge_threads() {
    for (const Accumulator& a : accumulators_) {
      if (down() > 1)
        out_.line("fw::merge_columns<", across(), ", ", down(), ">(", a.name, ", scratch);");
    }
  }

  // A vector's elements lie a row of columns apart, so that neighbouring threads share cache lines.
  [[nodiscard]] std::string run_sum(int which, Expr run, Expr column, const Point& point) const {
    const std::string type = w_.body.accumulator_type(w_.loop.ops[accumulators_[which].first], 1);
    return cat("(*fw::global(reinterpret_cast<", type, "*>(workspace + ",
               w_.text(run_sums_[which], point), ") + ",
               w_.text((run * tiling_.vector_width + point.element()) * columns_ + column, point),
               "))");
  }

  // A row's runs follow each other from its first term on. No two start in the same interval of
  // run_length positions, so each has that interval's number, and holds the interval's last term.
  void add_runs() {
    const int length = tiling_.run_length;
    Point point = w_.begin(ceil_div(runs_ * columns_, across()), tiling_.threads(), false);
    if (runs_ == 0) return out_.close();
    const Expr at =
        w_.clamped(point, "at", w_.block * across() + mod(w_.thread, across()), runs_ * columns_);
    const std::string exists = point.valid.empty() ? "true" : point.valid;
    const Expr run = floor_div(at, columns_);
    const std::string last = w_.text(run * length + length - 1, point);
    out_.line(
        "const idx key = ",
        word(last_keys(), tiling_.sort_passes == 1 ? word(order(), last, point) : last, point),
        ";");
    const std::string rows = w_.text(rows_, point);
    place(point, w_.body.declare(point, "row", cat("fw::least(key, ", rows, " - 1)"), rows_),
          mod(at, columns_));
    out_.line("const idx from = ", last, " - fw::rest(", last, " - start, ", length, ");");
    out_.line("const idx to = ", exists, " && key < ", rows, " && from + ", length,
              " <= end ? from + ", length, " : from;");
    add_terms(point, "from", "to");
    merge_threads();
    for (int i = 0; i < count(accumulators_); ++i) {
      w_.body.for_live_elements(
          point, {"to > from", cat(w_.text(floor_div(w_.thread, across()), point), " == 0")},
          cat(run_sum(i, run, mod(at, columns_), point), " = ", accumulators_[i].name, "[e];"));
    }
    w_.body.flush();
    out_.close();
  }

  void add_rows() {
    const int length = tiling_.run_length;
    Point point = w_.begin(ceil_div(rows_ * columns_, across()), tiling_.threads());
    const Expr at =
        w_.clamped(point, "at", w_.block * across() + mod(w_.thread, across()), rows_ * columns_);
    const Expr thread = floor_div(w_.thread, across());
    place(point, floor_div(at, columns_), mod(at, columns_));
    out_.line("const idx runs = fw::quot(end - start, ", length, ");");
    Point inside = point;
    out_.open("for (idx run = ", w_.text(thread, point), "; run < runs; run += ", down(), ")");
    const Expr run =
        w_.body.declare(inside, "number", cat("fw::quot(start, ", length, ") + run"), runs_ + 2);
    for (int i = 0; i < count(accumulators_); ++i) {
      w_.body.for_live_elements(inside, {},
                                cat(accumulators_[i].name, "[e].merge(",
                                    run_sum(i, run, mod(at, columns_), inside), ");"));
    }
    w_.body.flush();
    out_.close();
    add_terms(point, cat("start + runs * ", length), "end");
    merge_threads();
    for (const Accumulator& a : accumulators_) w_.bind_results(point, a, true);
    w_.finish(point, thread, tiling_.reduction_axes, w_.passes.final_effects);
    out_.close();
  }

  EntryWriter& w_;
  Writer& out_;
  const SortedSum& tiling_;
  const KeyedSum& sum_;
  Expr terms_;
  Expr rows_;
  Expr columns_;  // Counted in vectors.
  Expr runs_;
  std::vector<Accumulator> accumulators_;
  // These are byte offsets in the workspace.
  Expr counts_;
  Expr starts_;
  std::vector<Expr> keys_;
  std::vector<Expr> positions_;
  std::vector<Expr> run_sums_;
};

}  // namespace

void write_kernel(EntryWriter& w, const SortedSum& tiling) { SortedSumWriter(w, tiling).run(); }

}  // namespace fw
