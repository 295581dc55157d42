#include "userkernel/triton_ir.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "support/containers.h"
#include "support/text.h"

namespace fw::triton {
namespace {

constexpr int kDeepestNesting = 32;
constexpr int64_t kMostResults = 1 << 12;
constexpr int64_t kMostElements = 1 << 24;

bool is_in_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("_.$#-").find(letter) != std::string_view::npos;
}

Type type_of(std::string_view text) {
  constexpr std::string_view kTensor = "tensor<";
  if (!text.starts_with(kTensor) || !text.ends_with('>')) return {{}, text};
  Type type{{}, text.substr(kTensor.size(), text.size() - kTensor.size() - 1)};
  int64_t elements = 1;
  while (const auto size = leading_integer(type.element)) {
    const size_t cross = type.element.find('x');
    if (cross == std::string_view::npos || *size < 1 || *size > kMostElements / elements)
      throw NotUnderstood(cat("the type ", text, " has no valid shape"));
    elements *= *size;
    type.shape.push_back(*size);
    type.element.remove_prefix(cross + 1);
  }
  return type;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Operation whole() {
    Operation top = operation(0);
    if (next() != '\0') refuse("the end");
    return top;
  }

  std::vector<std::string_view> items() {
    std::vector<std::string_view> found;
    list("[", "]", [&] { found.push_back(opaque(",")); });
    return found;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    const auto line = 1 + std::count(text_.begin(), text_.begin() + at_, '\n');
    throw NotUnderstood(cat("line ", line, " of its IR lacks ", wanted));
  }

  // Skips space and comments.
  char next() {
    while (at_ < text_.size()) {
      if (text_.substr(at_).starts_with("//")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (std::isspace(static_cast<unsigned char>(text_[at_])) != 0) {
        ++at_;
      } else {
        return text_[at_];
      }
    }
    return '\0';
  }

  bool accept(std::string_view token) {
    next();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }
  void expect(std::string_view token) {
    if (!accept(token)) refuse(cat("'", token, "'"));
  }
  [[nodiscard]] std::string_view since(size_t start) const {
    return text_.substr(start, at_ - start);
  }

  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    expect(open);
    if (accept(close)) return;
    for (item(); accept(",");) item();
    expect(close);
  }

  std::string_view name(std::string_view sigil) {
    next();
    const size_t start = at_;
    expect(sigil);
    while (at_ < text_.size() && is_in_name(text_[at_])) ++at_;
    if (at_ == start + sigil.size()) refuse("a name");
    return since(start);
  }

  std::string_view quoted() {
    expect("\"");
    const size_t start = at_;
    while (at_ < text_.size() && text_[at_] != '"')
      at_ = std::min(at_ + (text_[at_] == '\\' ? 2 : 1), text_.size());
    const std::string_view inside = since(start);
    expect("\"");
    return inside;
  }

  // Reads up to one of `ends`, or to a bracket that it did not open.
  std::string_view opaque(std::string_view ends) {
    next();
    const size_t start = at_;
    for (int depth = 0; at_ < text_.size();) {
      const char letter = text_[at_];
      const bool closes = letter == ')' || letter == ']' || letter == '}' ||
                          (letter == '>' && (at_ == 0 || text_[at_ - 1] != '-'));
      if (depth == 0 && (closes || ends.find(letter) != std::string_view::npos)) break;
      if (letter == '(' || letter == '[' || letter == '{' || letter == '<') ++depth;
      if (closes) --depth;
      if (letter == '"') {
        quoted();
      } else {
        ++at_;
      }
    }
    if (at_ == start) refuse("a type or a value");
    return since(start);
  }

  Type type() { return type_of(opaque(", \n\r")); }

  void attributes(Operation& op) {
    list("{", "}", [&] {
      const std::string_view key = next() == '"' ? quoted() : name("");
      op.attributes.push_back({key, accept("=") ? opaque(",") : "unit"});
    });
  }

  void results(Operation& op) {
    const std::string_view first = name("%");
    if (!accept(":")) return op.results.emplace_back(first), void();
    const int64_t many = leading_integer(name("")).value_or(0);
    if (many < 1 || many > kMostResults) refuse("a number of results");
    for (int place = 0; place < many; ++place) op.results.push_back(cat(first, "#", place));
  }

  Block block(int depth) {
    Block made;
    if (next() == '^') {
      const size_t start = at_;
      made.label = name("^");
      if (next() == '(') {
        list("(", ")", [&] {
          made.arguments.push_back(name("%"));
          expect(":");
          made.argument_types.push_back(type());
        });
      }
      expect(":");
      made.header = since(start);
    }
    while (next() != '^' && next() != '}') made.operations.push_back(operation(depth));
    if (made.operations.empty()) refuse("an operation");
    return made;
  }

  Region region(int depth) {
    Region blocks;
    expect("{");
    while (!accept("}")) blocks.push_back(block(depth));
    return blocks;
  }

  Operation operation(int depth) {
    if (depth > kDeepestNesting) refuse("an end to its nesting");
    Operation op;
    const bool has_results = next() == '%';
    const size_t start = at_;
    if (has_results) {
      for (results(op); accept(",");) results(op);
      expect("=");
    }
    op.name = quoted();
    list("(", ")", [&] { op.operands.push_back(name("%")); });
    if (next() == '[') list("[", "]", [&] { op.successors.push_back(name("^")); });
    if (accept("<")) {
      attributes(op);
      expect(">");
    }
    if (next() == '(') list("(", ")", [&] { op.regions.push_back(region(depth + 1)); });
    if (next() == '{') attributes(op);
    expect(":");
    list("(", ")", [&] { op.operand_types.push_back(type()); });
    expect("->");
    const auto result_type = [&] { op.result_types.push_back(type()); };
    next() == '(' ? list("(", ")", result_type) : result_type();
    if (op.operand_types.size() != op.operands.size() ||
        op.result_types.size() != op.results.size())
      refuse("a type for each value");
    op.text = since(start);
    return op;
  }

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace

std::optional<int64_t> leading_integer(std::string_view text) {
  int64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc() ? std::optional(value) : std::nullopt;
}

int Type::integer_bits() const {
  const int64_t bits =
      element.starts_with('i') ? leading_integer(element.substr(1)).value_or(0) : 0;
  return bits >= 1 && bits <= 64 ? static_cast<int>(bits) : 0;
}

int Type::bytes() const {
  std::string_view scalar = element;
  if (is_pointer()) scalar.remove_prefix(scalar.find('<') + 1);
  for (const std::string_view kind : {"i", "f", "bf"}) {
    if (!scalar.starts_with(kind)) continue;
    const int64_t bits = leading_integer(scalar.substr(kind.size())).value_or(0);
    if (bits == 1 || bits == 8 || bits == 16 || bits == 32 || bits == 64)
      return static_cast<int>((bits + 7) / 8);
  }
  return 0;
}

std::string_view Operation::attribute(std::string_view wanted) const {
  const auto found = std::ranges::find(attributes, wanted, &Attribute::name);
  return found == attributes.end() ? std::string_view() : found->value;
}

int64_t Operation::number(std::string_view wanted) const {
  const auto value = leading_integer(attribute(wanted));
  if (!value) throw NotUnderstood(cat(name, " lacks the number ", wanted));
  return *value;
}

std::vector<int64_t> Operation::numbers(std::string_view wanted) const {
  std::vector<int64_t> found;
  std::string_view rest = attribute(wanted);
  for (size_t space = 0; (space = rest.find(' ')) != std::string_view::npos;) {
    rest.remove_prefix(space + 1);
    if (const auto value = leading_integer(rest)) found.push_back(*value);
  }
  return found;
}

std::vector<std::string_view> items_of(std::string_view list) { return Parser(list).items(); }

Module parse(std::string_view text) {
  Operation top = Parser(text).whole();
  if (top.regions.size() != 1 || top.regions[0].size() != 1)
    throw NotUnderstood("its IR is not one module");
  Module module{std::move(top.regions[0][0].operations)};
  int entries = 0;
  for (int place = 0; place < count(module.functions); ++place) {
    const Operation& function = module.functions[place];
    if (function.name != "tt.func" || function.regions.size() != 1 || function.regions[0].empty())
      throw NotUnderstood(cat("its module holds ", function.name));
    if (function.attribute("sym_visibility") == "\"private\"") continue;
    module.entry = place;
    ++entries;
  }
  if (entries != 1) throw NotUnderstood("its IR has no single entry");
  return module;
}

}  // namespace fw::triton
