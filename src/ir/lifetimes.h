#pragma once

#include "ir/program.h"

namespace fw {

// Buffers that share memory form one storage: the versions of a buffer, its views, its parts, and
// what reuses it. A storage goes by the id of its first buffer.
class Storages {
 public:
  explicit Storages(const Program& program);

  [[nodiscard]] BufferId of(BufferId id) const { return roots_[id]; }
  // Lists the storages that a node uses, each once.
  [[nodiscard]] std::vector<BufferId> of(std::vector<BufferId> reads,
                                         const std::vector<BufferId>& writes) const;
  // Counts bytes at the traced sizes. An input that the caller keeps counts as 0.
  [[nodiscard]] int64_t bytes(BufferId id) const { return bytes_[roots_[id]]; }
  [[nodiscard]] bool is_input(BufferId id) const { return is_input_[roots_[id]]; }
  [[nodiscard]] bool escapes(BufferId id) const { return escapes_[roots_[id]]; }

 private:
  std::vector<BufferId> roots_;
  std::vector<int64_t> bytes_;
  std::vector<bool> is_input_;
  std::vector<bool> escapes_;
};

// The positions of the first and the last node during which a storage is live.
struct Lifetime {
  int first = kNone;
  int last = kNone;
};

struct MemoryPlan {
  Storages storages;
  std::vector<Lifetime> lifetimes;  // Indexed by storage.
  std::vector<int64_t> bytes;       // The memory in use during each node.

  [[nodiscard]] int64_t peak() const;
};
// Computes liveness. All members of a pack count as running at the same time.
MemoryPlan plan_memory(const Program& program);

// Lists for each node the buffers that die with it. Inputs are among them, outputs are not.
std::vector<std::vector<BufferId>> last_uses(const Program& program);

}  // namespace fw
