#include "runtime/graphs/replayer.h"

#include <thread>
#include <utility>

#include "support/containers.h"
#include "support/try_lock.h"

namespace fw {
namespace {

constexpr int64_t kPlansPerRange = 64;
// The driver keeps some kilobytes for each node, and more for a graph.
constexpr int64_t kMostRecordedNodes = 16384;
constexpr int64_t kLeastNodesOfARecording = 32;
constexpr int64_t kRunsUntilStale = 8192;

GpuDevice& gpu_of(const Executable& executable) {
  return static_cast<GpuDevice&>(*executable.devices.gpu);
}

}  // namespace

std::shared_ptr<Replayer> Replayer::make(const Executable& executable, Capture capture) {
  if (capture == Capture::Never || !executable.may_replay() || !executable.devices.unlike.empty() ||
      dynamic_cast<GpuDevice*>(executable.devices.gpu.get()) == nullptr)
    return nullptr;
  auto made = std::make_shared<Replayer>(executable, capture, cuts_of(executable, capture));
  // With no data, a capture range is as launch-bound as it can be.
  const SizeOf least = [&](Expr size) { return size.constant().value_or(0); };
  std::erase_if(made->ranges_, [&](CaptureRange range) {
    return made->planner_.plan(executable, range, least).empty();
  });
  return made->ranges_.empty() ? nullptr : made;
}

Replayer::Replayer(const Executable& executable, Capture capture, std::vector<Cut> cuts)
    : planner_(executable, capture),
      cuts_(std::move(cuts)),
      ranges_(ranges_between(executable.program, cuts_)),
      plans_(kPlansPerRange * count(ranges_), kRunsUntilStale),
      recordings_(kMostRecordedNodes, kRunsUntilStale) {}

void Replayer::run(const Executable& executable, Frame& frame, Host& host) {
  const TryLock lock(is_taken_);
  if (!lock) return frame.run_steps(0, count(executable.instructions));
  ++runs_;
  if (std::exchange(are_cuts_new_, false)) {
    ranges_ = ranges_between(executable.program, cuts_);
    plans_ = Recent<Plan>(kPlansPerRange * count(ranges_), kRunsUntilStale);
  }
  run_ranges(executable, frame, host);
}

void Replayer::run_ranges(const Executable& executable, Frame& frame, Host& host) {
  int done = 0;
  const auto run_up_to = [&](int step) { frame.run_steps(std::exchange(done, step), step); };
  std::optional<int64_t> settings;
  for (const CaptureRange range : ranges_) {
    run_up_to(executable.first_instructions[range.first]);
    Plan* plan = plan_for(executable, range, frame);
    if (plan == nullptr || plan->empty()) continue;
    frame.enter(range.device);
    if (!gpu_of(executable).can_replay(range.device, host)) continue;
    if (!has_prepared_) prepare(executable, *plan, host);
    has_prepared_ = true;  // If that was interrupted, the next run tries again.
    for (Planned& planned : *plan) {
      const Segment& segment = planned.segment;
      if (segment.has_calls && !settings) settings = host.library_settings();
      const int64_t relevant = segment.has_calls ? settings.value_or(0) : 0;
      if (planned.has_failed || relevant < 0) continue;
      run_up_to(segment.first);
      run_segment(executable, planned, frame, relevant, host);
      done = segment.end;
    }
  }
  run_up_to(count(executable.instructions));
}

// Launches borrow just what a replay would, so that the host's allocator falls into one cycle.
void Replayer::run_segment(const Executable& executable, Planned& planned, Frame& frame,
                           int64_t settings, Host& host) {
  const Segment& segment = planned.segment;
  for (const BufferId id : segment.borrowed) frame.allocate(id);
  Ref workspace = no_ref();
  if (segment.workspace_bytes > 0) {
    workspace = host.allocate(DType::U8, segment.nodes.device, std::array{segment.workspace_bytes},
                              std::array{int64_t{1}});
    frame.workspace = {static_cast<char*>(host.describe(workspace.get()).data),
                       static_cast<size_t>(segment.workspace_bytes)};
  }
  const Recording* recording = inspect(planned, frame, settings, host)
                                   ? recording_for(executable, planned, frame, host)
                                   : nullptr;
  if (recording != nullptr) {
    recording->replay(segment, found_, frame, gpu_of(executable), host);
  } else {
    for (const auto [id, owner] : segment.tenants) frame.place(id, owner);
    frame.run_steps(segment.first, segment.end);
  }
  frame.workspace = {};
}

// The one-time setup for captures is done in an early call, which the user expects to be slow.
void Replayer::prepare(const Executable& executable, const Plan& plan, Host& host) {
  host.run_unlocked([&] { gpu_of(executable).prepare_to_replay(*executable.provider); });
  if (std::ranges::any_of(plan, [](const Planned& planned) { return planned.segment.has_calls; }))
    host.expect_capture(plan[0].segment.nodes.device);
}

Replayer::Plan* Replayer::plan_for(const Executable& executable, CaptureRange range, Frame& frame) {
  key_.assign(frame.symbols.begin(), frame.symbols.end());
  key_.push_back(range.first);
  if (Plan* known = plans_.find(key_, runs_)) return known;
  const bool comes_again = frame.symbols.empty() || sightings_.repeats(HashOfNumbers()(key_));
  if (!comes_again || !plans_.make_room(1, runs_)) return nullptr;
  const SizeOf value_of = [&](Expr size) { return evaluate(size, {frame.symbols}); };
  Plan plan;
  const auto workspace_of = [&](int step) { return frame.workspace_of(step); };
  for (Segment& segment : planner_.plan(executable, range, value_of, workspace_of))
    plan.push_back({std::move(segment)});
  return plans_.add(key_, std::move(plan), 1, runs_);
}

bool Replayer::inspect(Planned& planned, const Frame& frame, int64_t settings, Host& host) {
  Segment& segment = planned.segment;
  const DeviceId device = segment.nodes.device;
  key_.assign(frame.symbols.begin(), frame.symbols.end());
  key_.insert(key_.end(), {segment.first, segment.end, settings,
                           reinterpret_cast<intptr_t>(host.stream(device)),
                           reinterpret_cast<intptr_t>(frame.workspace.data())});
  found_.assign(segment.outside.size(), {});
  planned.last_addresses.resize(segment.outside.size());
  for (size_t i = 0; i < found_.size(); ++i) {
    Segment::Outside& outside = segment.outside[i];
    void* object = frame.slots[outside.buffer].tensor.get();
    const bool is_tensor = outside.is_addressed || host.is_tensor(object);
    const TensorFacts facts = is_tensor ? host.describe(object) : TensorFacts();
    if (!is_tensor || !host.is_on(facts, device) || !is_native(facts.dtype)) {
      if (!outside.may_be_absent) return false;
      key_.push_back(0);
      continue;
    }
    const void* last = std::exchange(planned.last_addresses[i], facts.data);
    outside.has_moved |= outside.may_be_staged && last != nullptr && last != facts.data;
    found_[i] = {facts, outside.has_moved && facts.data != nullptr && !contains(facts.sizes, 0)};
    const auto address = reinterpret_cast<intptr_t>(facts.data);
    key_.push_back(found_[i].is_staged ? -1 - address % Found::kKeptAlignment : address);
    if (outside.is_addressed) continue;
    key_.insert(key_.end(), {static_cast<int64_t>(facts.dtype), std::ssize(facts.sizes)});
    key_.insert(key_.end(), facts.sizes.begin(), facts.sizes.end());
    key_.insert(key_.end(), facts.strides.begin(), facts.strides.end());
  }
  return true;
}

const Recording* Replayer::recording_for(const Executable& executable, Planned& planned,
                                         const Frame& frame, Host& host) {
  if (const auto* known = recordings_.find(key_, runs_)) return known->get();
  // Libraries choose and keep their plans at a first call, some of them for each thread.
  const uint64_t thread = std::hash<std::thread::id>()(std::this_thread::get_id());
  const CaptureRange nodes = planned.segment.nodes;
  const int64_t weight = std::max<int64_t>(kLeastNodesOfARecording, nodes.end - nodes.first);
  if (!sightings_.repeats(mix(HashOfNumbers()(key_), thread)) ||
      !recordings_.make_room(weight, runs_))
    return nullptr;
  auto attempt = Recording::capture(planned.segment, found_, frame, gpu_of(executable), host);
  if (attempt.recording)
    return recordings_.add(key_, std::move(attempt.recording), weight, runs_)->get();
  planned.has_failed = !attempt.may_work_later;
  if (attempt.failed_step != kNone) refuse_calls_like(executable, attempt.failed_step);
  return nullptr;
}

// Some operators wait for the GPU, which only trying shows. Later plans go around them.
void Replayer::refuse_calls_like(const Executable& executable, int step) {
  const auto* run = std::get_if<Executable::RunCall>(&executable.instructions[step]);
  if (run == nullptr) return;
  const std::vector<Node>& nodes = executable.program.nodes;
  const Call& culprit = *nodes[run->node].call();
  if (!culprit.is<OpaqueCall>()) return;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].call() != nullptr && nodes[index].call()->name == culprit.name)
      cuts_[index] = Cut::HiddenState;
  }
  are_cuts_new_ = true;
}

}  // namespace fw
