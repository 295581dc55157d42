#pragma once

#include "support/text.h"

namespace fw {

// Collects indented lines of C++.
class Writer {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * depth_, ' ');
    (append(text_, parts), ...);
    text_ += '\n';
  }

  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., sizeof...(parts) > 0 ? " {" : "{");
    ++depth_;
  }

  void close(std::string_view after = "") {
    --depth_;
    line("}", after);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace fw
