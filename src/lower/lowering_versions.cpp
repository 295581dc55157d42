// The part of Lowering that turns changes of tensors into versions of buffers.

#include "ir/rewrite.h"
#include "lower/lowering.h"

namespace fw {

// Copying a loop's result costs nothing once fused, and leaves the original to its other readers.
bool Lowering::is_cheap_to_copy(const Tensor& tensor) const {
  return writers_[tensor.buffer] == Writer::Loop && buffer(tensor.buffer).updates == kNone;
}

const Loop* Lowering::loop_writing(const Tensor& tensor) const {
  if (!is_cheap_to_copy(tensor)) return nullptr;
  const auto writer =
      std::find_if(program_.nodes.rbegin(), program_.nodes.rend(),
                   [&](const Node& node) { return contains(node.writes(), tensor.buffer); });
  return writer == program_.nodes.rend() ? nullptr : writer->loop();
}

bool Lowering::is_zeros(const Tensor& tensor) const {
  const Loop* loop = loop_writing(tensor);
  return loop != nullptr && loop->size() == 2 && loop->ops[0].is(OpKind::Constant) &&
         loop->ops[0].literal == Scalar();
}

std::optional<Tensor> Lowering::with_each_head_once(const Tensor& tensor) const {
  const Loop* copy = loop_writing(tensor);
  if (copy == nullptr) return std::nullopt;
  for (auto node = program_.nodes.rbegin(); node->loop() != copy; ++node) {
    if (node->mutates()) return std::nullopt;
  }
  const auto view = before_repeating_heads(tensor, *copy, program_.buffers[tensor.buffer]);
  return view ? std::optional(Tensor{*view, tensor.dtype, tensor.device}) : std::nullopt;
}

std::optional<Expr> Lowering::step_of_range(const Tensor& tensor) const {
  const Loop* loop = loop_writing(tensor);
  if (loop == nullptr || loop->rank() != 1 || tensor.rank() != 1 || !is_whole(tensor))
    return std::nullopt;
  const Op& first = loop->ops.front();
  const auto is_cast = [](const Op& op) { return op.is(OpKind::Cast) && op.dtype == DType::I32; };
  const bool is_range = first.is(OpKind::Index) && loop->ops.back().index == loop->axis(0) &&
                        std::all_of(loop->ops.begin() + 1, loop->ops.end() - 1, is_cast);
  const auto step = is_range ? stride_along(first.index, 0) : std::nullopt;
  return step && first.index == *step * loop->axis(0) ? step : std::nullopt;
}

Tensor Lowering::update(const Tensor& base, const std::function<bool(const Tensor&)>& write) {
  const Layout dense = Layout::dense(base.sizes, base.order());
  const Tensor next = next_version(can_be_updated(base) ? base : copy(base, base.dtype, dense));
  return write(next) ? next : copy(base, base.dtype, dense);
}

Tensor Lowering::next_version(Tensor tensor) {
  const BufferId old = tensor.buffer;
  tensor.buffer = allocate(tensor.dtype, tensor.device, buffer(old).layout).buffer;
  program_.buffers[tensor.buffer].updates = old;
  return tensor;
}

Tensor Lowering::version_for_user_kernel(BufferId old) {
  Tensor start{program_.whole(old), buffer(old).dtype, buffer(old).device};
  const bool is_fresh = uninitialized_.contains(old);
  if (!is_fresh && is_cheap_to_copy(start)) start = copy(start, start.dtype, start);
  Tensor next = is_fresh ? allocate(start.dtype, start.device, start) : next_version(start);
  writers_[next.buffer] = Writer::Call;
  before_user_kernel_[next.buffer] = old;
  return next;
}

std::optional<Tensor> Lowering::after_user_kernel(Tensor base, const View& window,
                                                  const Tensor& part) const {
  const auto before = before_user_kernel_.find(part.buffer);
  if (before == before_user_kernel_.end() ||
      (base.buffer != before->second && base.buffer != part.buffer) ||
      window.offset != part.offset || !window.addresses_like(part))
    return std::nullopt;
  base.buffer = part.buffer;
  return base;
}

bool Lowering::is_version_of_input(const Tensor& tensor) const {
  BufferId first = tensor.buffer;
  while (buffer(first).updates != kNone) first = buffer(first).updates;
  return writers_[first] == Writer::Caller && (is_whole(tensor) || spans_buffer(tensor));
}

bool Lowering::overwrite_input(int target, int source) {
  BufferId id = tensors_[target].buffer;
  const auto earlier = std::ranges::find(program_.commits, id, &Commit::value);
  if (earlier != program_.commits.end()) id = earlier->input;
  if (writers_[id] != Writer::Caller || !is_whole(tensors_[target]) || is_relaid(target)) {
    return false;
  }
  const Buffer storage = buffer(id);
  Tensor next = tensors_[source];
  // The end of a chain of updates can stay where the chain began.
  const bool is_update = buffer(next.buffer).updates != kNone && is_whole(next) &&
                         next.dtype == storage.dtype && next.addresses_like(storage.layout) &&
                         !is_returned(traced(source).storage) &&
                         std::ranges::count(program_.commits, next.buffer, &Commit::value) == 0;
  if (!is_update) {
    next.device = storage.device;
    next = copy(next, storage.dtype, storage.layout);
  }
  std::erase_if(program_.commits, [&](const Commit& commit) { return commit.input == id; });
  if (storage.layout.numel() != 0) program_.commits.push_back({id, next.buffer});
  tensors_[target] = next;
  pairs_.erase(traced(target).storage);
  return true;
}

}  // namespace fw
