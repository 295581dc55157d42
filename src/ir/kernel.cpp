#include "ir/kernel.h"

#include <cctype>
#include <map>

#include "ir/printer.h"
#include "ir/rewrite.h"
#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

constexpr int kOperatorsInName = 4;
// A window is thin if its buffer has this many times its elements.
constexpr int64_t kThinness = 32;
// A pointer that moves by a multiple of this stays as aligned as any access needs.
constexpr int64_t kAlignmentBytes = 64;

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

template <class Item>
int index_in(std::vector<Item>& items, const Item& item) {
  push_unique(items, item);
  return static_cast<int>(std::ranges::find(items, item) - items.begin());
}

// Tells whether the index moves forward by a fixed step along each axis.
bool is_regular(const Op& op) {
  return op.mask == kNone && !op.in_bits && !op.index->has_indirect && !op.index->has_within &&
         std::ranges::all_of(axes_in(op.index->axes), [&](int axis) {
           const auto stride = stride_along(op.index, axis);
           return stride && is_nonnegative(*stride);
         });
}

// The part of a buffer that a loop touches, in elements.
struct Window {
  Expr start;
  Expr reach;  // It counts from `start`.
};

// Gives the window of the accesses to a buffer and to any that shares its memory, if that window is
// thin and one access is known to start first.
std::optional<Window> thin_window(const Program& program, const Loop& loop, BufferId id) {
  const Buffer& buffer = program.buffers[id];
  const std::vector<Expr> origin(loop.extents.size());
  std::vector<Expr> last_point = loop.extents;
  for (Expr& position : last_point) position = position - 1;
  std::optional<Expr> start;
  Expr end = 0;
  for (const Op& op : loop.ops) {
    if (!op.is_access()) continue;
    if (op.buffer != id && op.buffer != buffer.reuses && program.buffers[op.buffer].reuses != id)
      continue;
    if (!is_regular(op) || op.is_scatter() ||
        loop.points(op.index->axes)->hint > buffer.layout.numel()->hint / kThinness)
      return std::nullopt;
    const Expr first = substitute_axes(op.index, origin);
    if (!start || is_nonnegative(*start - first)) start = first;
    if (!is_nonnegative(first - *start)) return std::nullopt;
    end = max(end, substitute_axes(op.index, last_point) + 1);
  }
  if (!start) return std::nullopt;
  // The alignment of a symbolic start is seen at launch.
  const Expr aligned =
      *start - start->constant().value_or(0) % (kAlignmentBytes / size_of(buffer.dtype));
  return Window{aligned, end - aligned};
}

// Drops the symbols that the kernel no longer mentions, and makes `last` the last one.
Invocation with_symbols_renumbered(Invocation invocation, Expr last) {
  std::vector<Expr> used;
  collect_symbols(invocation.kernel.loop, used);
  std::erase(used, last);
  used.push_back(last);
  const Replace renumber = [&](Expr symbol) -> std::optional<Expr> {
    return Expr::symbol(index_in(used, symbol), symbol->range, symbol->hint);
  };
  Kernel& kernel = invocation.kernel;
  kernel.loop = with_sizes(kernel.loop, renumber);
  for (Buffer& buffer : kernel.buffers)
    buffer.layout.sizes[0] = substitute(buffer.layout.sizes[0], renumber);
  for (Expr& symbol : used) symbol = invocation.symbols[symbol->number];
  kernel.symbols = count(used);
  invocation.symbols = std::move(used);
  return invocation;
}

}  // namespace

bool Kernel::writes(BufferId id) const { return contains(loop.buffers_of(OpKind::Store), id); }

std::string Kernel::structure() const {
  std::string text = cat(has_any_length ? "any " : "", starts_next ? "starts " : "",
                         join(settled, " "), to_text(loop));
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
    return Expr::symbol(index_in(call.symbols, variable), variable->range, variable->hint);
  };
  // Each step of an unrolled loop takes another slice. Given their starts, they share one kernel.
  std::map<BufferId, std::optional<Window>> windows;
  const bool is_matmul = node.has_dot();
  Loop own = rewritten(loop, [&](ValueId, Op& op) {
    if (!op.is_access()) return std::nullopt;
    const bool by_value = program.buffers[op.buffer].device != loop.device;
    const auto [entry, is_new] = windows.try_emplace(op.buffer);
    std::optional<Window>& window = entry->second;
    if (is_new && !by_value && !is_matmul) window = thin_window(program, loop, op.buffer);
    const Expr start = by_value ? op.index : window.value_or(Window()).start;
    op.buffer = index_in(call.buffers, {op.buffer, start});
    op.index = op.index - start;
    return std::nullopt;
  });
  call.kernel.loop = with_sizes(own, renumber);
  for (const auto& [id, offset] : call.buffers) {
    const Buffer& buffer = program.buffers[id];
    const auto reused = std::ranges::find(call.buffers, std::pair(buffer.reuses, offset));
    const std::optional<Window>& window = windows[id];
    call.kernel.buffers.push_back(
        {.dtype = buffer.dtype,
         .device = buffer.device,
         // All that a kernel needs of a layout is how far it reaches.
         .layout = Layout::contiguous(
             {substitute(window ? window->reach : buffer.layout.reach(), renumber)}),
         .reuses = reused == call.buffers.end() ? kNone
                                                : static_cast<int>(reused - call.buffers.begin())});
  }
  call.kernel.name = kernel_name(program, {&node, 1});
  call.kernel.symbols = count(call.symbols);
  return call;
}

// Once the launch before has got past its wait, all earlier work has ended.
void chain_kernel(Invocation& call, const Program& program, int position) {
  const Node& node = program.nodes[position];
  const DeviceId device = node.loop()->device;
  // Only our own kernels are known to wait before they read.
  const int next = position + count(program.pack_at(position));
  const Loop* after = next < count(program.nodes) ? program.nodes[next].loop() : nullptr;
  call.kernel.starts_next = device != kCpu && after != nullptr && after->device == device;
  const Loop* before = position > 0 ? program.nodes[position - 1].loop() : nullptr;
  if (!node.has_dot() || before == nullptr || before->device != device ||
      !is_less(0, before->points(before->all_axes())))
    return;
  for (BufferId id = 0; id < count(call.buffers); ++id) {
    const BufferId own = call.buffers[id].first;
    if (program.buffers[own].keeps_address &&
        std::ranges::count(program.commits, own, &Commit::input) == 0)
      call.kernel.settled.push_back(id);
  }
}

std::optional<Invocation> for_any_length(const Invocation& exact) {
  const Loop& loop = exact.kernel.loop;
  const auto must_know = [](const Op& op) {
    return op.is_access() && (!is_regular(op) || op.is_scatter());
  };
  if (loop.rank() == 0 || std::ranges::any_of(loop.ops, must_know)) return std::nullopt;

  Invocation general = exact;
  const Replace to_callers = [&](Expr symbol) { return exact.symbols[symbol->number]; };
  general.symbols.push_back(substitute(loop.extents[0], to_callers));
  const Expr length =
      Expr::symbol(exact.kernel.symbols, {0, Range::kUnbounded}, loop.extents[0]->hint);
  Loop shape{loop.device, loop.extents, {}};
  shape.extents[0] = length;
  std::vector<Expr> last_point = shape.extents;
  for (Expr& position : last_point) position = position - 1;
  const std::vector<Expr> origin(loop.extents.size());

  std::vector<std::optional<Expr>> starts(exact.buffers.size());
  for (const Op& op : loop.ops) {
    if (!op.is_access()) continue;
    const Expr start = substitute_axes(op.index, origin);
    const auto distance = (start - starts[op.buffer].value_or(start)).constant();
    if (!distance) return std::nullopt;
    if (*distance <= 0) starts[op.buffer] = start;
  }
  for (BufferId id = 0; id < count(starts); ++id) {
    general.buffers[id].second += substitute(starts[id].value_or(0), to_callers);
    general.kernel.buffers[id].layout.sizes[0] = 0;
  }
  LoopBuilder builder(loop.device, shape.extents);
  copy_ops(builder, loop, AxisMap::identity(shape), [&](ValueId, Op& op) {
    if (!op.is_access()) return std::nullopt;
    op.index = op.index - starts[op.buffer].value_or(0);
    Expr& reach = general.kernel.buffers[op.buffer].layout.sizes[0];
    reach = max(reach, substitute_axes(op.index, last_point) + 1);
    return std::nullopt;
  });
  general.kernel.loop = std::move(builder).finish();
  general.kernel.has_any_length = true;
  return with_symbols_renumbered(std::move(general), length);
}

std::string kernel_name(const Program& program, std::span<const Node> nodes) {
  std::vector<std::string> names;
  for (const Node& node : nodes) {
    for (const int origin : node.origins) {
      if (!program.origins[origin].op.starts_with("fusewire_"))
        push_unique(names, short_name(program.origins[origin].op));
    }
  }
  // After matmuls, compound operators say most about a kernel. They have the longer names.
  const auto weight = [](const std::string& name) {
    if (name.ends_with("mm")) return SIZE_MAX;
    return name == "to_copy" || name == "clone" ? 0 : name.size();
  };
  while (count(names) > kOperatorsInName) names.erase(std::ranges::min_element(names, {}, weight));
  return names.empty() ? "fw_loop" : cat("fw_", join(names, "_"));
}

}  // namespace fw
