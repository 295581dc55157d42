#pragma once

#include "codegen/body.h"

namespace fw {

// A value that varies along the vector is an array of registers. Consecutive operations on such
// values share one unrolled loop over the elements.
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
  // Queues a statement for each element that exists. flush() writes it.
  void for_live_elements(const Point& point, std::vector<std::string> conditions,
                         const std::string& statement);
  // Defines the value from an expression in e.
  Named define(const Point& point, const std::string& name, DType dtype, bool per_element,
               const std::string& value);
  void flush();
  // Gives `value` before its rounding, for a user that rounds anyway, two halves at a time.
  [[nodiscard]] ValueId before_rounding(const Point& point, ValueId value) const;
  // Gives an expression for the value's elements, packed as in memory. It is valid after flush().
  std::string words_of(const Point& point, const std::string& name, ValueId value);

  // If set, exp, tanh and division of f32 take the hardware's approximations, and sums contract.
  bool is_rough = false;
  // If set, what is rounded to a half type stays packed. Vectors must have an even width.
  bool packs_halves = false;
  std::vector<int> tile_of;  // For each access, the row tile that serves it, or kNone.

 private:
  Named emit_op(Point& point, const Instance& it) override;
  [[nodiscard]] std::string scalar_of(const Named& value) const override { return value.text; }

  Named load(const Point& point, const Instance& it);
  Named store(const Point& point, const Instance& it);
  Named sigmoid(const Point& point, const Instance& it);
  Named random(const Point& point, const Instance& it);
  Named scan(const Point& point, const Instance& it);
  Named subrow(const Point& point, const Instance& it);
  Named rounded_in_pairs(const Point& point, const Instance& it);
  // Converts integers of at most eight bits that are fields of a loaded vector.
  std::optional<Named> unpacked_in_pairs(const Point& point, const Instance& it);
  // Does the same for such integers plus a constant.
  std::optional<Named> unpacked_with_addend(const Point& point, const Instance& it);
  Named define_words(const Point& point, const Instance& it, const std::string& words);
  // Defines an array that holds `value` for each element, and gives its name.
  std::string as_array(const Point& point, const std::string& name, DType dtype,
                       const std::string& value);
  // Does the same for a value of the loop, which may have such an array already.
  std::string elements_of(const Point& point, const std::string& name, ValueId value);
  // Gives the conditions under which the instance's element exists and is not masked off.
  [[nodiscard]] static std::vector<std::string> guards(const Point& point, const Instance& it);
  // Tells whether one access serves the whole vector.
  [[nodiscard]] static bool is_vector(const Point& point, const Instance& it);
  [[nodiscard]] int tile_at(const Point& point, ValueId access) const {
    return point.skips_tiles ? kNone : tile_of[access];
  }
  [[nodiscard]] std::string address(const Point& point, const Instance& it, Expr index) const;
  // Counts how many of `elements` from `first` on are sure to share an aligned word.
  [[nodiscard]] int aligned_width(const Instance& it, Expr first, int elements) const;
  // Gives a load of `elements` neighbours from `first` on, of which the `live` ones exist.
  [[nodiscard]] std::string wide_load(const Point& point, const Instance& it, Expr first,
                                      int elements, const std::string& live) const;
  // Loads a whole short span if the elements lie at fixed offsets in it, such as every other one.
  std::optional<Named> patterned_load(const Point& point, const Instance& it);
  // Opens the call of an access to one element, up to its address.
  [[nodiscard]] std::string scalar_access(const Point& point, const Instance& it) const;
  void in_element_loop(const Point& point, std::string statement);

  std::vector<std::string> element_statements_;
  int pending_width_ = 1;
  std::vector<std::string> after_element_loop_;
};

}  // namespace fw
