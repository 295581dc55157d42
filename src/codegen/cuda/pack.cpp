#include "codegen/cuda/pack.h"

#include "codegen/body.h"
#include "codegen/cuda/generate.h"
#include "support/containers.h"
#include "tiling/gpu/cost.h"

namespace fw {
namespace {

// Above this, the size of a block limits the registers of its threads.
constexpr int kLargestFreeBlock = 256;

struct PackedFamily {
  const PlannedKernel* planned;
  const Generated* code;
};

int words_for_arguments(const Kernel& kernel) { return count(kernel.buffers) + 1 + kernel.symbols; }

std::string arguments_of(const Kernel& kernel) {
  std::vector<std::string> arguments;
  for (BufferId id = 0; id < count(kernel.buffers); ++id) {
    const std::string tag = tag_of(kernel.buffers[id].dtype);
    arguments.push_back(
        cat(kernel.is_by_value(id) ? "fw::Bits<" : "fw::pointer<", tag, ">(words[", id, "])"));
  }
  arguments.push_back(cat("fw::pointer<char>(words[", arguments.size(), "])"));
  for (int id = 0; id < kernel.symbols; ++id)
    arguments.push_back(cat("idx(words[", arguments.size(), "])"));
  return join(arguments, ", ");
}

void write_entry(Writer& out, const Launch& entry, int stage, const std::string& scope,
                 std::span<const PackedFamily> families) {
  int members = 0;
  int words = 0;
  for (const auto& [planned, code] : families) {
    members += count(planned->members);
    words += count(planned->members) * words_for_arguments(planned->kernel);
  }
  // One family's occupancy bound could starve another of registers.
  const int wanted = as<GpuMapping>(families[0].planned->plan.tiling)->blocks_per_sm;
  const bool asks = wanted == 1 || (wanted > 1 && families.size() == 1 && stage == 0);
  out.open("FW_KERNEL(", entry.threads, asks ? cat(", ", wanted) : "", ") ", entry.entry,
           "(const FW_CONSTANT fw::Table<", members, ", ", words, "> table)");
  if (entry.waits_by_pdl) out.line("fw::pdl_wait();");
  if (entry.waits_by_pdl && families[0].planned->kernel.starts_next)
    out.line("fw::pdl_launch_dependents();");
  out.line("const fw::u32 member = table.member_of(fw::block_index());");
  out.line("const fw::u32 block = fw::block_index() - table.first_block[member];");
  members = words = 0;
  for (int family = 0; family < count(families); ++family) {
    const auto& [planned, code] = families[family];
    const int width = words_for_arguments(planned->kernel);
    if (stage < count(code->launches)) {
      const Launch& own = code->launches[stage];
      out.open("if (member < ", members + count(planned->members), ")");
      if (own.threads < entry.threads)
        out.line("if (fw::thread_index() >= ", own.threads, ") return fw::leave_block();");
      out.line("const fw::u64* words = table.words + ", words, " + (member - ", members, ") * ",
               width, ";");
      out.line("return ", scope, family, "::", own.entry, "(", arguments_of(planned->kernel),
               ", block);");
      out.close();
    }
    members += count(planned->members);
    words += count(planned->members) * width;
  }
  out.close();
}

// Launch k runs launch k of each member that has one. Its blocks are left for the runtime to count.
Generated join_families(const std::string& name, std::span<const PackedFamily> families) {
  const std::string scope = name + "_family";
  Generated pack;
  pack.prologue = kNarrowIndices;
  for (int family = 0; family < count(families); ++family) {
    const Generated& code = *families[family].code;
    pack.text += cat("namespace ", scope, family, " {\n", code.text, "}\n");
    if (code.prologue == kWideIndices) pack.prologue = kWideIndices;
    for (int stage = 0; stage < count(code.launches); ++stage) {
      if (stage == count(pack.launches)) {
        pack.launches.push_back(code.launches[stage]);
        pack.launches.back().entry = entry_name(name, stage);
      }
      Launch& joint = pack.launches[stage];
      joint.threads = std::max(joint.threads, code.launches[stage].threads);
      joint.waits_by_pdl &= code.launches[stage].waits_by_pdl;
      joint.dynamic_shared_bytes =
          std::max(joint.dynamic_shared_bytes, code.launches[stage].dynamic_shared_bytes);
    }
  }
  Writer out;
  for (int stage = 0; stage < count(pack.launches); ++stage)
    write_entry(out, pack.launches[stage], stage, scope, families);
  pack.text += out.text();
  return pack;
}

// Shared memory for tiles lowers occupancy, so only families with equal resources share a launch.
void add_to_a_group(GeneratedLaunch& pack, int id) {
  const auto resources_of = [&](int family) {
    const Launch& first = pack.families[family].launches[0];
    return std::tuple(std::max(kLargestFreeBlock, first.threads), first.cluster,
                      first.dynamic_shared_bytes);
  };
  const auto has_room = [&](const GeneratedLaunch::Group& group) {
    int64_t shared = pack.families[id].shared_bytes;
    for (const int other : group.families) shared += pack.families[other].shared_bytes;
    const bool has_tiles = pack.families[id].launches[0].dynamic_shared_bytes > 0;
    return shared <= (has_tiles ? kDeclaredBesideTiles : kMostDeclaredBytes) &&
           resources_of(group.families[0]) == resources_of(id);
  };
  const auto group = std::ranges::find_if(pack.groups, has_room);
  group == pack.groups.end() ? pack.groups.push_back({{id}}) : group->families.push_back(id);
}

}  // namespace

GeneratedLaunch generate_pack(const PlannedLaunch& pack) {
  GeneratedLaunch made;
  for (const PlannedKernel& family : pack.families) {
    made.families.push_back(generate_cuda(family.kernel, family.plan, Linkage::Part));
    add_to_a_group(made, count(made.families) - 1);
  }
  int launches = 0;
  for (auto& [members, code] : made.groups) {
    std::vector<PackedFamily> packed;
    packed.reserve(members.size());
    for (const int id : members) packed.push_back({&pack.families[id], &made.families[id]});
    code = join_families(launches == 0 ? pack.name : cat(pack.name, "_", launches), packed);
    launches += count(code.launches);
  }
  return made;
}

Generated generate_copy_kernel() {
  constexpr int kThreads = CopyKernel::kThreads;
  Generated code;
  code.prologue = kWideIndices;
  for (const int capacity : CopyKernel::kCapacities) {
    code.launches.push_back({cat("fw_copy_up_to_", capacity), 0, kThreads});
    code.text +=
        cat("FW_KERNEL(", kThreads, ") ", code.launches.back().entry,
            "(const FW_CONSTANT fw::Table<", capacity, ", ", CopyKernel::kWordsPerCopy * capacity,
            "> table) {\n  fw::copy_ranges<", kThreads, ", ", CopyKernel::kTrips, ">(table);\n}\n");
  }
  return code;
}

}  // namespace fw
