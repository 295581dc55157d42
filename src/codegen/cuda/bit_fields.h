#pragma once

#include <optional>

#include "codegen/body.h"

namespace fw {

// An integer that is some bits of a loaded vector, as a quantised weight is.
struct BitField {
  ValueId load;
  int first;  // It counts from the lowest bit of the vector.
  int width;
  bool is_signed;
  int addend = 0;
};

// Traces one element of `value` back through shifts, masks and choices by position.
std::optional<BitField> bit_field_of(const Loop& loop, const Point& point, ValueId value,
                                     int element);

}  // namespace fw
