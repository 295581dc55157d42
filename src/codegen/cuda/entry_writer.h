#pragma once

#include "codegen/cuda/cuda_body.h"
#include "codegen/cuda/generate.h"

namespace fw {

// What every GPU tiling needs to write its entry points.
struct EntryWriter {
  EntryWriter(const Kernel& kernel, const Plan& plan, Linkage linkage)
      : kernel(kernel),
        loop(plan.loop),
        passes(plan.passes),
        tiling(*as<GpuMapping>(plan.tiling)),
        body(kernel, plan, out),
        linkage(linkage) {}

  // Opens an entry point, and sets `block` and `thread` to its coordinates. The tiling's occupancy
  // bound and order of blocks apply only if `is_main`.
  Point begin(Expr blocks, int threads, bool is_last = true, bool is_main = true);
  // These are its two halves. Between them, a kernel may touch only its settled buffers.
  Point begin_before_waiting(Expr blocks, int threads, bool is_main = true);
  void wait_for_launch_before(bool starts_next = false);
  // Emits those loads for `roots` that nothing in flight can change, and so need not wait.
  void load_settled(std::vector<Point>& points, const std::vector<ValueId>& roots);
  // Declares a bounds check, so that the point exists only where `position` is less than `end`.
  void exists_before(Point& point, std::string_view name, Expr position, Expr end);
  // Clamps a position past the end to the last one, so that loads need no branch.
  Expr clamped(Point& point, std::string_view name, Expr position, Expr extent);
  // Puts the point on the vector number `position` of `axes`.
  void place(Point& point, std::string_view name, Expr position, const std::vector<int>& axes);
  // Does the same for a point of one element.
  void place_element(Point& point, std::string_view name, Expr position,
                     const std::vector<int>& axes);
  // Puts the point on the element number `position` of those that the tiling peels off a row.
  void place_at_end(Point& point, Expr position);
  // Declares the mask of a vector that starts at `first`, and may stick out of [0, extent).
  void declare_live_elements(Point& point, Expr first, Expr extent);
  // `then` gets each point's index in `points`, once its work is emitted.
  void emit_all(std::vector<Point>& points, const std::vector<ValueId>& roots,
                const std::function<void(int)>& then = {});

  // Declares the state of `reduction`, or an array of them unless `vector_width` is 0.
  void start(const std::string& name, ValueId reduction, int vector_width);
  // Adds the operand at points[slot] to `state`, which may be an array by element. Where it pays,
  // this waits until a few slots can be added together.
  void accumulate(std::span<const Point> points, int slot, const Op& reduction,
                  const std::string& state, bool is_per_element);
  // Merges the states of a row's `threads`, which fill several warps. The row uses the `table` of
  // that number.
  void merge_warps(const std::vector<Accumulator>& merged, const Point& row, Expr table,
                   int threads);
  // Declares the shared memory that merge_columns needs for rows of `width` threads.
  void declare_scratch(const std::vector<Accumulator>& merged, int vector_width, int threads,
                       int width);
  void bind_results(Point& point, const Accumulator& accumulator, bool is_array);
  // Has the first of the threads along the `folded` axes run the effects.
  void finish(Point& point, Expr reduction_thread, const std::vector<int>& folded,
              const std::vector<ValueId>& effects);

  [[nodiscard]] Expr vectors(const std::vector<int>& axes) const {
    return vector_count(loop, tiling, axes);
  }
  [[nodiscard]] Expr elements(const std::vector<int>& axes) const;
  [[nodiscard]] std::string text(Expr e, const Point& point) const {
    return body.text_of(e, point);
  }

  const Kernel& kernel;
  const Loop& loop;
  const Passes& passes;
  const GpuMapping& tiling;
  Writer out;
  CudaBody body;
  Linkage linkage;
  Generated code;
  Expr block;
  Expr thread;
};

void write_kernel(EntryWriter& w, const GpuPointwise& tiling);
void write_kernel(EntryWriter& w, const GpuTranspose& tiling);
void write_kernel(EntryWriter& w, const RowReduction& tiling);
void write_kernel(EntryWriter& w, const ColumnReduction& tiling);
void write_kernel(EntryWriter& w, const LookBackScan& tiling);
void write_kernel(EntryWriter& w, const OrderedScatter& tiling);
void write_kernel(EntryWriter& w, const SortedSum& tiling);
void write_kernel(EntryWriter& w, const Histogram& tiling);
void write_kernel(EntryWriter& w, const RowTables& tiling);
void write_kernel(EntryWriter& w, const MatmulTiling& tiling);
void write_kernel(EntryWriter& w, const AttentionTiling& tiling);

}  // namespace fw
