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
  thread_local Cancellation* cancellation = nullptr;
  return cancellation;
}

void Cancellation::poll() {
  Cancellation* cancellation = current();
  if (cancellation == nullptr) return;
  if (cancellation->is_stopped_) std::rethrow_exception(cancellation->reason_);
  if (cancellation->owner_ != &current()) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < cancellation->next_check_) return;
  cancellation->next_check_ = now + kInterval;
  try {
    cancellation->check_();
  } catch (...) {
    cancellation->reason_ = std::current_exception();
    cancellation->is_stopped_ = true;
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
