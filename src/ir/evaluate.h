#pragma once

#include <span>

#include "ir/op.h"

// The reference meaning of each op, on scalars.
namespace fw {

// Evaluates Cast or any later kind. `operand_type` is the type of the first operand.
Scalar evaluate(OpKind kind, DType operand_type, DType result_type,
                const std::array<Scalar, 3>& operands);

// Takes one step of a Sum, Prod, Max, Min, LogAddExp or Assign.
Scalar combine_pair(Combine combine, DType type, Scalar total, Scalar next);

// Evaluates a whole reduction. Floats are summed in double. ArgMax and ArgMin use `positions`.
Scalar combine_all(Combine combine, DType type, std::span<const Scalar> values,
                   std::span<const Scalar> positions);

// Runs Philox 4x32-10 keyed by `seed`. One block yields eight 16-bit or four 24-bit elements.
int64_t random_bits(int64_t seed, int64_t element, int bits);

}  // namespace fw
