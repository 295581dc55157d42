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
        tiling(plan.tiling),
        body(kernel, plan, out),
        linkage(linkage) {}

  // Opens an entry point, and sets `block` and `thread` to its coordinates.
  Point begin(const std::string& name, Expr blocks, int threads);
  // A position past the end is moved onto the last one, so that loads need no branch.
  Expr clamped(Point& point, std::string_view name, Expr position, Expr extent);
  // Puts the point on the vector number `position` of `axes`.
  void place(Point& point, std::string_view name, Expr position, const std::vector<int>& axes);
  // `then` gets each point's place among `points`, once its work is emitted.
  void emit_all(std::vector<Point>& points, const std::vector<ValueId>& roots,
                const std::function<void(int)>& then = {});

  [[nodiscard]] Expr vectors(const std::vector<int>& axes) const {
    return vector_count(loop, tiling, axes);
  }
  [[nodiscard]] std::string text(Expr e, const Point& point) const {
    return body.text_of(e, point);
  }

  const Kernel& kernel;
  const Loop& loop;
  const Passes& passes;
  const Tiling& tiling;
  Writer out;
  CudaBody body;
  Linkage linkage;
  Generated code;
  Expr block;
  Expr thread;
};

// One for each kind of tiling.
void write_pointwise(EntryWriter& writer);
void write_transpose(EntryWriter& writer);
void write_ordered_scatter(EntryWriter& writer);
void write_reduction(EntryWriter& writer);

}  // namespace fw
