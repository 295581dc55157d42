#include "schedule/launch/packing.h"

#include <unordered_map>

#include "ir/kernel.h"
#include "ir/lifetimes.h"
#include "schedule/dependencies.h"
#include "support/containers.h"
#include "support/range_max.h"
#include "tiling/plan.h"

namespace fw {
namespace {

// Each family of a pack adds to its code, and the greediest decides the registers of all.
constexpr int kMostFamilies = 24;
constexpr int kMostOpsInAPack = 400;
constexpr double kMostNsOfSmallLoop = 5000;
constexpr int kPacksToTry = 8;
constexpr int64_t kNegligibleBytes = 1 << 20;

struct Family {
  int ops = 0;
  int parameter_bytes = 0;      // Each member takes so many.
  bool is_small = true;         // All its members are small.
  int64_t workspace_bytes = 0;  // Each member needs about so many.
};

struct Pack {
  int position;
  int first_successor;  // The pack has to run before this position.
  std::vector<NodeId> members = {};
  std::vector<int> families = {};
  int ops = 0;
  int parameter_bytes = 0;
  int64_t allocated = 0;
  int64_t freed = 0;
  int64_t workspace_bytes = 0;
};

class Packer {
 public:
  Packer(Program& program, const Targets& targets)
      : targets_(targets),
        family_of_(sort_into_families(program)),
        plan_(plan_memory(program)),
        graph_(program),
        in_use_(graph_.size()),
        most_bytes_(plan_.peak() + plan_.peak() / 200 + kNegligibleBytes) {
    for (NodeId id = 0; id < graph_.size(); ++id) in_use_.add(id, id + 1, plan_.bytes[id]);
  }

  std::vector<Node> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) add(id);
    std::ranges::stable_sort(packs_, {}, &Pack::position);
    std::vector<NodeId> order;
    for (const Pack& pack : packs_) extend(order, pack.members);
    std::vector<Node> nodes = std::move(graph_).into_order(order);
    auto node = nodes.begin();
    for (const Pack& pack : packs_) {
      for (const NodeId member : pack.members) (node++)->is_packed = member != pack.members[0];
    }
    return nodes;
  }

 private:
  std::vector<int> sort_into_families(const Program& program) {
    std::unordered_map<std::string, int> by_structure;
    std::vector<int> family_of;
    for (const Node& node : program.nodes) {
      family_of.push_back(kNone);
      if (node.loop() == nullptr || node.has_dot()) continue;
      const Invocation exact = extract_kernel(program, node);
      const Kernel kernel = for_any_length(exact).value_or(exact).kernel;
      const auto [entry, is_new] = by_structure.emplace(kernel.structure(), count(families_));
      // A member takes a word for each buffer and symbol, its workspace, and its first block.
      if (is_new)
        families_.push_back({kernel.loop.size(), 8 * (count(kernel.buffers) + kernel.symbols + 2)});
      family_of.back() = entry->second;
      bool& is_small = families_[entry->second].is_small;
      const Target& target = targets_.of(node.loop()->device);
      const auto estimate =
          is_small ? estimate_kernel(*node.loop(), program.buffers, target) : std::nullopt;
      is_small = estimate && estimate->ns <= kMostNsOfSmallLoop;
      if (estimate) families_[entry->second].workspace_bytes = estimate->workspace_bytes;
    }
    return family_of;
  }

  [[nodiscard]] Pack alone(NodeId id) const {
    Pack pack{id, graph_.size(), {id}};
    for (const NodeId next : graph_.successors(id))
      pack.first_successor = std::min(pack.first_successor, next);
    if (family_of_[id] == kNone) return pack;
    pack.families = {family_of_[id]};
    pack.ops = families_[family_of_[id]].ops;
    pack.parameter_bytes = families_[family_of_[id]].parameter_bytes;
    pack.workspace_bytes = families_[family_of_[id]].workspace_bytes;
    for (const BufferId storage : plan_.storages.of(graph_.reads(id), graph_.writes(id))) {
      const auto [first, last] = plan_.lifetimes[storage];
      const int64_t bytes = plan_.storages.bytes(storage);
      if (first == id && !plan_.storages.is_input(storage)) pack.allocated += bytes;
      if (last == id && !plan_.storages.escapes(storage)) pack.freed += bytes;
    }
    return pack;
  }

  [[nodiscard]] bool has_room(const Pack& pack, const Pack& joining) const {
    const NodeId member = pack.members[0];
    const NodeId id = joining.members[0];
    const DeviceId device = graph_.node(id).loop()->device;
    if (graph_.node(member).loop()->device != device || graph_.epoch(member) != graph_.epoch(id) ||
        pack.parameter_bytes + joining.parameter_bytes > targets_.of(device).parameter_bytes)
      return false;
    return contains(pack.families, family_of_[id]) ||
           (count(pack.families) < kMostFamilies && pack.ops + joining.ops <= kMostOpsInAPack);
  }

  // Adds `during` to the memory in use at `position`, and `between` strictly between the two.
  // `workspace` must fit at `position` too.
  bool change_memory(int position, int64_t during, int other, int64_t between, int64_t workspace) {
    const int begin = std::min(position, other) + 1;
    const int end = std::max(position, other);
    if (in_use_.largest(position, position + 1) + during + workspace > most_bytes_ ||
        in_use_.largest(begin, end) + between > most_bytes_)
      return false;
    in_use_.add(position, position + 1, during);
    in_use_.add(begin, end, between);
    return true;
  }

  // The loop moves up to the pack, or else the pack down to the loop.
  bool try_joining(Pack& pack, const Pack& joining, int earliest) {
    if (!has_room(pack, joining)) return false;
    const int64_t workspace = pack.workspace_bytes + joining.workspace_bytes;
    const bool moves_up = earliest <= pack.position &&
                          change_memory(pack.position, joining.allocated, joining.position,
                                        joining.allocated - joining.freed, workspace);
    const bool moves_down = !moves_up && pack.first_successor > joining.position &&
                            change_memory(joining.position, pack.freed, pack.position,
                                          pack.freed - pack.allocated, workspace);
    if (!moves_up && !moves_down) return false;
    if (moves_down) pack.position = joining.position;
    pack.first_successor = std::min(pack.first_successor, joining.first_successor);
    pack.members.push_back(joining.members[0]);
    if (!contains(pack.families, joining.families[0])) pack.ops += joining.ops;
    push_unique(pack.families, joining.families[0]);
    pack.parameter_bytes += joining.parameter_bytes;
    pack.allocated += joining.allocated;
    pack.freed += joining.freed;
    pack.workspace_bytes = workspace;
    return true;
  }

  void add(NodeId id) {
    const Pack joining = alone(id);
    int earliest = 0;
    for (const NodeId before : graph_.predecessors(id))
      earliest = std::max(earliest, packs_[pack_of_[before]].position + 1);
    pack_of_.push_back(count(packs_));
    // Large loops have been placed to hide communication.
    if (graph_.node(id).is<Collective>() || graph_.node(id).is<Wait>())
      std::erase_if(open_, [](const auto& entry) { return entry.first != kNone; });
    if (const int family = family_of_[id]; family != kNone) {
      std::vector<int>& open = open_[families_[family].is_small ? kNone : family];
      // Joining its own family adds no code.
      for (const bool is_kin : {true, false}) {
        for (const int pack : open) {
          if (contains(packs_[pack].families, family) != is_kin ||
              !try_joining(packs_[pack], joining, earliest))
            continue;
          pack_of_.back() = pack;
          return;
        }
      }
      if (count(open) == kPacksToTry) open.erase(open.begin());
      open.push_back(count(packs_));
    }
    packs_.push_back(joining);
  }

  const Targets& targets_;
  std::vector<Family> families_;
  std::vector<int> family_of_;  // Indexed by node; kNone for a call or a matmul.
  MemoryPlan plan_;
  Dependencies graph_;
  RangeMax in_use_;
  int64_t most_bytes_;
  std::vector<Pack> packs_;
  std::vector<int> pack_of_;                        // Indexed by node.
  std::unordered_map<int, std::vector<int>> open_;  // Recent packs by family; kNone for small ones.
};

}  // namespace

Program pack_launches(Program program, const Targets& targets) {
  program.nodes = Packer(program, targets).run();
  return program;
}

}  // namespace fw
