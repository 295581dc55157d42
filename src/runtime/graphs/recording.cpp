#include "runtime/graphs/recording.h"

#include <bit>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

// PyTorch's allocator gives each larger request an allocator segment of just its size.
constexpr int64_t kLargestSharedSegment = 10 << 20;

Ref allocate_flat(DType dtype, DeviceId device, int64_t elements, Host& host) {
  return host.allocate(dtype, device, std::array{elements}, std::array{int64_t{1}});
}

char* data_of(const Ref& tensor, Host& host) {
  return static_cast<char*>(host.describe(tensor.get()).data);
}

}  // namespace

Recording::Shape Recording::shape_of(const TensorFacts& tensor) {
  int64_t reach = 1;
  for (size_t dim = 0; dim < tensor.sizes.size(); ++dim)
    reach += (tensor.sizes[dim] - 1) * tensor.strides[dim];
  return {tensor.dtype,
          {tensor.sizes.begin(), tensor.sizes.end()},
          {tensor.strides.begin(), tensor.strides.end()},
          static_cast<char*>(tensor.data),
          contains(tensor.sizes, 0) ? 0 : reach * size_of(tensor.dtype)};
}

void Recording::stage(const Segment& segment, std::span<const Found> outside, const Frame& frame,
                      Frame& twin, Host& host) {
  staged_.resize(outside.size());
  for (size_t i = 0; i < outside.size(); ++i) {
    const BufferId id = segment.outside[i].buffer;
    if (!outside[i].is_staged) {
      twin.slots[id] = {host.share(frame.slots[id].tensor.get()), frame.slots[id].data};
      continue;
    }
    // The copy is no better aligned, so the same kernels run and give the same bits.
    Shape& shape = staged_[i] = shape_of(outside[i].tensor);
    const int width = size_of(shape.dtype);
    const int64_t offset = reinterpret_cast<intptr_t>(shape.data) % Found::kKeptAlignment / width;
    const Ref whole =
        allocate_flat(shape.dtype, segment.nodes.device, offset + shape.bytes / width, host);
    Ref copy = host.view(whole.get(), shape.sizes, shape.strides, offset);
    shape.data = data_of(copy, host);
    twin.slots[id] = {std::move(copy), shape.data};
  }
}

void Recording::place_in_block(std::span<Output*> sharers) {
  Shape block = sharers[0]->shape;
  for (const Output* output : sharers.subspan(1)) {
    const Shape& shape = output->shape;
    if (shape.dtype != block.dtype) fail("results of different types share memory");
    const char* end = std::max(block.data + block.bytes, shape.data + shape.bytes);
    block.data = std::min(block.data, shape.data);
    block.bytes = end - block.data;
    block.sizes = {block.bytes / size_of(block.dtype)};
    block.strides = {1};
  }
  for (Output* output : sharers) {
    output->block = count(blocks_);
    output->offset = (output->shape.data - block.data) / size_of(block.dtype);
    output->is_whole = sharers.size() == 1;
  }
  blocks_.push_back(std::move(block));
}

void Recording::note_results(const Segment& segment, std::span<const Found> outside,
                             const Frame& twin, Host& host) {
  outputs_.resize(segment.results.size());
  std::map<BufferId, std::vector<Output*>> by_storage;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto [id, storage, owner] = segment.results[i];
    Output& output = outputs_[i];
    void* tensor = twin.slots[id].tensor.get();
    if (!host.is_tensor(tensor) || !host.is_on(host.describe(tensor), segment.nodes.device)) {
      output.constant = host.share(tensor);
      continue;
    }
    const TensorFacts facts = host.describe(tensor);
    if (!is_native(facts.dtype)) fail("a result has another type than it had in tracing");
    output.shape = shape_of(facts);
    if (owner == kNone || output.shape.bytes == 0) {
      by_storage[output.shape.bytes == 0 ? -1 - id : storage].push_back(&output);
      continue;
    }
    const Shape base = outside[owner].is_staged ? staged_[owner] : shape_of(outside[owner].tensor);
    const int64_t start = output.shape.data - base.data;
    if (base.dtype != facts.dtype || start < 0 || start + output.shape.bytes > base.bytes)
      fail("a result does not lie in the tensor that it is a view of");
    output.offset = start / size_of(base.dtype);
  }
  for (auto& [storage, sharers] : by_storage) place_in_block(sharers);
}

Recording::Attempt Recording::capture(const Segment& segment, std::span<const Found> outside,
                                      const Frame& frame, GpuDevice& gpu, Host& host) {
  const DeviceId device = segment.nodes.device;
  const auto give_back = [](GpuDevice::GraphPool* taken) { taken->is_taken = false; };
  const std::unique_ptr<GpuDevice::GraphPool, decltype(give_back)> graph_pool(
      gpu.take_graph_pool(device, host.stream(device)), give_back);
  if (!graph_pool) return {.recording = nullptr, .may_work_later = true};
  auto made = std::make_unique<Recording>();
  made->pool_ = graph_pool->pool.lock();
  if (!made->pool_)
    graph_pool->pool = made->pool_ =
        std::make_shared<Ref>(host.new_pool(device, graph_pool->capture_stream));
  int failed_step = kNone;
  const auto work = [&] {
    // Sizes that grow then leave behind few allocator segments that are too small for them.
    if (!frame.symbols.empty() && segment.pool_bytes > kLargestSharedSegment) {
      const auto rounded = std::bit_ceil(static_cast<uint64_t>(segment.pool_bytes));
      allocate_flat(DType::U8, device, static_cast<int64_t>(rounded), host);
    }
    const std::unique_ptr<Frame> twin = frame.twin();
    made->stage(segment, outside, frame, *twin, host);
    for (const auto [id, owner] : segment.tenants) twin->place(id, owner);
    std::vector<Ref> to_copy_back;
    for (const Segment::Outside& given : segment.outside) {
      if (given.is_changed)
        to_copy_back.push_back(host.share(twin->slots[given.buffer].tensor.get()));
    }
    made->graph_ = gpu.capture(device, graph_pool->capture_stream, [&] {
      try {
        twin->run_steps(segment.first, segment.end);
      } catch (...) {
        failed_step = twin->latest_step;
        throw;
      }
    });
    made->note_results(segment, outside, *twin, host);
  };
  switch (host.run_in_pool(made->pool_->get(), segment.has_calls, work)) {
    case Host::Outcome::Done: return {.recording = std::move(made)};
    case Host::Outcome::NotNow: return {.recording = nullptr, .may_work_later = true};
    default: return {.recording = nullptr, .failed_step = failed_step};
  }
}

void Recording::replay(const Segment& segment, std::span<const Found> outside, Frame& frame,
                       GpuDevice& gpu, Host& host) const {
  const DeviceId device = segment.nodes.device;
  std::vector<GpuCopy> before;
  std::vector<GpuCopy> after;
  for (size_t i = 0; i < outside.size(); ++i) {
    if (!outside[i].is_staged) continue;
    before.push_back({staged_[i].data, outside[i].tensor.data, staged_[i].bytes});
    if (segment.outside[i].is_changed)
      after.push_back({outside[i].tensor.data, staged_[i].data, staged_[i].bytes});
  }
  std::vector<Frame::Slot> fresh;
  fresh.reserve(blocks_.size());
  for (const Shape& block : blocks_) {
    Ref tensor = host.allocate(block.dtype, device, block.sizes, block.strides);
    char* data = data_of(tensor, host);
    if (block.bytes > 0) after.push_back({data, block.data, block.bytes});
    fresh.push_back({std::move(tensor), data});
  }
  gpu.replay(*graph_, before, after, device, host);

  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    Frame::Slot& slot = frame.slots[segment.results[i].buffer];
    if (output.constant) {
      slot.tensor = host.share(output.constant.get());
    } else if (output.is_whole) {
      slot = std::move(fresh[output.block]);
    } else {
      const Frame::Slot& base =
          output.block != kNone ? fresh[output.block]
                                : frame.slots[segment.outside[segment.results[i].outside].buffer];
      slot.tensor =
          host.view(base.tensor.get(), output.shape.sizes, output.shape.strides, output.offset);
      slot.data = data_of(slot.tensor, host);
    }
  }
  for (const BufferId id : segment.freed) frame.slots[id].tensor.reset();
}

}  // namespace fw
