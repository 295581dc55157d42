#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <vector>

namespace fw {

void run_in_parallel(int jobs, int max_threads, const std::function<void(int)>& job) {
  std::vector<std::exception_ptr> failures(jobs);
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < jobs; i = next++) {
      try {
        job(i);
      } catch (...) {
        failures[i] = std::current_exception();
        next = jobs;
      }
    }
  };
  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  {
    std::vector<std::jthread> helpers;
    for (int i = 1; i < std::min({jobs, max_threads, cores}); ++i) helpers.emplace_back(work);
    work();
  }
  for (const auto& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace fw
