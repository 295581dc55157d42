#include "runtime/cuda/gpu_device.h"

#include <cstring>

#include "codegen/cuda/generate.h"
#include "codegen/cuda/pack.h"
#include "runtime/cuda/gpu_copier.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "tiling/gpu/cost.h"

namespace fw {
namespace {

// Above this, the size of a block limits the registers of its threads.
constexpr int kLargestFreeBlock = 256;

struct Family {
  Kernel kernel;
  Generated code;
  int first_member;
  int members;
};

// Families that share their launches.
struct Group {
  std::vector<int> families;
  Generated code = {};
  std::shared_ptr<GpuModule> module = {};
};

bool is_pack(const PlannedLaunch& launch_plan) {
  return launch_plan.families.size() > 1 || launch_plan.families[0].members > 1;
}

int64_t checked_blocks(int64_t blocks, const Launch& entry) {
  if (blocks > INT32_MAX)
    fail(entry.entry, " needs ", blocks, " blocks, more than a GPU can launch");
  return blocks;
}

class GpuRunnable final : public Runnable {
 public:
  GpuRunnable(const PlannedLaunch& launch_plan, GpuDevice* device)
      : device_(device), is_pack_(is_pack(launch_plan)) {
    int members = 0;
    for (const auto& [kernel, plan, size] : launch_plan.families) {
      families_.push_back({kernel,
                           generate_cuda(kernel, plan, is_pack_ ? Linkage::Part : Linkage::Entry),
                           members, size});
      workspace_bytes.push_back(families_.back().code.workspace_bytes);
      members += size;
      add_to_a_group(count(families_) - 1);
    }
    for (Group& group : groups) {
      std::vector<PackedFamily> packed;
      for (const int id : group.families)
        packed.push_back({&launch_plan.families[id], &families_[id].code});
      const std::string name =
          code.empty() ? launch_plan.name : cat(launch_plan.name, "_", launches);
      group.code = is_pack_ ? generate_pack(name, packed) : families_[0].code;
      code += group.code.text;
      launches += count(group.code.launches);
    }
  }

  void run(std::span<const Arguments> members, DeviceId device, Launcher& launcher) const override {
    for (const Group& group : groups) {
      const auto bounds = group.module->checks_bounds ? bounds_of(members) : std::vector<char*>();
      std::vector<uint64_t> table = is_pack_ ? table_for(group, members) : std::vector<uint64_t>();
      auto parameters = is_pack_ ? std::vector<void*>{table.data()} : parameters_for(members[0]);
      std::vector<TensorMap> maps = tensor_maps_for(group, members[0], device);
      if (!maps.empty()) parameters.insert(parameters.begin(), maps.data());
      const size_t first_bytes =
          std::max({sizeof(uint64_t), std::span(table).size_bytes(), std::span(maps).size_bytes()});
      bool follows = false;
      for (int stage = 0; stage < count(group.code.launches); ++stage) {
        const Launch& entry = group.code.launches[stage];
        const int64_t blocks = is_pack_ ? deal_blocks(group, stage, members, table)
                                        : evaluate(entry.blocks, {members[0].symbols});
        if (checked_blocks(blocks, entry) == 0) continue;
        group.module->launch({entry,
                              blocks,
                              parameters,
                              device,
                              launcher,
                              bounds,
                              entry.waits_by_pdl && (stage == 0 || follows),
                              {1, 1},
                              first_bytes});
        follows = true;
      }
    }
  }

  [[nodiscard]] bool fits(DeviceId device, Launcher& launcher) const override {
    return std::ranges::all_of(groups, [&](const Group& group) {
      return std::ranges::all_of(group.code.launches, [&](const Launch& entry) {
        return entry.cluster <= kPortableCluster || group.module->fits(entry, device, launcher);
      });
    });
  }

  std::vector<Group> groups;

 private:
  void add_to_a_group(int id) {
    const auto block_of = [&](int family) {
      return std::max(kLargestFreeBlock, families_[family].code.launches[0].threads);
    };
    // Tiles take the room of other blocks, so only families that have the same share a launch.
    const auto resources_of = [&](int family) {
      const Launch& first = families_[family].code.launches[0];
      return std::tuple(block_of(family), first.cluster, first.dynamic_shared_bytes);
    };
    const auto has_room = [&](const Group& group) {
      int64_t shared = families_[id].code.shared_bytes;
      for (const int other : group.families) shared += families_[other].code.shared_bytes;
      const bool has_tiles = families_[id].code.launches[0].dynamic_shared_bytes > 0;
      return shared <= (has_tiles ? kDeclaredBesideTiles : kMostDeclaredBytes) &&
             resources_of(group.families[0]) == resources_of(id);
    };
    const auto group = std::ranges::find_if(groups, has_room);
    group == groups.end() ? groups.push_back({{id}}) : group->families.push_back(id);
  }

  template <class Visit>
  void for_each_member(const Group& group, std::span<const Arguments> members, Visit visit) const {
    for (const int id : group.families) {
      const Family& family = families_[id];
      for (const Arguments& member : members.subspan(family.first_member, family.members))
        visit(family, member);
    }
  }

  [[nodiscard]] std::vector<void*> parameters_for(const Arguments& member) const {
    const Kernel& kernel = families_[0].kernel;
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
    for (const auto& [buffer, format, layout] : group.code.tensor_maps) {
      numbers.clear();
      for (const auto* list : {&layout.sizes, &layout.strides}) {
        for (const Expr number : *list) numbers.push_back(evaluate(number, {member.symbols}));
      }
      maps.push_back(device_->tensor_map(
          device, format, reinterpret_cast<int64_t>(member.pointers[buffer]), numbers));
    }
    return maps;
  }

  [[nodiscard]] std::vector<uint64_t> table_for(const Group& group,
                                                std::span<const Arguments> members) const {
    int size = 0;
    for (const int id : group.families) size += families_[id].members;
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

  // Writes each member's first block into the table, and returns how many there are in all.
  int64_t deal_blocks(const Group& group, int stage, std::span<const Arguments> members,
                      std::vector<uint64_t>& table) const {
    std::vector<uint32_t> firsts = {0};
    int64_t blocks = 0;
    for_each_member(group, members, [&](const Family& family, const Arguments& member) {
      if (stage < count(family.code.launches))
        blocks += evaluate(family.code.launches[stage].blocks, {member.symbols});
      firsts.push_back(static_cast<uint32_t>(blocks));
    });
    std::memcpy(table.data(), firsts.data(), firsts.size() * sizeof(uint32_t));
    return blocks;
  }

  [[nodiscard]] std::vector<char*> bounds_of(std::span<const Arguments> members) const {
    std::vector<char*> bounds;
    const auto add = [&](const Family& family, const Arguments& member) {
      const auto& buffers = family.kernel.buffers;
      for (int id = 0; id < count(member.pointers); ++id) {
        const Expr bytes = id < count(buffers)
                               ? buffers[id].layout.numel() * size_of(buffers[id].dtype)
                               : family.code.workspace_bytes;
        bounds.push_back(static_cast<char*>(member.pointers[id]));
        bounds.push_back(bounds.back() + evaluate(bytes, {member.symbols}));
      }
    };
    for (const Group& group : groups) for_each_member(group, members, add);
    return bounds;
  }

  GpuDevice* device_;  // Null if it is not to run.
  bool is_pack_;
  std::vector<Family> families_;
};

// The same recipe with more registers for each thread. With no limit, the assembler chooses one
// itself, and at times spills a little to meet it.
std::optional<PlannedLaunch> with_fewer_blocks(PlannedLaunch launch_plan) {
  int& blocks_per_sm = as<GpuMapping>(launch_plan.families[0].plan.tiling)->blocks_per_sm;
  if (blocks_per_sm == 1) return std::nullopt;
  blocks_per_sm = blocks_per_sm == 0 || is_pack(launch_plan) ? 1 : blocks_per_sm - 1;
  return launch_plan;
}

}  // namespace

std::string gpu_code_of(const PlannedLaunch& launch_plan) {
  return GpuRunnable(launch_plan, nullptr).code;
}

std::string GpuDevice::library_of(std::vector<ScalarFunction> functions) {
  sort_unique(functions);
  const std::lock_guard lock(mutex_);
  std::string& library = libraries_[functions];
  if (library.empty() && !functions.empty()) library = compile_library(functions);
  return library;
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

const GpuCopier& GpuDevice::copier() {
  std::call_once(has_copier_, [&] {
    const Generated code = GpuCopier::code();
    copier_ = std::make_shared<GpuCopier>(modules_.find({&code, 1}, toolchain())[0]);
  });
  return *copier_;
}

void GpuDevice::replay(const GpuGraph& graph, std::span<const GpuCopy> before,
                       std::span<const GpuCopy> after, DeviceId device, Launcher& launcher) {
  const GpuCopier& copies = copier();
  const std::lock_guard lock(replaying_);
  copies.copy(before, device, launcher);
  graph.launch(launcher.stream(device));
  copies.copy(after, device, launcher);
}

Runnables GpuDevice::build(std::span<const PlannedLaunch> batch) {
  std::vector<std::unique_ptr<GpuRunnable>> drafts;
  std::vector<Generated> codes;
  for (const PlannedLaunch& launch_plan : batch) {
    drafts.push_back(std::make_unique<GpuRunnable>(launch_plan, this));
    for (const Group& group : drafts.back()->groups) codes.push_back(group.code);
  }
  const auto modules = modules_.find(codes, toolchain());
  auto module = modules.begin();
  Runnables built;
  for (auto& draft : drafts) {
    for (Group& group : draft->groups) {
      group.module = *module++;
      draft->registers = std::max(draft->registers, group.module->registers);
      draft->spilled_bytes += group.module->spilled_bytes;
    }
    const auto roomier =
        draft->spilled_bytes > 0 ? with_fewer_blocks(batch[built.size()]) : std::nullopt;
    built.push_back(roomier ? std::move(build({&*roomier, 1})[0]) : std::move(draft));
  }
  return built;
}

}  // namespace fw
