#pragma once

#include "ir/program.h"

namespace fw {

// A loop cut loose from its program, so that equal layers of a model share one kernel. Its buffers
// and symbols are its parameters, numbered from 0.
struct Kernel {
  std::string name;
  std::vector<Buffer> buffers;
  int symbols = 0;
  Loop loop;
  // The last symbol is the extent of the first axis, and one variant should serve many values.
  bool has_any_length = false;

  [[nodiscard]] bool writes(BufferId id) const;
  // How many elements of the buffer may be touched.
  [[nodiscard]] Expr reach(BufferId id) const { return buffers[id].layout.sizes[0]; }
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

// The same work by a kernel that knows neither the length of its first axis nor where in their
// buffers its accesses start, so that the tensors of a list share it. Nothing if it must know.
std::optional<Invocation> for_any_length(const Invocation& exact);

// A name for the work of these nodes, which starts with "fw_".
std::string kernel_name(const Program& program, std::span<const Node> nodes);

}  // namespace fw
