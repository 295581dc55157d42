#include "schedule/collectives/overlap.h"

#include "schedule/collectives/hoisting.h"
#include "schedule/collectives/overlap_guard.h"
#include "schedule/collectives/timeline.h"
#include "support/containers.h"

namespace fw {
namespace {

// Unless the user says otherwise, the peak may rise by the larger of these.
constexpr int64_t kPartsOfPeak = 10;
constexpr int64_t kUsualRoomBytes = int64_t{256} << 20;
// Links are often slower than assumed. Where it costs no other overlap, we plan for that.
constexpr double kMargin = 3;
constexpr int kMostTries = 16;

class Overlapper {
 public:
  Overlapper(const Dependencies& graph, const OverlapGuard& windows, const Timeline& before,
             Hoisting memory, int64_t most_bytes)
      : graph_(graph),
        windows_(windows),
        before_(before),
        memory_(std::move(memory)),
        most_bytes_(most_bytes),
        waiting_(graph.size()),
        transfer_of_(graph.size(), kNone),
        on_link_(before.transfers.size()),
        latest_start_(before.transfers.size()) {
    std::vector<double> work_before = {0};
    for (NodeId id = 0; id < graph.size(); ++id) {
      work_before.push_back(work_before.back() + work_of(id));
      for (const NodeId next : graph.successors(id)) ++waiting_[next];
    }
    double deadline = work_before.back();
    for (int i = count(before.transfers) - 1; i >= 0; --i) {
      const Timeline::Transfer& transfer = before.transfers[i];
      transfer_of_[transfer.start] = transfer_of_[transfer.wait] = i;
      latest_start_[i] = deadline =
          std::min(deadline, work_before[transfer.wait]) - kMargin * transfer.on_link.length();
    }
  }

  std::vector<NodeId> run() && {
    while (epoch_end_ < graph_.size()) {
      for (const int epoch = graph_.epoch(epoch_end_);
           epoch_end_ < graph_.size() && graph_.epoch(epoch_end_) == epoch; ++epoch_end_) {
        if (waiting_[epoch_end_] == 0) release(epoch_end_);
      }
      while (memory_.next() < epoch_end_) take(choose());
    }
    return std::move(order_);
  }

 private:
  using Ranked = std::pair<int, NodeId>;

  [[nodiscard]] bool is_wait(NodeId id) const { return graph_.awaited_by(id) != kNone; }
  [[nodiscard]] double work_of(NodeId id) const {
    return is_wait(id) ? 0 : before_.nodes[id].length();
  }
  // Work that an earlier collective needs goes first.
  [[nodiscard]] Ranked ranked(NodeId id) const { return {windows_.window(id).end, id}; }
  bool fits(NodeId id) { return id == memory_.next() || memory_.peak_if_run(id) <= most_bytes_; }

  // Tells whether `id` is a wait that other work had better precede.
  [[nodiscard]] bool is_too_early(NodeId id) const {
    if (!is_wait(id)) return false;
    const Period on_link = on_link_[transfer_of_[id]];
    const bool holds_up_the_link = windows_.window(id).end < windows_.collectives();
    return clock_.now < on_link.end + (holds_up_the_link ? 0 : kMargin - 1) * on_link.length();
  }

  // Picks a ready node: the collective `needed_by`, or one that it or an earlier collective needs.
  NodeId ready_work(int needed_by) {
    for (const auto& [transfer, id] : ready_waits_) {
      if (on_link_[transfer].end > clock_.now) break;
      if (ranked(id).first <= needed_by && !is_too_early(id)) return id;
    }
    int tries = 0;
    for (const auto& [due, id] : ready_) {
      if (due > needed_by || ++tries > kMostTries) break;
      if ((transfer_of_[id] == kNone || due == needed_by) && fits(id)) return id;
    }
    return kNone;
  }

  // Picks the node that would run next if no collective were urgent.
  NodeId usual_choice() {
    if (!is_too_early(memory_.next())) return memory_.next();
    const NodeId filler = ready_work(windows_.collectives());
    if (filler != kNone) return filler;
    // The first to end costs least, and may bring more work. One that brings none can wait.
    for (const auto& [transfer, id] : ready_waits_) {
      if (transfer >= transfer_of_[memory_.next()]) break;
      if (!graph_.successors(id).empty()) return id;
    }
    return memory_.next();
  }

  NodeId choose() {
    const NodeId usual = usual_choice();
    if (started_ == count(on_link_)) return usual;
    const NodeId start = before_.transfers[started_].start;
    if (ready_.contains(ranked(start)) && memory_.allocated_by(start) == 0) return start;
    const double ns = is_wait(usual) ? std::max(0.0, on_link_[transfer_of_[usual]].end - clock_.now)
                                     : work_of(usual);
    const bool is_due = work_done_ + work_of(usual) >= latest_start_[started_];
    const bool link_may_idle = clock_.link_free <= clock_.now + kMargin * ns;
    const NodeId urgent = is_due && link_may_idle ? ready_work(started_) : kNone;
    return urgent != kNone ? urgent : usual;
  }

  void release(NodeId id) {
    is_wait(id) ? ready_waits_.emplace(transfer_of_[id], id) : ready_.insert(ranked(id));
  }

  void take(NodeId id) {
    order_.push_back(id);
    memory_.run(id);
    clock_.work(work_of(id));
    work_done_ += work_of(id);
    const int transfer = transfer_of_[id];
    if (is_wait(id)) {
      ready_waits_.erase({transfer, id});
      clock_.wait_until(on_link_[transfer].end);
    } else {
      ready_.erase(ranked(id));
      if (transfer != kNone)
        on_link_[started_++] = clock_.send(before_.transfers[transfer].on_link.length());
    }
    for (const NodeId next : graph_.successors(id)) {
      if (--waiting_[next] == 0 && next < epoch_end_) release(next);
    }
  }

  const Dependencies& graph_;
  const OverlapGuard& windows_;
  const Timeline& before_;
  Hoisting memory_;
  int64_t most_bytes_;
  std::vector<int> waiting_;
  std::vector<int> transfer_of_;  // Indexed by node, and set for starts and waits.
  std::vector<Period> on_link_;
  // For each transfer: the work done by when it must start, so that the old order never waits.
  std::vector<double> latest_start_;
  std::set<Ranked> ready_;
  std::set<Ranked> ready_waits_;  // They are ranked by transfer.
  std::vector<NodeId> order_;
  Clock clock_;
  double work_done_ = 0;
  int started_ = 0;
  NodeId epoch_end_ = 0;
};

}  // namespace

Program order_for_overlap(Program program, const Targets& targets,
                          const Communication& communication) {
  if (!communication.overlaps || !program.communicates()) return program;
  const Timeline before = estimate_timeline(program, targets, communication);
  MemoryPlan plan = plan_memory(program);
  const int64_t peak = plan.peak();
  const int64_t room =
      communication.room_bytes.value_or(std::max(peak / kPartsOfPeak, kUsualRoomBytes));
  Dependencies graph(program);
  const OverlapGuard windows(graph, program.buffers, communication);
  const std::vector<NodeId> order =
      Overlapper(graph, windows, before, Hoisting(graph, std::move(plan)), peak + room).run();
  program.nodes = std::move(graph).into_order(order);
  return program;
}

}  // namespace fw
