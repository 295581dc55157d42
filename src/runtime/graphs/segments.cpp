#include "runtime/graphs/segments.h"

#include <map>

#include "support/containers.h"

namespace fw {
namespace {

// A pool's memory serves nothing else. In the default mode it has to stay small beside the
// libraries' workspace, which a capture also needs anew.
constexpr int64_t kSmallPoolBytes = 24 << 20;
constexpr int64_t kLargePoolBytes = 1 << 30;
// Copying more than this takes longer than a launch does.
constexpr int64_t kLargestStagedInput = 8 << 20;
constexpr int64_t kLargestCopiedResult = kSmallPoolBytes;
// A replay takes three launches, and has to repay its capture.
constexpr double kLeastHostNsToCapture = 36000;

// Calls `define` with each buffer that gets its memory, and the one whose memory that is, if any.
template <class Define>
void for_each_definition(const Executable::Instruction& instruction, const Program& program,
                         Define define) {
  if (const auto* step = std::get_if<Executable::Allocate>(&instruction))
    define(step->buffer, kNone);
  // A capture cannot know if a donated input will be free, so there a claim allocates.
  if (const auto* step = std::get_if<Executable::Claim>(&instruction)) define(step->buffer, kNone);
  if (const auto* step = std::get_if<Executable::Reuse>(&instruction))
    define(step->buffer, step->old);
  const auto* step = std::get_if<Executable::RunCall>(&instruction);
  if (step == nullptr) return;
  const Call& call = *program.nodes[step->node].call();
  for (const BufferId id : buffers_in(call.results)) {
    define(id, call.builtin() == Builtin::Join ? call.arguments[0].items[0].view.buffer
                                               : program.buffers[id].aliases);
  }
}

}  // namespace

std::vector<Cut> cuts_of(const Executable& executable, Capture capture) {
  const Program& program = executable.program;
  std::vector<Cut> cuts = find_cuts(program, capture);
  const auto is_bound = [&](Expr symbol) { return contains(executable.bound_symbols, symbol); };
  for (size_t index = 0; index < cuts.size(); ++index) {
    const Node& node = program.nodes[index];
    if (cuts[index] == Cut::None && node.call() != nullptr &&
        !std::ranges::all_of(program.symbols(node), is_bound))
      cuts[index] = Cut::DataDependent;
  }
  return cuts;
}

// Adds one launch after another to a segment.
class SegmentBuilder {
 public:
  SegmentBuilder(const SegmentPlanner& planner, const Executable& executable,
                 const SizeOf& value_of, int first_node, DeviceId device)
      : lives_(planner.lives_),
        executable_(executable),
        program_(executable.program),
        value_of_(value_of),
        segment_{{first_node, first_node, device},
                 executable.first_instructions[first_node],
                 executable.first_instructions[first_node]} {}

  [[nodiscard]] int end_node() const { return segment_.nodes.end; }
  [[nodiscard]] int64_t pool_bytes() const { return staged_bytes_ + peak_bytes_; }
  [[nodiscard]] int64_t copied_bytes() const { return staged_bytes_ + live_bytes_; }

  void add_launch() {
    const auto pack = program_.pack_at(end_node());
    for (const Node& node : pack) {
      for (const BufferId id : program_.reads(node)) use(id, passes_unused_seeds(node));
      const Call* call = node.call();
      segment_.has_calls |= call != nullptr && (call->is<LibraryCall>() || call->is<OpaqueCall>());
    }
    segment_.nodes.end += count(pack);
    for (; segment_.end < executable_.first_instructions[end_node()]; ++segment_.end)
      add(executable_.instructions[segment_.end]);
  }

  Segment finish() && {
    for (const BufferId id : defined_) {
      const BufferId storage = lives_[id].storage;
      if (lives_[storage].storage_freed_at < segment_.end) continue;
      if (id == storage && is_too_large_to_copy(id)) {
        allocate_first(id);
      } else if (lives_[id].freed_at >= segment_.end) {
        const auto owner = by_storage_.find(storage);
        segment_.results.push_back(
            {id, storage, owner == by_storage_.end() ? kNone : owner->second});
      }
    }
    for (Segment::Outside& outside : segment_.outside) {
      // Copying it back must not touch what lies between its elements.
      outside.may_be_staged &=
          !outside.is_changed || program_.buffers[outside.buffer].layout.is_dense();
      outside.has_moved &= outside.may_be_staged;
    }
    segment_.pool_bytes = pool_bytes();
    return std::move(segment_);
  }

 private:
  [[nodiscard]] int64_t bytes_of(BufferId id) const {
    return program_.buffers[id].bytes(value_of_);
  }
  [[nodiscard]] bool is_outside(BufferId id) const {
    return lives_[id].defined_at < segment_.first;
  }
  [[nodiscard]] bool is_too_large_to_copy(BufferId id) const {
    const auto& definition = executable_.instructions[lives_[id].defined_at];
    return bytes_of(id) > kLargestCopiedResult &&
           !std::holds_alternative<Executable::RunCall>(definition);
  }

  void allocate_first(BufferId id) {
    segment_.allocated_first.push_back(id);
    by_storage_[id] = count(segment_.outside);
    segment_.outside.push_back({id, false, true, true, false});
    if (lives_[id].freed_at < segment_.end) segment_.freed.push_back(id);
  }

  void use(BufferId id, bool may_be_absent) {
    if (!is_outside(id)) return;
    const auto [index, is_new] = by_buffer_.emplace(id, count(segment_.outside));
    if (is_new) {
      const Buffer& storage = program_.buffers[lives_[id].storage];
      const bool is_small = !storage.keeps_address && bytes_of(id) <= kLargestStagedInput;
      const bool is_fresh = lives_[lives_[id].storage].defined_at >= 0 || storage.is_donated;
      segment_.outside.push_back({id, is_small, false, lives_[id].is_addressed, true, is_fresh});
      if (is_small) staged_bytes_ += bytes_of(id);
      // Staged copies of two buffers would not share memory as the buffers do.
      const auto [first, is_alone] = by_storage_.emplace(lives_[id].storage, index->second);
      if (!is_alone)
        segment_.outside[first->second].may_be_staged = segment_.outside.back().may_be_staged =
            false;
    }
    segment_.outside[index->second].may_be_absent &= may_be_absent;
  }

  void add(const Executable::Instruction& instruction) {
    if (const auto* reuse = std::get_if<Executable::Reuse>(&instruction)) {
      use(reuse->old, false);
      if (const auto owner = by_storage_.find(lives_[reuse->old].storage);
          owner != by_storage_.end())
        segment_.outside[owner->second].is_changed = true;
    }
    for_each_definition(instruction, program_, [&](BufferId id, BufferId shared) {
      defined_.push_back(id);
      if (shared == kNone) live_bytes_ += bytes_of(id);
    });
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    const auto* free = std::get_if<Executable::Free>(&instruction);
    if (free == nullptr) return;
    const BufferId storage = lives_[free->buffer].storage;
    if (is_outside(free->buffer)) segment_.freed.push_back(free->buffer);
    if (!is_outside(storage) && lives_[storage].storage_freed_at == segment_.end)
      live_bytes_ -= bytes_of(storage);
  }

  const std::vector<SegmentPlanner::Life>& lives_;
  const Executable& executable_;
  const Program& program_;
  const SizeOf& value_of_;
  Segment segment_;
  std::vector<BufferId> defined_;
  std::map<BufferId, int> by_buffer_;  // Both give indices into Segment::outside.
  std::map<BufferId, int> by_storage_;
  int64_t staged_bytes_ = 0;
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

SegmentPlanner::SegmentPlanner(const Executable& executable, Capture capture)
    : capture_(capture), lives_(executable.program.buffers.size()) {
  for (BufferId id = 0; id < count(lives_); ++id) lives_[id].storage = id;
  const auto note_checks = [&](const std::vector<Executable::Receive>& steps) {
    for (const Executable::Receive& step : steps) {
      if (step.is_addressed) lives_[step.expected.view.buffer].is_addressed = true;
    }
  };
  note_checks(executable.inputs);
  for (int index = 0; index < count(executable.instructions); ++index) {
    const Executable::Instruction& instruction = executable.instructions[index];
    for_each_definition(instruction, executable.program, [&](BufferId id, BufferId shared) {
      lives_[id].defined_at = index;
      if (shared != kNone) lives_[id].storage = lives_[shared].storage;
    });
    if (const auto* call = std::get_if<Executable::RunCall>(&instruction))
      note_checks(call->results);
    if (const auto* free = std::get_if<Executable::Free>(&instruction))
      lives_[free->buffer].freed_at = index;
  }
  for (const Life& life : lives_) {
    int& last = lives_[life.storage].storage_freed_at;
    last = std::max(last, life.freed_at);
  }
}

std::vector<Segment> SegmentPlanner::plan(const Executable& executable, CaptureRange range,
                                          const SizeOf& value_of) const {
  const LaunchCosts& costs = executable.launch_costs;
  const bool is_forced = capture_ == Capture::Always;
  if (!is_forced && !costs.times_of(range, value_of).is_launch_bound()) return {};
  const int64_t room = is_forced ? kLargePoolBytes : kSmallPoolBytes;
  std::vector<Segment> segments;
  for (int first = range.first; first < range.end;) {
    SegmentBuilder probe(*this, executable, value_of, first, range.device);
    int end = first;
    while (probe.end_node() < range.end) {
      probe.add_launch();
      if (probe.pool_bytes() > room) break;
      end = probe.end_node();
    }
    SegmentBuilder builder(*this, executable, value_of, first, range.device);
    while (builder.end_node() < end) builder.add_launch();
    const double host_ns = costs.times_of({first, end, range.device}, value_of).host_ns;
    const double copy_ns = 2 * static_cast<double>(builder.copied_bytes()) / costs.bytes_per_ns;
    if (is_forced ? host_ns > 0 : host_ns - copy_ns >= kLeastHostNsToCapture)
      segments.push_back(std::move(builder).finish());
    first = end > first ? end : probe.end_node();
  }
  return segments;
}

}  // namespace fw
