// The GPU tiling of a keyed sum with few rows. Each block adds its share of the terms into a
// private histogram of some columns, and a second launch merges the histograms.

#include "codegen/cuda/partials.h"
#include "support/arithmetic.h"
#include "support/containers.h"

namespace fw {
namespace {

class HistogramWriter {
 public:
  HistogramWriter(EntryWriter& writer, const Histogram& tiling)
      : w_(writer),
        out_(writer.out),
        tiling_(tiling),
        partials_(writer, tiling.splits),
        sum_(tiling.sum),
        rows_(w_.vectors(sum_.row_axes)),
        columns_(tiling_.columns_per_block),
        width_(w_.elements(sum_.column_axes)),
        strips_(ceil_div(width_, columns_)) {}

  void run() {
    Point root = w_.begin(strips_ * tiling_.splits, tiling_.threads(), false);
    w_.code.launches.back().dynamic_shared_bytes = tiling_.bytes(rows_->range.high);
    out_.line("auto& histogram = *reinterpret_cast<fw::Histogram<", rows_->range.high, ", ",
              tiling_.copies, ", ", columns_, ", ", tiling_.threads() / kWarp,
              ">*>(fw::dynamic_shared_memory());");
    out_.line("histogram.open();");
    add_terms(root);
    out_.line("histogram.close();");
    store_table(root);
    out_.close();
    partials_.write_second_launch();
  }

 private:
  [[nodiscard]] Expr split() const { return floor_div(w_.block, strips_); }

  // A thread has all the strip's columns of its terms.
  void add_terms(Point inside) {
    const Expr terms = w_.vectors(tiling_.reduction_axes);
    const int per_trip = tiling_.threads() * tiling_.unroll;
    out_.open("FW_ROLLED for (idx first = ", w_.text(split() * per_trip, inside), "; first < ",
              w_.text(terms, inside), "; first += ", tiling_.splits * per_trip, ")");
    const Expr first = inside.variable("first", terms + 1);
    std::vector<Point> keys;
    for (int step = 0; step < tiling_.unroll; ++step) {
      keys.push_back(inside.nested(cat("_", step)));
      w_.place(keys.back(), "term", first + step * tiling_.threads() + w_.thread,
               tiling_.reduction_axes);
    }
    std::vector<ValueId> roots = sum_.asserts;
    roots.push_back(sum_.key);
    w_.body.emit_loads(keys, roots);
    out_.line("fw::f32 terms[", tiling_.unroll, "][", columns_, "];");
    fetch_terms(keys);
    w_.emit_all(keys, roots);
    out_.line("fw::u32 cells[", tiling_.unroll, "];");
    for (int step = 0; step < tiling_.unroll; ++step) {
      const Point& point = keys[step];
      const std::string& key = point.values[sum_.key].text;
      out_.line("cells[", step, "] = histogram.gather(",
                point.exists_and(cat("fw::u64(", key, ") < ", w_.text(rows_, point))), ", ", key,
                ", terms[", step, "]);");
    }
    out_.line("histogram.add_in_turn(cells, terms);");
    out_.close();
  }

  void place_vector(Point& point, Expr first) {
    point.vector_axis = tiling_.vector_axis;
    point.vector_width = tiling_.vector_width;
    point.coordinates[point.vector_axis] = first + point.element();
    if (!is_nonnegative(width_ - first - point.vector_width))
      w_.declare_live_elements(point, first, width_);
  }

  void fetch_terms(const std::vector<Point>& keys) {
    const int each = tiling_.vector_width > 1 ? 1 : columns_;
    std::vector<Point> points;
    for (int slot = 0; slot < count(keys) * each; ++slot) {
      Point& point = points.emplace_back(keys[slot / each].nested(cat("_", slot % each)));
      const Expr column = mod(w_.block, strips_) * columns_ + slot % each;
      tiling_.vector_width > 1 ? place_vector(point, column)
                               : w_.place_element(point, "column", column, sum_.column_axes);
      point.values[sum_.match] = {"true"};
    }
    const ValueId term = w_.loop.ops[partials_.spread[0].first].args[0];
    w_.emit_all(points, {term}, [&](int slot) {
      w_.body.flush();
      // Else the compiler would put the loads off until the keys have been checked.
      out_.line("FW_ELEMENTS(", columns_ / each, ") terms[", slot / each, "][", slot % each,
                " + e] = fw::computed_now(", points[slot].values[term].text, ");");
    });
  }

  // Neighbouring threads take neighbouring columns, as they lie in the workspace.
  void store_table(Point point) {
    out_.open("for (idx at = thread; at < ", w_.text(rows_ * columns_, point),
              "; at += ", tiling_.threads(), ")");
    const Expr at = point.variable("at", rows_ * columns_);
    w_.body.locate(point, floor_div(at, columns_), sum_.row_axes);
    w_.place_element(point, "column", mod(w_.block, strips_) * columns_ + mod(at, columns_),
                     sum_.column_axes);
    partials_.store(partials_.spread[0], split(), point, 0,
                    cat("{histogram.total(", w_.text(floor_div(at, columns_), point), ", ",
                        w_.text(mod(at, columns_), point), ")}"));
    out_.close();
  }

  EntryWriter& w_;
  Writer& out_;
  const Histogram& tiling_;
  Partials partials_;
  const KeyedSum& sum_;
  Expr rows_;
  int columns_;
  Expr width_;
  Expr strips_;
};

}  // namespace

void write_kernel(EntryWriter& w, const Histogram& tiling) { HistogramWriter(w, tiling).run(); }

}  // namespace fw
