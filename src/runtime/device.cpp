#include "runtime/device.h"

#include <utility>

#include "support/arithmetic.h"

namespace fw {

namespace {

template <class Visit>
void for_each_member(const CompiledKernel& compiled, std::span<const Arguments> given,
                     const Visit& visit) {
  for (const CompiledKernel::Family& family : compiled.families) {
    for (const int index : family.members) visit(family, given[index]);
  }
}

int64_t bytes_for(const CompiledKernel::Family& family, const Arguments& member) {
  constexpr int64_t kWorkspaceAlignment = 64;
  const Expr bytes = family.entries.workspace_bytes;
  const int64_t exact = bytes == 0 ? 0 : evaluate(bytes, {member.symbols});
  return ceil_quotient(exact, kWorkspaceAlignment) * kWorkspaceAlignment;
}

}  // namespace

int64_t Runnable::workspace_bytes(std::span<const Arguments> given) const {
  int64_t bytes = 0;
  for_each_member(compiled, given, [&](const auto& family, const Arguments& member) {
    for (size_t id = 0; id < member.symbols.size(); ++id)
      member.symbols[id] /= family.symbol_units[id];
    bytes += bytes_for(family, member);
  });
  return bytes;
}

void Runnable::launch(std::span<const Arguments> given, DeviceId device, Host& host,
                      std::span<char> lent) const {
  if (compiled.families.empty()) return;
  Ref workspace = no_ref();
  if (const int64_t bytes = workspace_bytes(given); bytes > 0) {
    char* next = lent.data();
    if (bytes > std::ssize(lent)) {
      workspace = host.allocate(DType::U8, device, std::array{bytes}, std::array{int64_t{1}});
      next = static_cast<char*>(host.describe(workspace.get()).data);
    }
    for_each_member(compiled, given, [&](const auto& family, const Arguments& member) {
      member.pointers.back() = std::exchange(next, next + bytes_for(family, member));
    });
  }
  if (given.size() == 1) return run(given, device, host);
  std::vector<Arguments> by_family;
  by_family.reserve(given.size());
  for_each_member(compiled, given,
                  [&](const auto&, const Arguments& member) { by_family.push_back(member); });
  run(by_family, device, host);
}

void Runnable::run(std::span<const Arguments> /*members*/, DeviceId /*device*/,
                   Launcher& /*launcher*/) const {
  bug("a kernel that was only generated cannot run");
}

}  // namespace fw
