#pragma once

#include "ir/program.h"
#include "tiling/plan.h"

namespace fw {

// A loop cut loose from its program, so that equal layers of a model share one kernel. Its buffers
// and symbols are its parameters, numbered from 0.
struct Kernel {
  std::string name;
  std::vector<Buffer> buffers;
  int symbols = 0;
  Loop loop;

  [[nodiscard]] bool writes(BufferId id) const;
  // A CPU scalar beside GPU tensors is passed by value.
  [[nodiscard]] bool is_by_value(BufferId id) const { return buffers[id].device != loop.device; }
  // Equal for kernels that differ only in name.
  [[nodiscard]] std::string structure() const;
};

// A kernel, and what one node of a program passes to it.
struct Invocation {
  Kernel kernel;
  std::vector<std::pair<BufferId, Expr>> buffers;  // With an offset in elements.
  std::vector<Expr> symbols;
};
Invocation extract_kernel(const Program& program, const Node& node);

struct Launch {
  std::string entry;
  Expr blocks;  // On a CPU: work items.
  int threads = 1;
};

// An entry takes the buffers, the workspace and the symbols, in that order.
struct Generated {
  std::string text;      // The kernel's own code.
  std::string prologue;  // What goes before the preludes.
  std::vector<Launch> launches;
  Expr workspace_bytes;
};

}  // namespace fw
