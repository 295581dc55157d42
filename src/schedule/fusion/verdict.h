#pragma once

#include <string>

#include "ir/op.h"

namespace fw {

// Why two loops stay apart.
struct Refusal {
  enum class Reason : uint8_t {
    Cycle,
    Devices,
    Mutation,
    Ordered,
    InPlace,
    Shapes,
    IndexMismatch,
    NoTiling,
    TooLarge,
    Registers,
    Memory,
    Overlap,
    Disabled,
    Slower,
    NotUnderstood,
    Coverage,
    NotPointwise,
    SumOrder,
    NotBuilt,
  };

  Reason reason;
  BufferId culprit = kNone;
  double loss = 0;  // For Slower in nanoseconds, and for Memory in bytes.
};

// These give a short stable name, and a sentence.
std::string_view name_of(Refusal::Reason reason);
std::string describe(const Refusal& refusal);

}  // namespace fw
