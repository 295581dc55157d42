#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// Triton's IR in MLIR's generic form, in which every operation has the same syntax. All text here
// is a view of what was parsed, so a splice is a list of spans to replace.
namespace fw::triton {

// The IR is not in a form that we know. The kernel then runs as it is.
class NotUnderstood : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Shape = std::vector<int64_t>;

struct Type {
  Shape shape;               // Empty for a scalar.
  std::string_view element;  // Such as "f32" or "!tt.ptr<f32>".

  [[nodiscard]] bool is_pointer() const { return element.starts_with("!tt.ptr<"); }
  [[nodiscard]] bool is_descriptor() const { return element.starts_with("!tt.tensordesc<"); }
  // Gives 0 unless it is an integer.
  [[nodiscard]] int integer_bits() const;
  // Gives the size of an element, or of what it points to, or 0 if that is not known.
  [[nodiscard]] int bytes() const;
};

struct Attribute {
  std::string_view name;
  std::string_view value;
};

struct Operation;

struct Block {
  std::string_view label;
  std::vector<std::string_view> arguments;
  std::vector<Type> argument_types;
  std::string_view header;  // The text from its label to its colon.
  std::vector<Operation> operations;
};
using Region = std::vector<Block>;

struct Operation {
  std::string_view text;
  std::string_view name;
  std::vector<std::string> results;  // They are spelled as their users spell them.
  std::vector<std::string_view> operands;
  std::vector<std::string_view> successors;
  std::vector<Attribute> attributes;  // Its properties are among these.
  std::vector<Region> regions;
  std::vector<Type> operand_types;
  std::vector<Type> result_types;

  // Gives an empty text if there is no attribute of that name.
  [[nodiscard]] std::string_view attribute(std::string_view wanted) const;
  // Reads an attribute such as "2 : i64".
  [[nodiscard]] int64_t number(std::string_view wanted) const;
  // Reads an attribute such as "array<i32: 1, 0>".
  [[nodiscard]] std::vector<int64_t> numbers(std::string_view wanted) const;
};

struct Module {
  std::vector<Operation> functions;
  int entry = 0;

  [[nodiscard]] const Operation& kernel() const { return functions[entry]; }
};

// `text` must outlive the result. Throws NotUnderstood, and nothing else, whatever it holds.
Module parse(std::string_view text);

// Splits a list such as "[{a = 1}, {}]".
std::vector<std::string_view> items_of(std::string_view list);
// Reads the integer that `text` starts with.
std::optional<int64_t> leading_integer(std::string_view text);

}  // namespace fw::triton
