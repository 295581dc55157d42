#include "support/cancellation.h"

#include <mutex>
#include <utility>

namespace fw {
namespace {

struct Activity {
  std::mutex mutex;
  std::string words;
};

Activity& latest() {
  static Activity activity;
  return activity;
}

}  // namespace

Cancellation::Cancellation(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current(), this)), owner_(&current()) {}

Cancellation::~Cancellation() { current() = outer_; }

Cancellation*& Cancellation::current() {
  thread_local Cancellation* watch = nullptr;
  return watch;
}

void Cancellation::poll() {
  Cancellation* watch = current();
  if (watch == nullptr) return;
  if (watch->is_stopped_) std::rethrow_exception(watch->reason_);
  if (watch->owner_ != &current()) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < watch->next_check_) return;
  watch->next_check_ = now + kInterval;
  try {
    watch->check_();
  } catch (...) {
    watch->reason_ = std::current_exception();
    watch->is_stopped_ = true;
    throw;
  }
}

void set_activity(std::string words) {
  const std::lock_guard lock(latest().mutex);
  latest().words = std::move(words);
}

std::string activity() {
  const std::lock_guard lock(latest().mutex);
  return latest().words;
}

}  // namespace fw
