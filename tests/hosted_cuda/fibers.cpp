// Runs a CUDA launch on the CPU, one block at a time and a fiber for each thread.
//
// A fiber runs until it has to wait, and launches alternate between rising and falling order of
// blocks and threads, so a missing barrier or a race between blocks gives wrong values.

#undef _FORTIFY_SOURCE  // It rejects a longjmp to another stack.

#include <setjmp.h>  // NOLINT(modernize-deprecated-headers): for _setjmp.
#include <ucontext.h>

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

struct Fiber {
  jmp_buf resume;
  std::unique_ptr<std::array<char, kStackBytes>> stack;
  bool is_done = true;
};

struct Meeting {
  int arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Meeting meeting;
  std::array<std::array<unsigned, kWarp>, 2> words;  // Alternating, so one meeting is enough.
};

struct Launch {
  void (*thread)(void**) = nullptr;
  void** parameters = nullptr;
  int threads = 0;
  int staying = 0;  // Those of the block that have not left it.
  char* const* bounds = nullptr;
  int ranges = 0;
  unsigned block = 0;
  int current = 0;
  bool is_falling = false;
  bool has_progressed = false;
  const char* fault = nullptr;
  Meeting barrier;
  std::array<Warp, kMostThreads / kWarp> warps;
};

Launch launch;
std::array<Fiber, kMostThreads> fibers;
jmp_buf scheduler;

// swapcontext makes a system call each time; these do not.
void yield() {
  if (_setjmp(fibers[launch.current].resume) == 0) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) {
    launch.thread(launch.parameters);
    fibers[launch.current].is_done = true;
    launch.has_progressed = true;
    yield();
  }
}

void resume(int thread) {
  launch.current = thread;
  if (_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[thread];
  if (fiber.stack) _longjmp(fiber.resume, 1);
  fiber.stack = std::make_unique_for_overwrite<std::array<char, kStackBytes>>();
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fiber.stack->data(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

void meet(Meeting& meeting, int members) {
  const unsigned round = meeting.round;
  launch.has_progressed = true;
  if (++meeting.arrived == members) meeting = {0, round + 1};
  while (meeting.round == round) yield();
}

void run_block() {
  launch.staying = launch.threads;
  for (int thread = 0; thread < launch.threads; ++thread) fibers[thread].is_done = false;
  for (bool is_running = true; is_running && launch.fault == nullptr;) {
    is_running = launch.has_progressed = false;
    for (int i = 0; i < launch.threads && launch.fault == nullptr; ++i) {
      const int thread = launch.is_falling ? launch.threads - 1 - i : i;
      if (!fibers[thread].is_done) resume(thread);
      is_running |= !fibers[thread].is_done;
    }
    if (is_running && !launch.has_progressed && launch.fault == nullptr) {
      launch.fault = "some threads wait at a barrier or a shuffle that others never reach";
    }
  }
}

}  // namespace

extern "C" {

const char* hosted_launch(void (*thread)(void**), void** parameters, long blocks, int threads,
                          char* const* bounds, int ranges) {
  if (threads % kWarp != 0 || threads > kMostThreads) return "the block size is not valid";
  const bool is_falling = !launch.is_falling;
  launch = {};
  launch.thread = thread;
  launch.parameters = parameters;
  launch.threads = threads;
  launch.bounds = bounds;
  launch.ranges = ranges;
  launch.is_falling = is_falling;
  for (long i = 0; i < blocks && launch.fault == nullptr; ++i) {
    launch.block = is_falling ? blocks - 1 - i : i;
    run_block();
  }
  for (Fiber& fiber : fibers) {
    if (launch.fault != nullptr) fiber.stack.reset();
  }
  return launch.fault;
}

unsigned hosted_thread_index() { return launch.current; }
unsigned hosted_block_index() { return launch.block; }
void hosted_barrier() { meet(launch.barrier, launch.staying); }

void hosted_leave_block() {
  if (--launch.staying == launch.barrier.arrived) launch.barrier = {0, launch.barrier.round + 1};
}

const unsigned* hosted_exchange(unsigned word) {
  Warp& warp = launch.warps[launch.current / kWarp];
  auto& words = warp.words[warp.meeting.round % 2];
  words[launch.current % kWarp] = word;
  meet(warp.meeting, kWarp);
  return words.data();
}

void hosted_fail(const char* message) {
  launch.fault = message;
  yield();
}

void hosted_check_access(const void* address, unsigned long size, unsigned long alignment) {
  const auto* start = static_cast<const char*>(address);
  if (reinterpret_cast<uintptr_t>(start) % alignment != 0) hosted_fail("misaligned access");
  for (long range = 0; range < launch.ranges; ++range) {
    if (start >= launch.bounds[2 * range] && start + size <= launch.bounds[2 * range + 1]) return;
  }
  hosted_fail("access outside every buffer");
}
}
