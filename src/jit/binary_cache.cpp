#include "jit/binary_cache.h"

#include <set>
#include <sstream>

#include "support/containers.h"
#include "support/disk_cache.h"
#include "support/hash.h"
#include "support/text.h"

namespace fw {
namespace {

constexpr auto kNamespace = disk_cache::Namespace::Kernels;

using Codes = std::vector<const Generated*>;

std::string source_of(const Generated& code) { return code.prologue + code.text; }

// Variants of one kernel have one name, so they cannot share a translation unit.
void add_to_a_unit(std::vector<Codes>& units, const Generated& code) {
  const auto goes_with = [&](const Generated* other) {
    return other->prologue == code.prologue &&
           std::ranges::none_of(code.launches, [&](const Launch& launch) {
             return std::ranges::count(other->launches, launch.entry, &Launch::entry) > 0;
           });
  };
  const auto unit = std::ranges::find_if(
      units, [&](const Codes& members) { return std::ranges::all_of(members, goes_with); });
  unit == units.end() ? units.push_back({&code}) : unit->push_back(&code);
}

}  // namespace

std::optional<std::string> recall_made(const std::string& source, const std::string& machine,
                                       const std::string& identity) {
  const auto stored = disk_cache::load(kNamespace, machine + source);
  if (!stored) return std::nullopt;
  const size_t end = stored->find('\0');
  const bool serves = identity.empty() || stored->compare(0, end, identity) == 0 ||
                      disk_cache::is_supplied(kNamespace, machine + source);
  return serves ? std::optional(stored->substr(end + 1)) : std::nullopt;
}

void remember_made(const std::string& source, const std::string& machine,
                   const std::string& identity, const std::string& made) {
  disk_cache::store(kNamespace, machine + source, identity + '\0' + made);
}

std::string packed(const Binary& binary) {
  return cat(binary.registers, " ", binary.spilled_bytes, "\n", binary.image);
}

Binary unpacked(std::string_view text) {
  const size_t end = text.find('\n');
  Binary binary{std::string(text.substr(end + 1))};
  std::istringstream(std::string(text.substr(0, end))) >> binary.registers >> binary.spilled_bytes;
  return binary;
}

std::vector<std::shared_ptr<const Binary>> BinaryCache::find(
    std::span<const Generated* const> codes, const Compiler& compiler) {
  std::vector<Codes> units;
  std::set<std::string> wanted;
  std::optional<std::string> identity;
  const std::string machine = compiler.machine();
  const bool skips_memory = !machine.empty() && disk_cache::is_bundling();
  for (const Generated* code : codes) {
    if ((!skips_memory && known(*code)) || !wanted.insert(source_of(*code)).second) continue;
    if (!identity) identity = compiler.identity();
    if (machine.empty() || !recall(*code, machine, *identity)) add_to_a_unit(units, *code);
  }
  for (const Codes& unit : units) build(unit, identity.value_or(""), compiler);
  std::vector<std::shared_ptr<const Binary>> found;
  found.reserve(codes.size());
  for (const Generated* code : codes) found.push_back(known(*code));
  return found;
}

// On disk a kernel's source leads to the name of its unit, and that to the unit's source and
// binary. The name is only a hash, so the unit must show that it holds the kernel.
bool BinaryCache::recall(const Generated& code, const std::string& machine,
                         const std::string& identity) {
  const auto name = recall_made(source_of(code), machine, identity);
  if (!name) return false;
  const std::lock_guard lock(mutex_);
  if (!recalled_.contains(*name) || disk_cache::is_bundling()) {
    const auto stored = disk_cache::load(kNamespace, machine + *name);
    if (!stored) return false;
    const size_t end = stored->find('\0');
    recalled_[*name] = {
        stored->substr(0, end),
        std::make_shared<Binary>(unpacked(std::string_view(*stored).substr(end + 1)))};
  }
  const auto& [source, binary] = recalled_[*name];
  if (!source.starts_with(code.prologue) || source.find(code.text) == std::string::npos)
    return false;
  binaries_.emplace(source_of(code), binary);
  return true;
}

void BinaryCache::build(std::span<const Generated* const> codes, const std::string& identity,
                        const Compiler& compiler) {
  Generated unit;
  unit.prologue = codes[0]->prologue;
  for (const Generated* code : codes) {
    unit.text += code->text;
    extend(unit.launches, code->launches);
  }
  const auto binary = std::make_shared<const Binary>(compiler.compile(unit));
  if (const std::string machine = compiler.machine(); !machine.empty()) {
    const std::string name = digest_of(identity + source_of(unit));
    disk_cache::store(kNamespace, machine + name, source_of(unit) + '\0' + packed(*binary));
    for (const Generated* code : codes) remember_made(source_of(*code), machine, identity, name);
  }
  const std::lock_guard lock(mutex_);
  for (const Generated* code : codes) binaries_.emplace(source_of(*code), binary);
}

std::shared_ptr<const Binary> BinaryCache::known(const Generated& code) {
  const std::lock_guard lock(mutex_);
  const auto found = binaries_.find(source_of(code));
  return found == binaries_.end() ? nullptr : found->second;
}

}  // namespace fw
