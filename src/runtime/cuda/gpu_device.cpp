#include "runtime/cuda/gpu_device.h"

#include <cstring>

#include "runtime/cuda/gpu_copier.h"
#include "runtime/provider.h"
#include "support/arithmetic.h"
#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Family = CompiledKernel::Family;
using Group = CompiledKernel::Group;

int64_t checked_blocks(int64_t blocks, const Launch& entry) {
  if (blocks > INT32_MAX)
    fail(entry.entry, " needs ", blocks, " blocks, more than a GPU can launch");
  return blocks;
}

class GpuRunnable final : public Runnable {
 public:
  // `modules` has one for each group.
  GpuRunnable(CompiledKernel given, std::vector<std::shared_ptr<GpuModule>> modules,
              GpuDevice& device)
      : Runnable(std::move(given)), modules_(std::move(modules)), device_(device) {
    for (const Family& family : compiled.families)
      first_members_.push_back(first_members_.back() + count(family.members));
  }

  void run(std::span<const Arguments> members, DeviceId device, Launcher& launcher) const override {
    const bool is_pack = compiled.is_pack;
    auto module = modules_.begin();
    for (const Group& group : compiled.groups) {
      std::vector<uint64_t> table = is_pack ? table_for(group, members) : std::vector<uint64_t>();
      auto parameters = is_pack ? std::vector<void*>{table.data()} : parameters_for(members[0]);
      std::vector<TensorMap> maps = tensor_maps_for(group, members[0], device);
      if (!maps.empty()) parameters.insert(parameters.begin(), maps.data());
      bool follows = false;
      for (int stage = 0; stage < count(group.entries.launches); ++stage) {
        const Launch& entry = group.entries.launches[stage];
        const int64_t blocks = is_pack ? deal_blocks(group, stage, members, table)
                                       : evaluate(entry.blocks, {members[0].symbols});
        if (checked_blocks(blocks, entry) == 0) continue;
        const bool uses_pdl = entry.waits_by_pdl && (stage == 0 || follows);
        (*module)->launch({entry, blocks, parameters, device, launcher, uses_pdl});
        follows = true;
      }
      ++module;
    }
  }

  [[nodiscard]] bool fits(DeviceId device, Launcher& launcher) const override {
    for (size_t group = 0; group < modules_.size(); ++group) {
      for (const Launch& entry : compiled.groups[group].entries.launches) {
        if (entry.cluster > kPortableCluster && !modules_[group]->fits(entry, device, launcher))
          return false;
      }
    }
    return true;
  }

 private:
  template <class Visit>
  void for_each_member(const Group& group, std::span<const Arguments> members, Visit visit) const {
    for (const int id : group.families) {
      const Family& family = compiled.families[id];
      for (const Arguments& member : members.subspan(first_members_[id], family.members.size()))
        visit(family, member);
    }
  }

  [[nodiscard]] std::vector<void*> parameters_for(const Arguments& member) const {
    const Kernel& kernel = compiled.families[0].kernel;
    std::vector<void*> parameters;
    parameters.reserve(member.pointers.size() + member.symbols.size());
    for (int id = 0; id < count(member.pointers); ++id) {
      const bool by_value = id < count(kernel.buffers) && kernel.is_by_value(id);
      parameters.push_back(by_value ? member.pointers[id] : &member.pointers[id]);
    }
    // A 32-bit parameter takes the low half, which comes first.
    for (int64_t& symbol : member.symbols) parameters.push_back(&symbol);
    return parameters;
  }

  [[nodiscard]] std::vector<TensorMap> tensor_maps_for(const Group& group, const Arguments& member,
                                                       DeviceId device) const {
    std::vector<TensorMap> maps;
    std::vector<int64_t> numbers;
    for (const auto& [buffer, format, layout] : group.entries.tensor_maps) {
      numbers.clear();
      for (const auto* list : {&layout.sizes, &layout.strides}) {
        for (const Expr number : *list) numbers.push_back(evaluate(number, {member.symbols}));
      }
      maps.push_back(device_.tensor_map(
          device, format, reinterpret_cast<int64_t>(member.pointers[buffer]), numbers));
    }
    return maps;
  }

  [[nodiscard]] std::vector<uint64_t> table_for(const Group& group,
                                                std::span<const Arguments> members) const {
    int size = 0;
    for (const int id : group.families) size += count(compiled.families[id].members);
    std::vector<uint64_t> table(words_for_blocks(size));
    for_each_member(group, members, [&](const Family& family, const Arguments& member) {
      for (int id = 0; id < count(member.pointers); ++id) {
        table.push_back(reinterpret_cast<uintptr_t>(member.pointers[id]));
        if (id < count(family.kernel.buffers) && family.kernel.is_by_value(id))
          std::memcpy(&table.back(), member.pointers[id], size_of(family.kernel.buffers[id].dtype));
      }
      table.insert(table.end(), member.symbols.begin(), member.symbols.end());
    });
    return table;
  }

  // Writes each member's first block into the table, and returns the total number of blocks.
  int64_t deal_blocks(const Group& group, int stage, std::span<const Arguments> members,
                      std::vector<uint64_t>& table) const {
    std::vector<uint32_t> firsts = {0};
    int64_t blocks = 0;
    for_each_member(group, members, [&](const Family& family, const Arguments& member) {
      if (stage < count(family.entries.launches))
        blocks += evaluate(family.entries.launches[stage].blocks, {member.symbols});
      firsts.push_back(static_cast<uint32_t>(blocks));
    });
    std::memcpy(table.data(), firsts.data(), firsts.size() * sizeof(uint32_t));
    return blocks;
  }

  std::vector<std::shared_ptr<GpuModule>> modules_;
  GpuDevice& device_;
  std::vector<int> first_members_ = {0};  // Indexed by family.
};

}  // namespace

std::unique_ptr<Runnable> GpuDevice::load(CompiledKernel compiled) {
  std::vector<std::shared_ptr<GpuModule>> modules;
  modules.reserve(compiled.groups.size());
  for (const Group& group : compiled.groups)
    modules.push_back(modules_.find(group.binary, [&] { return load_module(group.binary); }));
  return std::make_unique<GpuRunnable>(std::move(compiled), std::move(modules), *this);
}

GpuDevice::GraphPool* GpuDevice::take_graph_pool(DeviceId device, void* stream) {
  const std::lock_guard lock(replaying_);
  auto& graph_pools = graph_pools_[device];
  const auto is_free = [](const GraphPool& graph_pool) {
    return !graph_pool.is_taken && graph_pool.pool.expired();
  };
  auto* found = std::ranges::find_if(graph_pools, [&](const GraphPool& graph_pool) {
    return !is_free(graph_pool) && graph_pool.stream == stream;
  });
  if (found == graph_pools.end()) found = std::ranges::find_if(graph_pools, is_free);
  if (found == graph_pools.end()) return nullptr;
  if (found->capture_stream == nullptr) found->capture_stream = new_stream(device);
  found->stream = stream;
  return found->is_taken.exchange(true) ? nullptr : found;
}

void GpuDevice::prepare_to_replay(KernelProvider& provider) {
  std::call_once(has_copier_, [&] {
    const Group group = provider.copy_kernel().groups.at(0);
    copier_ = std::make_shared<GpuCopier>(load_module(group.binary), group.entries.launches);
  });
}

void GpuDevice::replay(const GpuGraph& graph, std::span<const GpuCopy> before,
                       std::span<const GpuCopy> after, DeviceId device, Launcher& launcher) {
  const std::lock_guard lock(replaying_);
  copier_->copy(before, device, launcher);
  graph.launch(launcher.stream(device));
  copier_->copy(after, device, launcher);
}

}  // namespace fw
