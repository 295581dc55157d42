#pragma once

#include "ir/kernel.h"

namespace fw {

// Maps a kernel's launches to specialisation keys. A key says which pointers are aligned and, for
// each symbol, its magnitude and what it is divisible by. That is enough for the planner to use
// wide accesses and registers, and the plan depends on the key alone.
class Specializer {
 public:
  explicit Specializer(Kernel kernel);

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }
  // If `pointers` is empty, all buffers are taken to be aligned.
  void append_key(std::span<void* const> pointers, std::span<const int64_t> symbols,
                  std::vector<int64_t>& key) const;
  // These make a general key: the first blanks what may vary in it, and the second makes it cover
  // `key` as well. The spans may go on past this kernel's key.
  void forget_magnitudes(std::span<int64_t> key) const;
  void widen(std::span<int64_t> general, std::span<const int64_t> key) const;

  // Makes a universal key of `exact`: it assumes nothing of the symbols that vary, and of pointers
  // either that all are aligned or nothing.
  [[nodiscard]] std::vector<int64_t> universal(std::span<const int64_t> exact,
                                               const std::vector<bool>& varies,
                                               bool is_aligned) const;
  [[nodiscard]] bool is_aligned(std::span<const int64_t> key) const;

  struct Special {
    Kernel kernel;
    std::vector<int64_t> symbol_units;  // It takes each symbol divided by this.
  };
  // Without `narrows_sizes`, only the alignment of pointers is taken from the key.
  [[nodiscard]] Special specialize(std::span<const int64_t> key, bool narrows_sizes) const;

 private:
  Kernel kernel_;
  std::vector<bool> decides_alignment_;  // Indexed by symbol.
  std::vector<BufferId> widely_accessed_;
};

}  // namespace fw
