#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <string>

namespace fw {

// While it lives, the host can stop long work on this thread and on the threads that help it.
class Cancellation {
 public:
  // `check` throws if the work is to stop. Only this thread calls it, a few times a second.
  explicit Cancellation(std::function<void()> check);
  Cancellation(const Cancellation&) = delete;
  Cancellation& operator=(const Cancellation&) = delete;
  ~Cancellation();

  // Gives this thread's innermost Cancellation, or null.
  static Cancellation*& current();
  // Throws what `check` has thrown. It is cheap enough for any loop of the compiler.
  static void poll();

  static constexpr std::chrono::milliseconds kInterval{50};

 private:
  std::function<void()> check_;
  Cancellation* outer_;
  const void* owner_;
  std::chrono::steady_clock::time_point next_check_ = {};
  std::exception_ptr reason_;
  std::atomic<bool> is_stopped_ = false;
};

// These hold what the compiler is busy with, for a progress display. Any thread may call them.
void set_activity(std::string words);
std::string activity();

}  // namespace fw
