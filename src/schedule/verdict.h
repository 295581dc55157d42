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
    Slower,
  };

  Reason reason;
  BufferId culprit = kNone;
  double loss_ns = 0;  // For Slower.
};

// A short stable name, and a sentence.
std::string_view name_of(Refusal::Reason reason);
std::string describe(const Refusal& refusal);

}  // namespace fw
