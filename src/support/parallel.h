#pragma once

#include <functional>

namespace fw {

// Runs job(0) .. job(jobs - 1) on up to `max_threads` threads, the caller's among them. If jobs
// throw, the exception of the lowest-numbered one is rethrown after all have ended.
void run_in_parallel(int jobs, int max_threads, const std::function<void(int)>& job);

}  // namespace fw
