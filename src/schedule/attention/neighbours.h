// How tile programs meet the loops around them.

#pragma once

#include <vector>

#include "ir/program.h"
#include "tiling/target.h"

namespace fw {

// Has products read their operands from before they were copied, repeated or widened, and gives
// aligned copies to those that a GPU cannot fetch in vectors.
Program choose_operands(Program program, const Targets& targets);

// Computes masks and biases where they are used, and takes in the pointwise loops that follow.
Program fuse_into_tile_programs(Program program, const Targets& targets);

// Estimates a tile program as it will be with aligned operands. It gives infinity if none covers
// it.
double time_of_tile_program(const Loop& loop, const std::vector<Buffer>& buffers,
                            const Targets& targets);

std::vector<BufferId> multiplied_buffers(const Loop& loop);
bool is_copy(const Loop& loop);

// Gives a node for `loop` that stands for both of the others.
Node joined(Loop loop, const Node& first, const Node& second);

// Puts loops in the place of each tile program. The last of them is the program itself.
void expand_tile_programs(Program& program,
                          const std::function<std::vector<Loop>(const Loop&)>& expand);

}  // namespace fw
