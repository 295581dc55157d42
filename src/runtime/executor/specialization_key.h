#pragma once

#include "ir/kernel.h"

namespace fw {

// Sorts the launches of a kernel into kinds: which pointers are aligned and, for each symbol, its
// magnitude and what it is divisible by. Within a kind the planner knows enough to use wide
// accesses and registers, and the plan depends on the kind alone.
class Specializer {
 public:
  explicit Specializer(Kernel kernel);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  // With no pointers, they are all taken to be aligned.
  void append_kind(std::span<void* const> pointers, std::span<const int64_t> symbols,
                   std::vector<int64_t>& key) const;
  // These make a general kind: the first blanks what may vary in it, and the second makes it
  // cover `kind` as well. The spans may go on past the kind's end.
  void forget_magnitudes(std::span<int64_t> kind) const;
  void widen(std::span<int64_t> general, std::span<const int64_t> kind) const;

  struct Special {
    Kernel kernel;
    std::vector<int64_t> symbol_units;  // It takes each symbol divided by this.
  };
  // Without `narrows_sizes`, only the alignment of pointers is taken from the key.
  [[nodiscard]] Special specialize(std::span<const int64_t> kind, bool narrows_sizes) const;

 private:
  Kernel kernel_;
  std::vector<bool> decides_alignment_;  // By symbol.
  std::vector<BufferId> widely_accessed_;
};

}  // namespace fw
