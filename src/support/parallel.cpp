#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <future>
#include <thread>
#include <vector>

#include "support/cancellation.h"

namespace fw {

void run_in_parallel(int jobs, int max_threads, const std::function<void(int)>& job) {
  std::vector<std::exception_ptr> failures(jobs);
  std::atomic<int> next = 0;
  const auto work = [&, cancellation = Cancellation::current()] {
    Cancellation::current() = cancellation;
    for (int i = next++; i < jobs; i = next++) {
      try {
        Cancellation::poll();
        job(i);
      } catch (...) {
        failures[i] = std::current_exception();
        next = jobs;
      }
    }
  };
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  std::vector<std::future<void>> helpers;  // Their destructors wait, whatever is thrown.
  for (int i = 1; i < std::min({jobs, max_threads, cores}); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (const auto& helper : helpers) {
    while (helper.wait_for(Cancellation::kInterval) != std::future_status::ready)
      Cancellation::poll();
  }
  Cancellation::poll();
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fw
