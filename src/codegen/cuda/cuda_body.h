#pragma once

#include "codegen/body.h"

namespace fw {

// A value with lanes is an array of registers. Consecutive operations on such values share one
// unrolled loop over the lanes.
class CudaBody final : public BodyEmitter {
 public:
  CudaBody(const Kernel& kernel, const Plan& plan, Writer& out)
      : BodyEmitter(kernel, plan, out), tile_of(plan.loop.ops.size(), kNone) {}

  [[nodiscard]] std::string type_of(DType dtype, int vector_width) const override;

  // Emits the loads that `roots` need at every point before any other work, so that they are all
  // in flight together.
  void emit_loads(std::vector<Point>& points, const std::vector<ValueId>& roots);
  // `state` is an expression that may use e.
  void accumulate(const Point& point, const Op& reduction, const std::string& state,
                  std::string_view method = "add");
  // A statement for each lane that exists. It waits for flush().
  void for_live_elements(const Point& point, std::vector<std::string> conditions,
                         const std::string& statement);
  // Defines the value from an expression in e.
  Named define(const Point& point, const std::string& name, DType dtype, bool per_element,
               const std::string& value);
  void flush();
  // Whatever rounds `value` anyway, two halves in one instruction, may take this one instead.
  [[nodiscard]] ValueId before_rounding(const Point& point, ValueId value) const;
  // An expression for the value's lanes as they lie in memory, valid after flush().
  std::string words_of(const Point& point, const std::string& name, ValueId value);

  std::vector<int> tile_of;  // By access: the tile of rows that serves it, if any.

 private:
  Named emit_op(Point& point, const Instance& it) override;
  [[nodiscard]] std::string scalar_of(const Named& value) const override { return value.text; }

  Named load(const Point& point, const Instance& it);
  Named store(const Point& point, const Instance& it);
  Named random(const Point& point, const Instance& it);
  Named scan(const Point& point, const Instance& it);
  Named subrow(const Point& point, const Instance& it);
  // The name of an array that holds the value for each lane.
  std::string as_array(const Point& point, const std::string& name, DType dtype,
                       const std::string& value);
  // The same for a value of the loop, which may have one already.
  std::string lanes_of(const Point& point, const std::string& name, ValueId value);
  // Where the instance's lane exists and is not masked off.
  [[nodiscard]] static std::vector<std::string> guards(const Point& point, const Instance& it);
  // Whether one access serves all lanes.
  [[nodiscard]] static bool is_vector(const Point& point, const Instance& it);
  [[nodiscard]] int tile_at(const Point& point, ValueId access) const {
    return point.skips_tiles ? kNone : tile_of[access];
  }
  [[nodiscard]] std::string address(const Point& point, const Instance& it, Expr index) const;
  // How many of `elements` from `first` on are sure to share an aligned piece of memory.
  [[nodiscard]] int aligned_width(const Instance& it, Expr first, int elements) const;
  // An expression for `elements` neighbours from `first` on, of which the `live` ones exist.
  [[nodiscard]] std::string wide_load(const Point& point, const Instance& it, Expr first,
                                      int elements, const std::string& live) const;
  // For lanes at fixed places in a short span, such as every other element: loads all of it.
  std::optional<Named> patterned_load(const Point& point, const Instance& it);
  // Opens the call of an access to one element, up to its address.
  [[nodiscard]] std::string scalar_access(const Point& point, const Instance& it) const;
  void in_element_loop(const Point& point, std::string statement);

  std::vector<std::string> element_statements_;
  int pending_width_ = 1;
  std::vector<std::string> after_element_loop_;
};

}  // namespace fw
