#pragma once

#include "userkernel/facts.h"
#include "userkernel/user_kernel.h"

namespace fw::triton {

// One operation that may touch the tensor whose index among the call's arguments is `place`.
struct Access {
  enum class Kind : uint8_t { Read, Write, Atomic };

  Kind kind = Kind::Read;
  int place = 0;
  // It counts elements from the tensor's first. If it is not known, any may be touched.
  std::optional<Expr> index;
  Condition mask;  // It includes the conditions of the enclosing loops and branches.
  // Indexed by axis. It is 1 for the loops and the dimensions that the operation lacks.
  std::vector<Expr> extents;

  const Operation* op = nullptr;
  const Block* block = nullptr;
  std::vector<const Operation*> loops = {};  // The enclosing loops, outermost first.
  bool is_in_helper = false;

  [[nodiscard]] bool is_through_descriptor() const { return op->operand_types[0].is_descriptor(); }
  // Tells whether code of ours can take its place.
  [[nodiscard]] bool is_replaceable() const;
  // Gives the type of what it loads or stores.
  [[nodiscard]] const Type& type() const;
};

struct Analysis {
  std::vector<Access> accesses;  // They are in the order of the text.
  std::vector<Expr> grid;
  bool has_matmuls = false;  // It has a tt.dot, whose loads Triton pipelines.
  bool has_ordered_sums = false;
};

// Tells whether it is a reduction or scan whose bits depend on which thread holds which element.
bool is_ordered_sum(const Operation& op);

// The result points into `module`. Throws NotUnderstood.
Analysis analyse(const Module& module, const KernelConfig& config,
                 const std::vector<Argument>& arguments, Assumptions& assumptions);

// These print Python, with axes named pid0, loop0 and lane0, which is a tile's last dimension.
std::string describe(Expr e);
std::string describe(const Condition& condition);

}  // namespace fw::triton
