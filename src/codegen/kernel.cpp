#include "codegen/kernel.h"

#include <cctype>

#include "ir/printer.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

constexpr int kOperatorsInName = 4;

// "aten._softmax.default" gives "softmax". Only letters and digits survive: this becomes code.
std::string short_name(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  op = op.substr(0, op.find('.'));
  for (const std::string_view noise : {"_", "native_", "fused_", "foreach_"}) {
    if (op.starts_with(noise)) op.remove_prefix(noise.size());
  }
  op = op.substr(0, op.find("_legit"));
  std::string name;
  for (const char letter : op) {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
      name += letter;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

std::string kernel_name(const Program& program, const Node& node) {
  std::vector<std::string> names;
  for (const int origin : node.origins) push_unique(names, short_name(program.origins[origin].op));
  // Compound operators have the longer names, and say most about the kernel.
  const auto weight = [](const std::string& name) {
    return name == "to_copy" || name == "clone" ? 0 : name.size();
  };
  while (count(names) > kOperatorsInName) names.erase(std::ranges::min_element(names, {}, weight));
  return names.empty() ? "fw_loop" : cat("fw_", join(names, "_"));
}

template <class Item>
int place_of(std::vector<Item>& items, const Item& item) {
  push_unique(items, item);
  return static_cast<int>(std::ranges::find(items, item) - items.begin());
}

}  // namespace

bool Kernel::writes(BufferId id) const { return contains(loop.buffers_of(OpKind::Store), id); }

std::string Kernel::structure() const {
  std::string text = to_text(loop);
  std::vector<Expr> used;
  collect_symbols(loop, used);
  for (const Expr symbol : used) text += cat(symbol->range.low, ":", symbol->range.high, " ");
  for (const Buffer& buffer : buffers) {
    text += cat(buffer.device, " ", buffer.reuses, " ", join(buffer.layout.sizes, ","), "\n");
  }
  return text;
}

Invocation extract_kernel(const Program& program, const Node& node) {
  Invocation call;
  const Loop& loop = *node.loop();
  const Replace renumber = [&](Expr variable) -> std::optional<Expr> {
    if (!variable.is(Expr::Kind::Symbol)) return std::nullopt;
    return Expr::symbol(place_of(call.symbols, variable), variable->range, variable->hint);
  };
  Loop own = rewritten(loop, [&](ValueId, Op& op) {
    if (!op.is_access()) return std::nullopt;
    const bool by_value = program.buffers[op.buffer].device != loop.device;
    op.buffer = place_of(call.buffers, {op.buffer, by_value ? op.index : 0});
    if (by_value) op.index = 0;
    return std::nullopt;
  });
  call.kernel.loop = with_sizes(own, renumber);
  for (const auto& [id, offset] : call.buffers) {
    const Buffer& buffer = program.buffers[id];
    const auto reused = std::ranges::find(call.buffers, std::pair(buffer.reuses, Expr(0)));
    call.kernel.buffers.push_back(
        {.dtype = buffer.dtype,
         .device = buffer.device,
         // All that a kernel needs of a layout is how far it reaches.
         .layout = Layout::contiguous({substitute(buffer.layout.reach(), renumber)}),
         .reuses = reused == call.buffers.end() ? kNone
                                                : static_cast<int>(reused - call.buffers.begin())});
  }
  call.kernel.name = kernel_name(program, node);
  call.kernel.symbols = count(call.symbols);
  return call;
}

}  // namespace fw
