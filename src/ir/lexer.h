#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/error.h"

namespace fw {

// A syntax error, whose message starts with a line and a column.
class TextError : public Error {
 public:
  using Error::Error;
};

// Reads the tokens of the text IR. A '#' starts a comment, and statements end with their line.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  // Skips blank lines, and returns false at the end of the text.
  bool start_statement();
  void end_statement();

  // Consumes the word or the punctuation mark if it is next.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  [[nodiscard]] char peek();
  std::string_view word();
  // Consumes a name such as b12 if one with this prefix is next, and gives its number.
  std::optional<int> accept_name(std::string_view prefix);
  int name(std::string_view prefix);
  int64_t integer();
  double real();
  std::string text();

  template <class... Parts>
  [[noreturn]] void error(const Parts&... parts) const {
    error_at(at_, parts...);
  }
  template <class... Parts>
  [[noreturn]] void error_at(size_t offset, const Parts&... parts) const {
    throw TextError(cat(position(offset), ": ", parts...));
  }
  [[nodiscard]] size_t offset() const { return at_; }

 private:
  [[nodiscard]] std::string position(size_t offset) const;
  void skip_spaces();
  [[nodiscard]] size_t word_end(size_t start) const;
  template <class Number>
  Number number(std::string_view what);

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace fw
