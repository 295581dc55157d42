#pragma once

#include "ir/program.h"

namespace fw {

// A loop detached from its program, so that equal layers of a model share one kernel. Its buffers
// and symbols are its parameters, numbered from 0.
struct Kernel {
  std::string name;
  std::vector<Buffer> buffers;
  int symbols = 0;
  Loop loop;
  // The last symbol is the extent of the first axis, and one variant should serve many values.
  bool has_any_length = false;
  // A short kernel lets the launch after it start early, and wait on the GPU.
  bool starts_next = false;
  // No launch that may still run when this one starts writes these buffers.
  std::vector<BufferId> settled = {};

  [[nodiscard]] bool writes(BufferId id) const;
  // Counts the elements of the buffer that may be touched.
  [[nodiscard]] Expr reach(BufferId id) const { return buffers[id].layout.sizes[0]; }
  // A CPU scalar beside GPU tensors is passed by value.
  [[nodiscard]] bool is_by_value(BufferId id) const { return buffers[id].device != loop.device; }
  // Gives a text that is equal for kernels that differ only in name.
  [[nodiscard]] std::string structure() const;
};

// A kernel, and what one node of a program passes to it.
struct Invocation {
  Kernel kernel;
  std::vector<std::pair<BufferId, Expr>> buffers;  // Each has an offset in elements.
  std::vector<Expr> symbols;
};
Invocation extract_kernel(const Program& program, const Node& node);
// Tells the kernel of the node at `position` how it may overlap its neighbours.
void chain_kernel(Invocation& call, const Program& program, int position);

// Generalises a kernel over the length of its first axis and over where its accesses start, so that
// the tensors of a list share it. Gives nothing if the kernel depends on those.
std::optional<Invocation> for_any_length(const Invocation& exact);

// Names the kernel for these nodes. The name starts with "fw_".
std::string kernel_name(const Program& program, std::span<const Node> nodes);

}  // namespace fw
