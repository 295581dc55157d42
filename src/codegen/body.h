#pragma once

#include <optional>
#include "codegen/generated.h"
#include "codegen/writer.h"

// Emits a loop's body. All tilings of both targets share this.
namespace fw {

// These give the preludes' spelling of a type, and of an operation on values of type `operand`.
std::string tag_of(DType dtype);
std::string spell(OpKind kind, DType result, DType operand,
                  const std::vector<std::string>& operands);

// How generated code refers to a value.
struct Named {
  std::string text;
  bool per_element = false;
  bool is_array = false;          // CUDA: `text` is the element e of an array of registers.
  bool is_words = false;          // CUDA: `text` is the element e of a vector, packed as in memory.
  std::optional<Expr> lane = {};  // CUDA: `text` is this element of a vector that was loaded.
  bool is_zero_if_masked = false;  // It is a load that gives zeros where its mask is false.

  // Gives the name of the array or the vector that `text` is an element of.
  [[nodiscard]] std::string vector() const { return text.substr(0, text.find('[')); }
};

// One vector of a loop's points in generated code, and the values that are known there. A copy
// stands for a nested scope.
struct Point {
  Point(const Loop& loop, std::string suffix);
  [[nodiscard]] Point nested(std::string_view more_suffix) const;

  // Gives an index expression for a variable of the generated code that lies in [0, extent).
  Expr variable(std::string name, Expr extent);
  [[nodiscard]] Expr element() const { return Expr::axis(0, vector_width); }
  [[nodiscard]] static Expr at_first_element(Expr index);
  [[nodiscard]] bool knows(ValueId value) const { return !values[value].text.empty(); }
  [[nodiscard]] std::string exists_and(const std::string& condition) const {
    return valid.empty() ? condition : valid + " && " + condition;
  }

  std::string suffix;                  // This makes names unique.
  std::vector<std::string> variables;  // The first is e, the index within the vector.
  std::vector<Expr> coordinates;       // Indexed by axis.
  std::vector<std::string> is_first;   // Each axis has a condition that holds for just one vector.
  int vector_axis = kNone;
  int vector_width = 1;
  std::string valid;         // If not empty, the point exists only where this holds.
  std::string live;          // If set, the elements that exist: a mask (GPU) or a count (CPU).
  bool skips_tiles = false;  // GPU: the point's accesses go to global memory, even staged ones.
  std::vector<Named> values;
};

// Reductions of one value that share their state.
struct Accumulator {
  std::string name;
  ValueId first;
  std::vector<ValueId> results;
};

class BodyEmitter {
 public:
  BodyEmitter(const Kernel& kernel, const Plan& plan, Writer& out)
      : kernel(kernel), plan(plan), loop(plan.loop), mapping(*as<Mapping>(plan.tiling)), out(out) {}
  BodyEmitter(const BodyEmitter&) = delete;
  BodyEmitter& operator=(const BodyEmitter&) = delete;
  virtual ~BodyEmitter() = default;

  // Emits `roots` and whatever they need that the point does not know. Reductions must be known.
  void emit(Point& point, const std::vector<ValueId>& roots);
  // Emits once what `roots` need and does not vary along `axes`.
  void hoist(Point& point, const std::vector<ValueId>& roots, AxisSet axes);
  // Gives each of a tile program's shortcuts the value of one branch, and never asks its condition.
  void take_shortcuts(Point& point, const std::vector<ValueId>& shortcuts, bool in_whole_tile);
  // Lists what emit() would emit for `roots`, in order.
  [[nodiscard]] std::vector<ValueId> missing(const Point& point,
                                             const std::vector<ValueId>& roots) const;
  // Gives the effects of a pass, and the operands of its reductions.
  [[nodiscard]] std::vector<ValueId> work_of(int pass) const;
  // Gives the accumulators of a pass's reductions along the reduction axes.
  [[nodiscard]] std::vector<Accumulator> accumulators_of(int pass) const;
  [[nodiscard]] std::vector<Accumulator> accumulators_for(
      const std::vector<ValueId>& reductions) const;
  // Gives the accumulators of the column reductions of a pass or, for kNone, of all passes.
  [[nodiscard]] std::vector<Accumulator> column_accumulators(int pass = kNone) const;
  // Gives the scans that the work of a pass includes.
  [[nodiscard]] std::vector<ValueId> scans_of(const Point& point, int pass) const;

  [[nodiscard]] std::string text_of(Expr e, const Point& point) const;
  // Gives the largest magnitude among the indices that text_of() has written.
  [[nodiscard]] double largest_index() const { return largest_index_; }
  // Gives each of `axes` its coordinate within the row-major position `flat` of their vectors.
  void locate(Point& point, Expr flat, const std::vector<int>& axes);
  // Puts the point on the vector number `vector` of its vector axis.
  void locate_vector(Point& point, Expr vector, Expr shift = 0) const;
  // Gives the row-major position of the point among `axes`.
  [[nodiscard]] Expr position_among(const Point& point, const std::vector<int>& axes) const;
  Expr declare(Point& point, std::string_view name, const std::string& value, Expr extent);

  // Gives a value's type in registers. On a CPU that is a vector of `vector_width` lanes.
  [[nodiscard]] virtual std::string type_of(DType dtype, int vector_width) const = 0;
  [[nodiscard]] std::string accumulator_type(const Op& reduction, int vector_width) const;
  [[nodiscard]] int bytes_per_element(const Accumulator& accumulator) const;
  // Gives the expression that reads the result of `reduction` from the accumulator `state`.
  [[nodiscard]] static std::string result_of(const Op& reduction, const std::string& state);
  [[nodiscard]] std::string pointer_to(BufferId id, bool may_restrict = true) const;

  const Kernel& kernel;
  const Plan& plan;
  const Loop& loop;
  const Mapping& mapping;
  Writer& out;

 protected:
  enum class Spread : uint8_t { Uniform, Contiguous, Scattered };

  // An op at a point: its index in the point's variables, and how the vector's elements lie.
  struct Instance {
    ValueId id;
    const Op& op;
    std::string name;
    Expr index;
    Expr first;  // The index of element 0.
    Spread spread;
    bool per_element;
  };

  virtual Named emit_op(Point& point, const Instance& it) = 0;
  // Gives the text by which an index reads an indirect value. For a vector, it uses e.
  [[nodiscard]] virtual std::string scalar_of(const Named& value) const = 0;

  // Spells an op of kind Cast or later.
  [[nodiscard]] std::string spell(const Op& op, const std::vector<std::string>& operands) const;
  [[nodiscard]] static std::string literal_of(const Op& constant);
  // Gives the guards of a store or an assert: it runs on valid points, once along axes it lacks.
  [[nodiscard]] std::vector<std::string> conditions_of(const Point& point, const Op& effect) const;

 private:
  mutable double largest_index_ = 0;
  [[nodiscard]] std::vector<Accumulator> accumulators_among(std::vector<ValueId> roots,
                                                            bool along_columns) const;
  [[nodiscard]] Instance instantiate(const Point& point, ValueId id) const;
};

}  // namespace fw
