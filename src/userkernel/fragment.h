#pragma once

#include "userkernel/accesses.h"

namespace fw::triton {

// A value in the IR that is being written. Along dimensions where it is the same, its size is 1.
struct Tile {
  std::string name;
  Shape shape;  // Empty for a scalar, and otherwise of the rank of the access.
  std::string element;

  [[nodiscard]] std::string type() const;
};

// What the fragments of one kernel add to its head.
struct Additions {
  std::vector<Argument>& arguments;
  std::vector<ScalarFunction>& functions;
  std::vector<std::pair<Parameter, Tile>> parameters = {};
  int values = 0;

  Tile parameter_for(const Argument& argument, Parameter parameter, std::string element);
};

// Writes Triton IR that goes beside one access of the user's, or in its place.
class Fragment {
 public:
  Fragment(const Access& access, Additions& additions, Assumptions& assumptions)
      : access_(access),
        shape_(access.type().shape),
        additions_(additions),
        assumptions_(assumptions) {}

  [[nodiscard]] const std::string& text() const { return text_; }

  // Gives an operand of the user's operation, if it has so many.
  static std::optional<Tile> operand(const Access& access, int place);
  // Gives the mask under which the user's operation takes effect, or nothing if that is everywhere.
  std::optional<Tile> mask();

  // Computes an index, in 32 bits if those are proved to be enough.
  Tile index(Expr e);
  Tile test(Expr nonnegative);
  std::optional<Tile> both(std::optional<Tile> a, std::optional<Tile> b);

  // Values of our IR are held as ScalarFunction::register_for() says, but a Bool as an i1.
  Tile compute(const Op& op, const std::vector<Tile>& operands, DType operand_type);
  Tile load(const View& whole, DType type, Expr at, const std::optional<Tile>& mask);
  void store(const View& whole, DType type, Expr at, Tile value, const std::optional<Tile>& mask);
  // These convert from and to the form that `type` has in memory.
  Tile unpacked(Tile stored, DType type);
  Tile packed(Tile value, DType type);
  // Gives the user's load `stored` as its result, and its `other` where it is masked off.
  void stand_in_for_load(Tile stored);
  // Gives the same value, hidden from Triton's constant folding.
  Tile opaque(const Tile& value, DType type);

 private:
  Tile emit(std::string_view op, const std::vector<Tile>& operands, std::string_view properties,
            Shape shape, std::string element);
  // Emits an operation with its operands broadcast to one shape.
  Tile elementwise(std::string_view op, std::vector<Tile> operands, std::string element,
                   std::string_view properties = "");
  Tile converted(std::string_view op, const Tile& value, std::string element);
  Tile broadcast(Tile value, const Shape& shape);
  Tile compare(int predicate, const Tile& a, const Tile& b);
  Tile integer(int64_t value, const std::string& element);
  Tile resized(const Tile& value, const std::string& element);
  Tile constant(Scalar value, DType type);
  Tile call(const ScalarFunction& function, std::vector<Tile> operands);
  Tile number(Expr e, const std::string& element);
  Tile atom(Expr e, const std::string& element);
  Tile axis(int id, const std::string& element);
  Tile address(const View& whole, DType type, Expr at);

  const Access& access_;
  const Shape& shape_;
  Additions& additions_;
  Assumptions& assumptions_;
  std::string text_;
  std::map<std::string, std::string> names_;  // It does CSE, keyed by an operation's text.
};

}  // namespace fw::triton
