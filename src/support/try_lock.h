#pragma once

#include <atomic>

namespace fw {

// A lock that is never waited for. Waiting could deadlock with the host's own lock.
class TryLock {
 public:
  explicit TryLock(std::atomic<bool>& is_taken)
      : flag_(is_taken.exchange(true) ? nullptr : &is_taken) {}
  TryLock(const TryLock&) = delete;
  TryLock& operator=(const TryLock&) = delete;
  ~TryLock() {
    if (flag_ != nullptr) *flag_ = false;
  }

  explicit operator bool() const { return flag_ != nullptr; }

 private:
  std::atomic<bool>* flag_;
};

}  // namespace fw
