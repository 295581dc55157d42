#include "driver/options.h"

#include <array>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

struct Flag {
  std::string_view name;
  bool Options::*member;
};

constexpr auto kFlags = std::to_array<Flag>({{"check_memory", &Options::check_memory},
                                             {"eager_random", &Options::eager_random},
                                             {"fusion", &Options::fusion},
                                             {"mixed_reductions", &Options::mixed_reductions}});
constexpr auto kModes = std::to_array<std::string_view>(
    {"default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"});

}  // namespace

void Options::set(const std::string& name, const Value& value) {
  const auto* flag = std::ranges::find(kFlags, name, &Flag::name);
  if (flag == kFlags.end()) {
    fail("Fusewire has no option ", quote(name),
         ". The options are: ", join(kFlags, ", ", [](const Flag& known) { return known.name; }));
  }
  if (const auto* other = std::get_if<std::string>(&value)) {
    fail("the option ", quote(name), " takes True or False, not ", *other);
  }
  this->*flag->member = std::get<bool>(value);
}

void Options::set_mode(const std::string& mode) {
  if (!contains(kModes, mode))
    fail("Fusewire has no mode ", quote(mode), ". The modes are: ", join(kModes, ", "));
  autotune = mode.starts_with("max-autotune");
}

}  // namespace fw
