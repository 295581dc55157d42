#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace fw {

// Who writes and reads each buffer of a program, by position.
struct BufferUses {
  explicit BufferUses(const Program& program);

  std::vector<int> writers;
  std::vector<std::vector<int>> readers;
  std::vector<bool> is_pinned;  // It must be in memory, whoever reads it.
  std::vector<int> epochs;      // For each node, this counts the mutating calls before it.
};

// Scores, all that is computed from them element by element, and the sums in which that ends.
struct ScoreWeb {
  // A matmul or a reduction, and the nodes that do its work from the operands of the scores.
  struct Consumer {
    int position;
    std::vector<Node> nodes;  // The first is a tile program.
  };

  std::vector<int> members;  // These nodes write the scores and what follows them.
  std::vector<Consumer> consumers;
};

// Finds the web around a batched matmul, or around a tile program that only stores its tiles. It
// adds buffers for partial sums, of which a device needs `enough_items` to be busy.
std::optional<ScoreWeb> find_score_web(Program& program, const BufferUses& uses, int seed,
                                       int64_t enough_items);

}  // namespace fw
