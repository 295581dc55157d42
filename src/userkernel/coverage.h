#pragma once

#include "userkernel/accesses.h"

namespace fw::triton {

// A store, with its index counted from the start of the buffer that its argument is a view of.
struct PlacedStore {
  const Access* access;
  Expr index;
};

// Tells whether it is proved that the stores together write each of the elements [0, numel) once.
bool write_each_element_once(const std::vector<PlacedStore>& stores, Expr numel,
                             Assumptions& assumptions);

}  // namespace fw::triton
