// Runs a CUDA launch on the CPU, one cluster at a time and a fiber for each thread.
//
// A fiber runs until it has to wait, and launches alternate between rising and falling order of
// blocks and threads, so a missing barrier or a race between blocks gives wrong values. A block
// runs until it waits for its cluster, so the blocks can share the variables that they declare.

#undef _FORTIFY_SOURCE  // It rejects a longjmp to another stack.

#include <setjmp.h>  // NOLINT(modernize-deprecated-headers): for _setjmp.
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr int kLargestCluster = 16;
constexpr long kMostTileBytes = 227 << 10;
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kGranule = 16;
constexpr int kPoison = 0xff;

// A cp.async copy. It lands as late as it may, so a missing wait gives wrong values.
struct Copy {
  void* to;
  const void* from;
  size_t bytes;  // The rest of the granule becomes zero.
  int group;
};

struct Fiber {
  jmp_buf resume;
  std::unique_ptr<std::array<char, kStackBytes>> stack;
  bool is_done = true;
  std::vector<Copy> copies;
  int groups = 0;
};

struct Meeting {
  int arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Meeting turn;
  Meeting meeting;
  std::array<std::array<unsigned, kWarp>, 2> words;  // Two alternate, so one meeting is enough.
};

struct Block {
  unsigned index = 0;
  int staying = 0;  // Counts the threads that have not left the block.
  Meeting barrier;
  std::array<Warp, kMostThreads / kWarp> warps;
  std::vector<char> tiles;
};

struct Launch {
  void (*thread)(void**) = nullptr;
  void** parameters = nullptr;
  int threads = 0;
  char* const* bounds = nullptr;
  int ranges = 0;
  bool is_falling = false;
  std::vector<Block> cluster;
  int rank = 0;
  int current = 0;
  bool has_progressed = false;
  const char* fault = nullptr;
  Meeting exchange;
  std::array<std::vector<char>, 2> messages;
};

Launch launch;
std::array<std::array<Fiber, kMostThreads>, kLargestCluster> fibers;
jmp_buf scheduler;

Block& block() { return launch.cluster[launch.rank]; }
Fiber& fiber() { return fibers[launch.rank][launch.current]; }
long in_order(long step, long steps) { return launch.is_falling ? steps - 1 - step : step; }

// swapcontext makes a system call each time; these do not.
void yield() {
  if (_setjmp(fiber().resume) == 0) _longjmp(scheduler, 1);
}

void fiber_main() {
  while (true) {
    launch.thread(launch.parameters);
    fiber().is_done = true;
    launch.has_progressed = true;
    yield();
  }
}

void resume() {
  if (_setjmp(scheduler) != 0) return;
  if (fiber().stack) _longjmp(fiber().resume, 1);
  fiber().stack = std::make_unique_for_overwrite<std::array<char, kStackBytes>>();
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fiber().stack->data(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
}

void arrive(Meeting& meeting, int members) {
  launch.has_progressed = true;
  if (++meeting.arrived == members) meeting = {0, meeting.round + 1};
}

void meet(Meeting& meeting, int members) {
  const unsigned round = meeting.round;
  arrive(meeting, members);
  while (meeting.round == round) yield();
  launch.has_progressed = true;
}

struct Stint {
  bool has_progressed = false;
  bool is_waiting = false;
};

// Runs the current block until its threads are done or can only wait.
Stint run_block() {
  Stint stint;
  do {
    stint.is_waiting = launch.has_progressed = false;
    for (int i = 0; i < launch.threads && launch.fault == nullptr; ++i) {
      launch.current = static_cast<int>(in_order(i, launch.threads));
      if (!fiber().is_done) resume();
      stint.is_waiting |= !fiber().is_done;
    }
    stint.has_progressed |= launch.has_progressed;
  } while (stint.is_waiting && launch.has_progressed);
  return stint;
}

void run_cluster(long first_block) {
  const long size = std::ssize(launch.cluster);
  for (launch.rank = 0; launch.rank < size; ++launch.rank) {
    block().index = first_block + launch.rank;
    block().staying = launch.threads;
    std::ranges::fill(block().tiles, static_cast<char>(kPoison));
    for (launch.current = 0; launch.current < launch.threads; ++launch.current) {
      fiber().is_done = false;
      fiber().copies.clear();
    }
  }
  for (Stint all{true, true}; all.is_waiting && launch.fault == nullptr;) {
    if (!all.has_progressed)
      launch.fault = "some threads wait at a barrier or a shuffle that others never reach";
    all = {};
    for (long i = 0; i < size; ++i) {
      launch.rank = static_cast<int>(in_order(i, size));
      const Stint stint = run_block();
      all = {all.has_progressed || stint.has_progressed, all.is_waiting || stint.is_waiting};
    }
  }
}

}  // namespace

extern "C" {

void hosted_forget_matrix_work();

const char* hosted_launch(void (*thread)(void**), void** parameters, long blocks, int threads,
                          int cluster, long dynamic_shared_bytes, char* const* bounds, int ranges) {
  if (threads % kWarp != 0 || threads > kMostThreads) return "the block size is not valid";
  if (cluster > kLargestCluster || blocks % cluster != 0) return "the cluster size is not valid";
  if (dynamic_shared_bytes > kMostTileBytes) return "the tiles do not fit";
  const bool is_falling = !launch.is_falling;
  launch = {};
  launch.thread = thread;
  launch.parameters = parameters;
  launch.threads = threads;
  launch.bounds = bounds;
  launch.ranges = ranges;
  launch.is_falling = is_falling;
  launch.cluster.resize(cluster);
  for (Block& member : launch.cluster) member.tiles.resize(dynamic_shared_bytes);
  for (long i = 0; i < blocks / cluster && launch.fault == nullptr; ++i)
    run_cluster(in_order(i, blocks / cluster) * cluster);
  for (int rank = 0; rank < cluster && launch.fault != nullptr; ++rank) {
    for (Fiber& stopped : fibers[rank]) stopped.stack.reset();
  }
  if (launch.fault != nullptr) hosted_forget_matrix_work();
  return launch.fault;
}

unsigned hosted_thread_index() { return launch.current; }
unsigned hosted_block_index() { return block().index; }
void hosted_barrier() { meet(block().barrier, block().staying); }

void hosted_join_turn(unsigned warp, bool waits) {
  (waits ? meet : arrive)(block().warps[warp].turn, 2 * kWarp);
}

void hosted_leave_block() {
  Meeting& barrier = block().barrier;
  if (--block().staying == barrier.arrived) barrier = {0, barrier.round + 1};
}

const unsigned* hosted_exchange(unsigned word) {
  Warp& warp = block().warps[launch.current / kWarp];
  auto& words = warp.words[warp.meeting.round % 2];
  words[launch.current % kWarp] = word;
  meet(warp.meeting, kWarp);
  return words.data();
}

const void* hosted_exchange_in_cluster(const void* message, unsigned long size) {
  std::vector<char>& messages = launch.messages[launch.exchange.round % 2];
  messages.resize(launch.cluster.size() * size);
  if (launch.current == 0) std::memcpy(&messages[launch.rank * size], message, size);
  meet(launch.exchange, static_cast<int>(launch.cluster.size()) * block().staying);
  return messages.data();
}

void hosted_note_progress() { launch.has_progressed = true; }
void hosted_yield() { yield(); }

void hosted_fail(const char* message) {
  launch.fault = message;
  yield();
}

void hosted_check_access(const void* address, unsigned long size, unsigned long alignment) {
  const auto* start = static_cast<const char*>(address);
  if (reinterpret_cast<uintptr_t>(start) % alignment != 0) hosted_fail("misaligned access");
  const std::vector<char>& tiles = block().tiles;
  if (start >= tiles.data() && start + size <= tiles.data() + tiles.size()) return;
  for (long range = 0; range < launch.ranges; ++range) {
    if (start >= launch.bounds[2 * range] && start + size <= launch.bounds[2 * range + 1]) return;
  }
  hosted_fail("access outside every buffer");
}

char* hosted_dynamic_shared_memory() { return block().tiles.data(); }

void hosted_cp_async(void* to, const void* from, unsigned bytes) {
  hosted_check_access(to, kGranule, kGranule);
  hosted_check_access(from, bytes, kGranule);
  std::memset(to, kPoison, kGranule);
  fiber().copies.push_back({to, from, bytes, fiber().groups});
}

void hosted_cp_async_commit() { ++fiber().groups; }

void hosted_cp_async_wait(int pending) {
  std::erase_if(fiber().copies, [&](const Copy& copy) {
    if (copy.group >= fiber().groups - pending) return false;
    std::memset(copy.to, 0, kGranule);
    std::memcpy(copy.to, copy.from, copy.bytes);
    return true;
  });
}
}
