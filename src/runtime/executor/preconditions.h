#pragma once

#include <vector>

#include "runtime/host.h"
#include "support/error.h"

namespace fw {

// What tracing took for granted about a graph's inputs, and no guard of Dynamo's checks.
struct Preconditions {
  struct Tensor {
    int place;  // Its index among the inputs.
    bool is_native;
    bool is_static;   // It is a module's parameter or buffer.
    bool is_mutated;  // It must then share no element with another input.
    // This is set if the graph addresses the tensor's storage by absolute position.
    std::optional<int64_t> storage_offset = {};
  };

  std::vector<Tensor> tensors;

  [[nodiscard]] bool can_fail() const;
};

// The inputs break a precondition. Nothing has run, so the caller can take another way.
class UnsuitableInputs : public Error {
 public:
  using Error::Error;
};

void check_preconditions(const Preconditions& preconditions, std::span<const Ref> inputs,
                         Host& host);

}  // namespace fw
