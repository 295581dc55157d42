#include "ir/program.h"

#include <numeric>

#include "support/cancellation.h"
#include "support/containers.h"

namespace fw {
namespace {

void collect_layout_symbols(const Layout& layout, std::vector<Expr>& symbols) {
  for (const Expr size : layout.sizes) collect_symbols(size, symbols);
  for (const Expr stride : layout.strides) collect_symbols(stride, symbols);
}

std::vector<int> identity_order(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Layout Layout::contiguous(std::vector<Expr> sizes) {
  const auto order = identity_order(sizes.size());
  return dense(std::move(sizes), order);
}

Layout Layout::dense(std::vector<Expr> sizes, const std::vector<int>& order, int padding) {
  std::vector<Expr> strides(sizes.size());
  Expr stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    stride *= sizes[*dim] + (dim == order.rbegin() ? padding : 0);
  }
  return {std::move(sizes), std::move(strides)};
}

Expr Layout::offset_of(const std::vector<Expr>& position) const {
  Expr offset = 0;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] != 1) offset += position[dim] * strides[dim];
  }
  return offset;
}

Expr Layout::reach() const {
  Expr last = 0;
  for (int dim = 0; dim < rank(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  return last + 1;
}

bool Layout::is_injective() const {
  const auto dims = order();
  Expr inner_reach = 1;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    if (sizes[*dim] == 1) continue;
    if (!is_nonnegative(strides[*dim] - inner_reach)) return false;
    inner_reach += (sizes[*dim] - 1) * strides[*dim];
  }
  return true;
}

std::vector<int> Layout::order() const {
  auto order = identity_order(sizes.size());
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return strides[a]->hint > strides[b]->hint; });
  return order;
}

int Layout::padding() const {
  auto dims = order();
  std::erase_if(dims, [&](int dim) { return sizes[dim] == 1; });
  if (dims.size() < 2) return 0;
  const int64_t gap = (strides[dims.end()[-2]] - sizes[dims.back()]).constant().value_or(0);
  return static_cast<int>(std::clamp<int64_t>(gap, 0, INT32_MAX));
}

bool Layout::addresses_like(const Layout& other) const {
  if (sizes != other.sizes) return false;
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes[dim] != 1 && strides[dim] != other.strides[dim]) return false;
  }
  return true;
}

std::vector<BufferId> Node::writes() const {
  Cancellation::poll();  // Every pass over a program comes here.
  if (loop() != nullptr) return loop()->buffers_of(OpKind::Store);
  auto written = buffers_in(call()->results);
  extend(written, call()->updated);
  return written;
}

bool Node::has_effect() const {
  if (call() != nullptr) return call()->effect != Call::Effect::None;
  return std::ranges::any_of(loop()->ops, [](const Op& op) { return op.is(OpKind::Assert); });
}

BufferId Program::add(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return count(buffers) - 1;
}

std::vector<BufferId> Program::operands(const Node& node) {
  if (node.loop() != nullptr) return node.loop()->buffers_of(OpKind::Load);
  auto found = buffers_in(node.call()->arguments);
  std::erase_if(found, [&](BufferId id) { return contains(node.call()->updated, id); });
  return found;
}

std::vector<BufferId> Program::reads(const Node& node) const {
  auto found = operands(node);
  for (const BufferId written : node.writes()) {
    if (buffers[written].updates != kNone) found.push_back(buffers[written].updates);
  }
  sort_unique(found);
  return found;
}

std::vector<Expr> Program::symbols(const Node& node) const {
  std::vector<Expr> found;
  if (const Call* call = node.call()) {
    collect_symbols(call->arguments, found);
    collect_symbols(call->results, found);
  } else {
    collect_symbols(*node.loop(), found);
  }
  for (const BufferId written : node.writes()) {
    collect_layout_symbols(buffers[written].layout, found);
  }
  return found;
}

DeviceId Program::device_of(const Node& node) const {
  if (node.loop() != nullptr) return node.loop()->device;
  DeviceId device = kCpu;
  for (const auto& touched : {reads(node), node.writes()}) {
    for (const BufferId id : touched) device = std::max(device, buffers[id].device);
  }
  return device;
}

BufferId Program::awaited_by(const Node& node) const {
  if (!node.is<Wait>() || node.call()->updated.empty()) return kNone;
  return buffers[node.call()->updated[0]].updates;
}

bool Program::communicates() const {
  return std::ranges::any_of(nodes, [](const Node& node) { return node.is<Collective>(); });
}

std::vector<BufferId> Program::unwritten_empties() const {
  std::vector<BufferId> used = buffers_in(outputs);
  std::vector<bool> written(buffers.size());
  for (const BufferId id : buffers_in(inputs)) written[id] = true;
  for (const Node& node : nodes) {
    extend(used, reads(node));
    for (const BufferId id : node.writes()) written[id] = true;
  }
  std::erase_if(used, [&](BufferId id) { return written[id] || buffers[id].layout.numel() != 0; });
  sort_unique(used);
  return used;
}

std::vector<BufferId> Program::buffers_in_use() const {
  std::vector<BufferId> used = buffers_in(inputs);
  extend(used, unwritten_empties());
  for (const Node& node : nodes) extend(used, node.writes());
  sort_unique(used);
  return used;
}

std::span<const Node> Program::pack_at(int first) const {
  int end = first + 1;
  while (end < count(nodes) && nodes[end].is_packed) ++end;
  return std::span(nodes).subspan(first, end - first);
}

std::vector<bool> Program::escaping() const {
  std::vector<bool> escapes(buffers.size());
  for (const BufferId id : buffers_in(outputs)) escapes[id] = true;
  for (const Commit& commit : commits) escapes[commit.value] = true;
  return escapes;
}

Call Call::join(std::vector<Argument> parts, View whole) {
  return {.name = "join",
          .kind = HostCall{Builtin::Join},
          .arguments = {Argument::list(std::move(parts))},
          .results = {Argument::of(std::move(whole))}};
}

std::vector<int> Program::use_counts() const {
  const std::vector<bool> escapes = escaping();
  std::vector<int> uses(escapes.begin(), escapes.end());
  for (const Node& node : nodes) {
    for (const BufferId id : reads(node)) ++uses[id];
  }
  return uses;
}

std::vector<bool> Program::tied_buffers() const {
  std::vector<bool> is_tied(buffers.size());
  for (const Commit& commit : commits) is_tied[commit.input] = is_tied[commit.value] = true;
  for (BufferId id = 0; id < count(buffers); ++id) {
    for (const BufferId other : {buffers[id].updates, buffers[id].aliases, buffers[id].part_of}) {
      if (other != kNone) is_tied[id] = is_tied[other] = true;
    }
  }
  return is_tied;
}

std::vector<BufferId> buffers_in(const std::vector<Argument>& arguments) {
  std::vector<BufferId> found;
  for_each_leaf(arguments, [&](const Argument& leaf) {
    if (leaf.is(Argument::Kind::Tensor)) found.push_back(leaf.view.buffer);
  });
  sort_unique(found);
  return found;
}

void collect_symbols(Expr e, std::vector<Expr>& symbols) {
  if (!e->has_symbol) return;
  for_each_part(e, [&](Expr part) {
    if (part.is(Expr::Kind::Symbol)) push_unique(symbols, part);
    if (part.is(Expr::Kind::Indirect) || part.is(Expr::Kind::Within)) {
      collect_symbols(part->operands.back(), symbols);
    }
  });
}

void collect_symbols(const Loop& loop, std::vector<Expr>& symbols) {
  for (const Expr extent : loop.extents) collect_symbols(extent, symbols);
  for (const Op& op : loop.ops) collect_symbols(op.index, symbols);
}

void collect_symbols(const std::vector<Argument>& arguments, std::vector<Expr>& symbols) {
  for_each_leaf(arguments, [&](const Argument& leaf) {
    collect_symbols(leaf.number, symbols);
    collect_symbols(leaf.view.offset, symbols);
    collect_layout_symbols(leaf.view, symbols);
  });
}

std::vector<Expr> symbols_bound_by(const std::vector<Argument>& arguments) {
  std::vector<Expr> symbols;
  const auto take = [&](Expr e) {
    if (e.is(Expr::Kind::Symbol)) push_unique(symbols, e);
  };
  for (const Argument& argument : arguments) {
    take(argument.number);
    std::ranges::for_each(argument.view.sizes, take);
    std::ranges::for_each(argument.view.strides, take);
  }
  return symbols;
}

double traffic_of(const Layout& layout, DType dtype) {
  // This is a guess, for the types that only PyTorch handles.
  constexpr int kBytesOfOpaqueElement = 8;
  double bytes = is_native(dtype) ? size_of(dtype) : kBytesOfOpaqueElement;
  for (int dim = 0; dim < layout.rank(); ++dim) {
    if (layout.strides[dim] != 0) bytes *= static_cast<double>(layout.sizes[dim]->hint);
  }
  return bytes;
}

}  // namespace fw
