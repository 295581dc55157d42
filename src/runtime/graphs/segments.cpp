#include "runtime/graphs/segments.h"

#include <map>

#include "support/containers.h"

namespace fw {
namespace {

// A replay takes three launches, and has to repay its capture.
constexpr double kLeastHostNsToCapture = 36000;
// A library's workspace grows with its work, and would stay in the pool.
constexpr double kLongestCallInHostTimes = 4;
// Borrowing may raise a program's peak by one part in so many, and by a part of a pool's room.
constexpr int64_t kPartsOfPeak = 64;
constexpr int64_t kPartsOfRoom = 3;
// Planning takes time with the square of a segment's length.
constexpr int kMostNodesThatBorrow = 2048;

// What all segments of a capture range have in common.
struct Setting {
  const Executable& executable;
  const std::vector<Life>& lives;
  const SizeOf& value_of;
  const GraphMemory& limits;
  bool borrows = false;
  std::vector<int64_t> workspaces = {};  // With `borrows`, this is indexed by instruction.

  [[nodiscard]] int64_t bytes_of(BufferId id) const {
    return executable.program.buffers[id].bytes(value_of);
  }
};

// Adds one launch after another to a segment.
class SegmentBuilder {
 public:
  SegmentBuilder(const Setting& setting, CaptureRange nodes)
      : setting_(setting),
        lives_(setting.lives),
        executable_(setting.executable),
        program_(executable_.program),
        segment_{{nodes.first, nodes.first, nodes.device},
                 executable_.first_instructions[nodes.first],
                 executable_.first_instructions[nodes.first]} {
    while (segment_.nodes.end < nodes.end) add_launch();
  }

  Segment finish() && {
    for (const BufferId id : defined_) {
      if (lives_[id].storage == id && is_borrowed(id)) segment_.borrowed.push_back(id);
    }
    segment_.tenants =
        share_memory(segment_.borrowed, segment_.end, program_, lives_, setting_.value_of);
    for (const BufferId id : segment_.borrowed) borrow(id);
    for (const BufferId id : defined_) {
      const BufferId storage = lives_[id].storage;
      if (lives_[id].freed_at < segment_.end || (id == storage && is_borrowed(id))) continue;
      const auto owner = by_storage_.find(storage);
      segment_.results.push_back({id, storage, owner == by_storage_.end() ? kNone : owner->second});
    }
    for (Segment::Outside& outside : segment_.outside) {
      // Copying it back must not touch what lies between its elements.
      outside.may_be_staged &=
          !outside.is_changed || program_.buffers[outside.buffer].layout.is_dense();
      outside.has_moved &= outside.may_be_staged;
    }
    segment_.pool_bytes = staged_bytes_ + peak_bytes_;
    segment_.copied_bytes = staged_bytes_ + live_bytes_;
    segment_.borrowed_bytes += segment_.workspace_bytes;
    return std::move(segment_);
  }

 private:
  void add_launch() {
    const auto pack = program_.pack_at(segment_.nodes.end);
    for (const Node& node : pack) {
      for (const BufferId id : program_.reads(node)) use(id, passes_unused_seeds(node));
      const Call* call = node.call();
      segment_.has_calls |= call != nullptr && (call->is<LibraryCall>() || call->is<OpaqueCall>());
    }
    segment_.nodes.end += count(pack);
    for (; segment_.end < executable_.first_instructions[segment_.nodes.end]; ++segment_.end)
      add(executable_.instructions[segment_.end]);
  }

  [[nodiscard]] bool is_outside(BufferId id) const {
    return lives_[id].defined_at < segment_.first;
  }
  [[nodiscard]] bool is_borrowed(BufferId id) const {
    return setting_.borrows && lives_[id].may_be_given &&
           setting_.bytes_of(id) > setting_.limits.largest_unborrowed;
  }

  void borrow(BufferId id) {
    by_storage_[id] = count(segment_.outside);
    segment_.outside.push_back({id, false, true, true, false});
    segment_.borrowed_bytes += setting_.bytes_of(id);
    if (lives_[id].freed_at < segment_.end) segment_.freed.push_back(id);
  }

  // Tells whether a buffer may be copied into the pool, and counts its bytes there.
  bool reserve_staging(BufferId id, bool is_fresh) {
    const GraphMemory& limits = setting_.limits;
    const int64_t bytes = setting_.bytes_of(id);
    if (program_.buffers[lives_[id].storage].keeps_address || bytes > limits.largest_staged)
      return false;
    if (!setting_.borrows || bytes <= limits.largest_unborrowed) {
      staged_bytes_ += bytes;
      return true;
    }
    // Most of these never move, so they do not end a segment.
    if (is_fresh || spare_bytes_ + bytes > limits.pool) return false;
    spare_bytes_ += bytes;
    return true;
  }

  void use(BufferId id, bool may_be_absent) {
    if (!is_outside(id)) return;
    const auto [index, is_new] = by_buffer_.emplace(id, count(segment_.outside));
    if (is_new) {
      const BufferId storage = lives_[id].storage;
      const bool is_fresh = lives_[storage].defined_at >= 0 || program_.buffers[storage].is_donated;
      // A long segment would else be captured anew for each small tensor that turns out to move.
      const bool moves = is_fresh || (setting_.borrows &&
                                      setting_.bytes_of(id) <= setting_.limits.largest_unborrowed);
      segment_.outside.push_back(
          {id, reserve_staging(id, is_fresh), false, lives_[id].is_addressed, true, moves});
      // Staged copies of two buffers would not share memory as the buffers do.
      const auto [first, is_alone] = by_storage_.emplace(storage, index->second);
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
    for (const auto& [id, shared] : definitions_in(instruction, program_)) {
      defined_.push_back(id);
      if (shared == kNone && !is_borrowed(id)) live_bytes_ += setting_.bytes_of(id);
    }
    peak_bytes_ = std::max(peak_bytes_, live_bytes_);
    if (setting_.borrows && setting_.workspaces[segment_.end] > setting_.limits.largest_unborrowed)
      segment_.workspace_bytes =
          std::max(segment_.workspace_bytes, setting_.workspaces[segment_.end]);
    const auto* free = std::get_if<Executable::Free>(&instruction);
    if (free == nullptr) return;
    const BufferId storage = lives_[free->buffer].storage;
    if (is_outside(free->buffer)) segment_.freed.push_back(free->buffer);
    if (!is_outside(storage) && lives_[storage].storage_freed_at == segment_.end &&
        !is_borrowed(storage))
      live_bytes_ -= setting_.bytes_of(storage);
  }

  const Setting& setting_;
  const std::vector<Life>& lives_;
  const Executable& executable_;
  const Program& program_;
  Segment segment_;
  std::vector<BufferId> defined_;
  std::map<BufferId, int> by_buffer_;  // Both give indices into Segment::outside.
  std::map<BufferId, int> by_storage_;
  int64_t staged_bytes_ = 0;
  int64_t spare_bytes_ = 0;
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;
};

Segment segment_of(const Setting& setting, CaptureRange nodes) {
  return SegmentBuilder(setting, nodes).finish();
}

// Tells whether a call's own allocations are too large for the pool. Only work that is
// `launch_bound` repays copying them out.
bool overfills_pool(const Setting& setting, CaptureRange one, bool is_launch_bound) {
  const Executable& executable = setting.executable;
  const Node& node = executable.program.nodes[one.first];
  const LaunchTimes times = executable.launch_costs.times_of(one, setting.value_of);
  const std::vector<BufferId> writes = node.writes();
  const auto is_given = [&](BufferId id) { return setting.lives[id].may_be_given; };
  const auto is_small = [&](BufferId id) {
    return setting.bytes_of(id) <= setting.limits.largest_unborrowed;
  };
  return times.has_calls && !std::ranges::all_of(writes, is_given) &&
         (times.gpu_ns > kLongestCallInHostTimes * times.host_ns ||
          (!is_launch_bound && !std::ranges::all_of(writes, is_small)));
}

// Gives the longest segment that `fits`, from the start of `range`. It is empty if none does.
template <class Fits>
Segment longest_segment(const Setting& setting, CaptureRange range, const Fits& fits) {
  const Program& program = setting.executable.program;
  std::vector<int> ends;
  for (int end = range.first; end < std::min(range.end, range.first + kMostNodesThatBorrow);)
    ends.push_back(end += count(program.pack_at(end)));
  Segment best = segment_of(setting, {range.first, range.first, range.device});
  // Doubling keeps the search for a short segment short.
  for (int low = 0, high = count(ends); low < high;) {
    const int tried = high == count(ends) ? std::min(2 * low, high - 1) : (low + high) / 2;
    Segment segment = segment_of(setting, {range.first, ends[tried], range.device});
    if (fits(segment)) {
      best = std::move(segment);
      low = tried + 1;
    } else {
      high = tried;
    }
  }
  return best;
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

std::vector<Segment> SegmentPlanner::plan(const Executable& executable, CaptureRange range,
                                          const SizeOf& value_of,
                                          const WorkspaceOf& workspace_of) const {
  const LaunchCosts& costs = executable.launch_costs;
  const bool is_forced = capture_ == Capture::Always;
  const LaunchTimes times = costs.times_of(range, value_of);
  if (!is_forced && !times.may_wait_for_host()) return {};
  Setting setting{executable, lives_, value_of, executable.devices.gpu->graph_memory};
  const int64_t room = is_forced ? setting.limits.forced_pool : setting.limits.pool;
  std::vector<Segment> segments;
  const auto offer = [&](Segment segment) {
    // A replay that borrows also spares the host an allocation for each temporary.
    const double host_ns =
        costs.times_of(segment.nodes, value_of).host_ns * (setting.borrows ? 2 : 1);
    const double copy_ns = 2 * static_cast<double>(segment.copied_bytes) / costs.bytes_per_ns;
    if (is_forced ? host_ns > 0 : host_ns - copy_ns >= kLeastHostNsToCapture)
      segments.push_back(std::move(segment));
  };
  // A graph that borrows nothing serves at any addresses.
  if (Segment whole = segment_of(setting, range); (is_forced || times.is_launch_bound()) &&
                                                  whole.pool_bytes <= room &&
                                                  whole.copied_bytes <= setting.limits.pool) {
    offer(std::move(whole));
    return segments;
  }

  setting.borrows = true;
  setting.workspaces.resize(executable.instructions.size());
  const std::vector<int64_t> held = bytes_held(executable, lives_, value_of);
  int64_t peak = std::ranges::max(held);
  for (int step = executable.first_instructions[range.first];
       step < executable.first_instructions[range.end]; ++step) {
    setting.workspaces[step] = workspace_of(step);
    peak = std::max(peak, held[step] + setting.workspaces[step]);
  }
  const auto fits = [&](const Segment& segment) {
    return segment.pool_bytes <= room && held[segment.first] + segment.borrowed_bytes <=
                                             peak + peak / kPartsOfPeak + room / kPartsOfRoom;
  };
  for (int first = range.first, end = first; first < range.end;) {
    for (end = std::max(end, first); end < range.end; ++end) {
      if (!is_forced &&
          overfills_pool(setting, {end, end + 1, range.device}, times.is_launch_bound()))
        break;
    }
    Segment segment = longest_segment(setting, {first, end, range.device}, fits);
    first = std::max(segment.nodes.end, first + count(executable.program.pack_at(first)));
    offer(std::move(segment));
  }
  return segments;
}

}  // namespace fw
