#include "runtime/graphs/lives.h"

#include <numeric>

#include "support/containers.h"

namespace fw {

std::vector<std::pair<BufferId, BufferId>> definitions_in(const Executable::Instruction& step,
                                                          const Program& program) {
  if (const auto* own = std::get_if<Executable::Allocate>(&step)) return {{own->buffer, kNone}};
  // A capture cannot know if a donated input will be free, so there a claim allocates.
  if (const auto* own = std::get_if<Executable::Claim>(&step)) return {{own->buffer, kNone}};
  if (const auto* own = std::get_if<Executable::Reuse>(&step)) return {{own->buffer, own->old}};
  const auto* run = std::get_if<Executable::RunCall>(&step);
  if (run == nullptr) return {};
  const Call& call = *program.nodes[run->node].call();
  std::vector<std::pair<BufferId, BufferId>> found;
  for (const BufferId id : buffers_in(call.results)) {
    found.emplace_back(id, call.builtin() == Builtin::Join ? call.arguments[0].items[0].view.buffer
                                                           : program.buffers[id].aliases);
  }
  return found;
}

std::vector<Life> lives_in(const Executable& executable) {
  const Program& program = executable.program;
  std::vector<Life> lives(program.buffers.size());
  for (BufferId id = 0; id < count(lives); ++id) lives[id].storage = id;
  const auto note_checks = [&](const std::vector<Executable::Receive>& steps) {
    for (const Executable::Receive& step : steps) {
      if (step.is_addressed) lives[step.expected.view.buffer].is_addressed = true;
    }
  };
  note_checks(executable.inputs);
  for (int index = 0; index < count(executable.instructions); ++index) {
    const Executable::Instruction& instruction = executable.instructions[index];
    const auto* call = std::get_if<Executable::RunCall>(&instruction);
    for (const auto& [id, shared] : definitions_in(instruction, program)) {
      lives[id].defined_at = index;
      lives[id].may_be_given = call == nullptr || call->takes_result;
      if (shared != kNone) lives[id].storage = lives[shared].storage;
    }
    if (const auto* free = std::get_if<Executable::Free>(&instruction))
      lives[free->buffer].freed_at = index;
    if (call == nullptr) continue;
    note_checks(call->results);
    if (!program.nodes[call->node].is<OpaqueCall>()) continue;
    for (const BufferId id : program.reads(program.nodes[call->node]))
      lives[lives[id].storage].is_private = false;
  }
  for (const Life& life : lives) {
    int& last = lives[life.storage].storage_freed_at;
    last = std::max(last, life.freed_at);
  }
  return lives;
}

std::vector<int64_t> bytes_held(const Executable& executable, const std::vector<Life>& lives,
                                const SizeOf& value_of) {
  const int size = count(executable.instructions);
  std::vector<int64_t> held(size + 2);
  const auto end_of = [&](BufferId id) { return std::min(lives[id].storage_freed_at, size) + 1; };
  for (BufferId id = 0; id < count(lives); ++id) {
    const Buffer& buffer = executable.program.buffers[id];
    int first = lives[id].defined_at + 1;
    if (lives[id].storage != id || (first == 0 && !buffer.is_donated)) continue;
    if (buffer.reuses != kNone) first = std::max(first, end_of(lives[buffer.reuses].storage));
    const int64_t bytes = buffer.bytes(value_of);
    held[std::min(first, end_of(id))] += bytes;
    held[end_of(id)] -= bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  held.pop_back();
  return held;
}

std::vector<Tenant> share_memory(std::vector<BufferId>& owners, int end, const Program& program,
                                 const std::vector<Life>& lives, const SizeOf& value_of) {
  struct Block {
    BufferId owner;
    int64_t bytes;
    std::vector<BufferId> users;
  };
  std::vector<Block> wanted;
  wanted.reserve(owners.size());
  for (const BufferId id : owners)
    wanted.push_back({id, program.buffers[id].bytes(value_of), {id}});
  const auto may_move = [&](BufferId id) {
    return lives[id].is_private && lives[id].storage_freed_at < end;
  };
  std::ranges::stable_sort(wanted, {}, [&](const Block& block) {
    return std::pair(may_move(block.owner), -block.bytes);
  });
  std::vector<Block> blocks;
  std::vector<Tenant> tenants;
  for (Block& own : wanted) {
    const BufferId id = own.owner;
    const auto is_apart = [&](BufferId user) {
      return lives[id].storage_freed_at < lives[user].defined_at ||
             (may_move(user) && lives[user].storage_freed_at < lives[id].defined_at);
    };
    const auto has_room = [&](const Block& block) {
      return block.bytes >= own.bytes &&
             program.buffers[block.owner].dtype == program.buffers[id].dtype &&
             std::ranges::all_of(block.users, is_apart);
    };
    const auto found = may_move(id) ? std::ranges::find_if(blocks, has_room) : blocks.end();
    if (found == blocks.end()) {
      blocks.push_back(std::move(own));
    } else {
      found->users.push_back(id);
      tenants.push_back({id, found->owner});
    }
  }
  owners.clear();
  for (const Block& block : blocks) owners.push_back(block.owner);
  return tenants;
}

}  // namespace fw
