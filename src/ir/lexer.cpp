#include "ir/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace fw {
namespace {

constexpr int kLargestName = 1'000'000;
constexpr size_t kMostMebibytes = 256;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

bool is_line_end(char letter) { return letter == '\n' || letter == '\r'; }

// A line ends with LF, CR, or both.
int64_t count_line_ends(std::string_view text) {
  int64_t ends = 0;
  char previous = 0;
  for (const char letter : text) {
    if (letter == '\r' || (letter == '\n' && previous != '\r')) ++ends;
    previous = letter;
  }
  return ends;
}

}  // namespace

Lexer::Lexer(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF"))
    error("the text is in UTF-16; save it as UTF-8");
  if (text_.size() > kMostMebibytes << 20)
    error("the text is longer than ", kMostMebibytes, " MiB");
}

std::string Lexer::position(size_t offset) const {
  const std::string_view before = text_.substr(0, offset);
  const std::string_view line = before.substr(before.find_last_of("\r\n") + 1);
  // Editors count characters, so UTF-8 continuation bytes do not count.
  const auto column = std::ranges::count_if(
      line, [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; });
  return cat("line ", 1 + count_line_ends(before), ", column ", column + 1);
}

void Lexer::skip_spaces() {
  at_ = std::min(text_.find_first_not_of(" \t", at_), text_.size());
  if (at_ < text_.size() && text_[at_] == '#')
    at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
}

size_t Lexer::word_end(size_t start) const {
  while (start < text_.size() && is_word_letter(text_[start])) ++start;
  return start;
}

char Lexer::peek() {
  skip_spaces();
  return at_ < text_.size() && !is_line_end(text_[at_]) ? text_[at_] : '\n';
}

bool Lexer::start_statement() {
  while (peek() == '\n' && at_ < text_.size()) ++at_;
  return at_ < text_.size();
}

void Lexer::end_statement() {
  if (peek() != '\n') error("expected the end of the line");
}

bool Lexer::accept(std::string_view token) {
  skip_spaces();
  if (!text_.substr(at_).starts_with(token)) return false;
  if (is_word_letter(token.back()) && word_end(at_) != at_ + token.size()) return false;
  at_ += token.size();
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!accept(token)) error("expected '", token, "'");
}

std::string_view Lexer::word() {
  skip_spaces();
  const std::string_view found = text_.substr(at_, word_end(at_) - at_);
  if (found.empty()) error("expected a word");
  at_ += found.size();
  return found;
}

std::optional<int> Lexer::accept_name(std::string_view prefix) {
  skip_spaces();
  if (!text_.substr(at_).starts_with(prefix)) return std::nullopt;
  const size_t start = at_ + prefix.size();
  const char* end = text_.data() + word_end(start);
  int id = 0;
  const auto result = std::from_chars(text_.data() + start, end, id);
  if (result.ec != std::errc() || result.ptr != end || id < 0) return std::nullopt;
  if (id > kLargestName) error("numbers in names go up to ", kLargestName);
  at_ = word_end(start);
  return id;
}

int Lexer::name(std::string_view prefix) {
  const auto id = accept_name(prefix);
  if (!id) error("expected a name such as ", prefix, "0");
  return *id;
}

template <class Number>
Number Lexer::number(std::string_view what) {
  skip_spaces();
  Number value = 0;
  const auto result = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
  if (result.ec != std::errc()) error("expected ", what);
  at_ = result.ptr - text_.data();
  return value;
}

int64_t Lexer::integer() { return number<int64_t>("a 64-bit integer"); }
double Lexer::real() { return number<double>("a number"); }

std::string Lexer::text() {
  expect("\"");
  std::string out;
  for (; at_ < text_.size() && text_[at_] != '"' && !is_line_end(text_[at_]); ++at_) {
    if (text_[at_] != '\\') {
      out += text_[at_];
      continue;
    }
    const std::string_view digits = text_.substr(at_ + 1, 3);
    unsigned char byte = 0;
    const auto result = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 8);
    if (result.ec != std::errc() || result.ptr != digits.data() + 3) {
      error("expected three octal digits after the backslash");
    }
    out += static_cast<char>(byte);
    at_ += 3;
  }
  expect("\"");
  return out;
}

}  // namespace fw
