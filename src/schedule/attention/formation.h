// Finds attention that is written out, and gradients of biases, and turns them into tile programs.

#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// If `generates` is set, it takes the place of the estimates. What wrote scores is left as dead
// code.
Program form_tile_programs(Program program, const Targets& targets, std::optional<bool> generates);

// What that pass would do to a program.
struct FormedScores {
  std::vector<bool> is_unstored;  // By buffer.
  std::vector<bool>
      is_operand;  // The tile programs would multiply this buffer, or else a copy of it.
};
FormedScores find_formed_scores(Program program, const Targets& targets,
                                std::optional<bool> generates);

}  // namespace fw
