#pragma once

#include <stdexcept>

#include "support/text.h"

namespace fw {

// The user's input or machine is at fault. The message names the cause and, if possible, the cure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Fusewire is at fault.
class InternalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(cat(parts...));
}

template <class... Parts>
[[noreturn]] void bug(const Parts&... parts) {
  throw InternalError(cat(parts...));
}

template <class... Parts>
void ensure(bool invariant, const Parts&... parts) {
  if (!invariant) [[unlikely]] {
    bug(parts...);
  }
}

}  // namespace fw
