#pragma once

#include <array>

#include "support/hash.h"
#include "symbolic/expr.h"

namespace fw {

// Recent results of one pure function of expressions. Proofs ask the same questions many times, and
// expressions are never freed, so their addresses serve as keys. Each thread needs its own.
template <class Result>
class Memo {
 public:
  template <class Compute>
  Result get(Expr a, Expr b, Compute compute) {
    Slot& slot = slots_[mix(a->hash, b->hash) % kSlots];
    if (slot.a == a.operator->() && slot.b == b.operator->()) return slot.result;
    const Result result = compute();
    slot = {a.operator->(), b.operator->(), result};
    return result;
  }

 private:
  static constexpr size_t kSlots = 512;
  struct Slot {
    const ExprNode* a = nullptr;
    const ExprNode* b = nullptr;
    Result result{};
  };
  std::array<Slot, kSlots> slots_;
};

}  // namespace fw
