#pragma once

#include <atomic>

namespace fw {

// A lock that is never waited for. Waiting could deadlock with the host's own lock.
class Turn {
 public:
  explicit Turn(std::atomic<bool>& is_taken)
      : flag_(is_taken.exchange(true) ? nullptr : &is_taken) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    if (flag_ != nullptr) *flag_ = false;
  }

  explicit operator bool() const { return flag_ != nullptr; }

 private:
  std::atomic<bool>* flag_;
};

}  // namespace fw
