#pragma once

#include <cfenv>

namespace fw {

// While it lives, this thread and those that it starts keep denormals and round to nearest. What
// the compiler folds is cached, so it must not depend on the mode that the user has set.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment() { std::fesetenv(&outer_); }

 private:
  std::fenv_t outer_ = {};
};

}  // namespace fw
