#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace fw {

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char letter) { out += letter; }
template <std::integral T>
void append(std::string& out, T number) {
  out += std::to_string(number);
}

// Concatenates strings, integers and any type that has an `append` overload.
template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class Items, class Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    append(out, show(item));
    first = false;
  }
  return out;
}

template <class Items>
std::string join(const Items& items, std::string_view separator) {
  return join(
      items, separator, [](const auto& item) -> const auto& { return item; });
}

void replace_all(std::string& text, std::string_view old, std::string_view with);

// Makes a double-quoted literal that is valid in C++ and in the text IR, whatever `text` holds.
std::string quote(std::string_view text);

// Gives the shortest decimal form that reads back as the same double.
std::string shortest_decimal(double value);

}  // namespace fw
