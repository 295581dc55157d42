#pragma once

#include "ir/program.h"

namespace fw {

// Buffers that share memory form one storage: the versions of a buffer, its views, its parts, and
// what reuses it. A storage goes by the id of its first buffer.
class Storages {
 public:
  explicit Storages(const Program& program);

  [[nodiscard]] BufferId of(BufferId id) const { return roots_[id]; }
  // Those that a node uses, each once.
  [[nodiscard]] std::vector<BufferId> of(std::vector<BufferId> reads,
                                         const std::vector<BufferId>& writes) const;
  // At the traced sizes. It is 0 for an input that the caller keeps.
  [[nodiscard]] int64_t bytes(BufferId id) const { return bytes_[roots_[id]]; }
  [[nodiscard]] bool is_input(BufferId id) const { return is_input_[roots_[id]]; }
  [[nodiscard]] bool escapes(BufferId id) const { return escapes_[roots_[id]]; }

 private:
  std::vector<BufferId> roots_;
  std::vector<int64_t> bytes_;
  std::vector<bool> is_input_;
  std::vector<bool> escapes_;
};

// The places of the first and the last node during which a storage exists.
struct Lifetime {
  int first = kNone;
  int last = kNone;
};

struct MemoryPlan {
  Storages storages;
  std::vector<Lifetime> lifetimes;  // By storage.
  std::vector<int64_t> bytes;       // In use during each node.

  [[nodiscard]] int64_t peak() const;
};
// The members of a pack all begin with its first and end with its last.
MemoryPlan plan_memory(const Program& program);

// For each node, the buffers that nothing needs after it. Inputs are among them, outputs are not.
std::vector<std::vector<BufferId>> last_uses(const Program& program);

}  // namespace fw
