#pragma once

#include "codegen/cpu/cpu_body.h"

namespace fw {

// What every CPU tiling needs to write its entry points. The vector axis is divided into strips of
// `unroll` vectors, and a strip is the innermost loop.
struct ItemWriter {
  // A visitor gets a point of a strip, and the vector's position within the strip.
  using Visit = std::function<void(Point&, Expr slot)>;

  ItemWriter(const Kernel& kernel, const Plan& plan, const Target& target)
      : kernel(kernel),
        loop(plan.loop),
        passes(plan.passes),
        tiling(*as<CpuMapping>(plan.tiling)),
        target(target),
        body(kernel, plan, out) {}

  // Opens an entry point and its loop over items.
  Point begin(const std::string& name, Expr items);
  void end();
  Expr open_loop(Point& point, const std::string& name, const std::string& from,
                 const std::string& to, Expr extent);
  // Locates step number `step` of `axes`, and returns its strip of the vector axis.
  Expr locate_step(Point& point, Expr step, const std::vector<int>& axes);
  // Visits the whole vectors of a strip of `axis`, then the partial one at the end of the axis.
  void walk_strip(const Point& outer, int axis, Expr strip, const Visit& visit);
  void finish_strip(Point& outer, Expr strip, const Visit& prepare);

  [[nodiscard]] std::vector<int> without_vector_axis(std::vector<int> axes) const;
  [[nodiscard]] Expr strips() const;
  [[nodiscard]] Expr steps(const std::vector<int>& axes) const;
  [[nodiscard]] AxisSet vector_axis() const {
    return tiling.vector_axis == kNone ? 0 : axis_bit(tiling.vector_axis);
  }
  [[nodiscard]] std::string text(Expr e, const Point& point) const {
    return body.text_of(e, point);
  }

  const Kernel& kernel;
  const Loop& loop;
  const Passes& passes;
  const CpuMapping& tiling;
  const Target& target;
  Writer out;
  CpuBody body;
  Generated code;
  Expr item;
};

void write_kernel(ItemWriter& w, const CpuPointwise& tiling);
void write_kernel(ItemWriter& w, const CpuTranspose& tiling);
void write_kernel(ItemWriter& w, const CpuRowReduction& tiling);
void write_kernel(ItemWriter& w, const CpuColumnReduction& tiling);
void write_kernel(ItemWriter& w, const CpuAttention& tiling);

}  // namespace fw
