#pragma once

#include "ir/program.h"
#include "schedule/verdict.h"
#include "tiling/target.h"

namespace fw {

// Inlines and merges loops, the largest estimated saving first, until nothing more pays.
Program fuse(Program program, const Targets& targets);

// Two loops that share a buffer, by their places in the program, and why they are not one.
struct RefusedPair {
  int first;
  int second;
  Refusal refusal;
};
std::vector<RefusedPair> explain_refusals(Program fused, const Targets& targets);

}  // namespace fw
