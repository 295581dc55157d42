#include "ir/call_kinds.h"

#include <algorithm>
#include <array>
#include <span>

namespace fw {
namespace {

constexpr auto kBuiltins = std::to_array<std::string_view>(
    {"none", "identity", "join", "invoke", "cond", "while", "stacked_while", "scan"});
constexpr auto kCollectives = std::to_array<std::string_view>(
    {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"});

template <class Enum>
std::optional<Enum> named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view name_of(Builtin builtin) { return kBuiltins[static_cast<size_t>(builtin)]; }

std::optional<Builtin> builtin_named(std::string_view name) {
  return named<Builtin>(kBuiltins, name);
}

std::string_view name_of(Collective::Kind kind) { return kCollectives[static_cast<size_t>(kind)]; }

std::optional<Collective::Kind> collective_named(std::string_view name) {
  return named<Collective::Kind>(kCollectives, name);
}

std::pair<std::string_view, std::string_view> words_of(const CallKind& kind) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, std::variant_size_v<CallKind>>
      kWords = {{{"library", ""},
                 {"library", "matmul"},
                 {"library", "convolution"},
                 {"library", "attention"},
                 {"fallback", ""},
                 {"service", ""},
                 {"service", ""},
                 {"user", ""},
                 {"collective", ""},
                 {"wait", ""}}};
  auto words = kWords[kind.index()];
  if (const auto* host = as<HostCall>(kind); host != nullptr && host->builtin != Builtin::None)
    words.second = name_of(host->builtin);
  return words;
}

std::vector<std::pair<std::string_view, bool*>> flags_of(CallKind& kind, Hazards& hazards) {
  std::vector<std::pair<std::string_view, bool*>> flags;
  if (auto* own = as<MatmulCall>(kind))
    flags = {{"adds", &own->has_addend},
             {"plain", &own->has_loop_form},
             {"tf32", &own->allows_tf32},
             {"grouped", &own->is_grouped},
             {"scaled", &own->is_scaled}};
  if (auto* own = as<ConvolutionCall>(kind))
    flags = {{"backward", &own->is_backward}, {"transposed", &own->is_transposed}};
  if (auto* own = as<AttentionCall>(kind)) {
    flags = {{"backward", &own->is_backward},
             {"causal", &own->is_causal},
             {"heads_inside", &own->has_heads_inside},
             {"groups", &own->can_group_heads},
             {"bias", &own->has_bias},
             {"mma_sync", &own->uses_mma_sync},
             {"general", &own->is_general}};
  }
  if (auto* own = as<OpaqueCall>(kind))
    flags = {{"custom", &own->is_custom}, {"stateful", &own->has_hidden_state}};
  flags.insert(flags.end(), {{"unsafe", &hazards.is_tagged_unsafe},
                             {"random", &hazards.is_random},
                             {"communicates", &hazards.may_communicate}});
  return flags;
}

}  // namespace fw
