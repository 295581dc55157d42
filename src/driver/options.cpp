#include "driver/options.h"

#include <array>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

struct Flag {
  std::string_view name;
  bool Options::*member;  // Null for the one that sets `capture`.
};

constexpr auto kFlags = std::to_array<Flag>({{"check_memory", &Options::check_memory},
                                             {"cuda_graphs", nullptr},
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
  if (flag->member != nullptr) {
    this->*flag->member = std::get<bool>(value);
  } else {
    capture = std::get<bool>(value) ? Capture::Always : Capture::Never;
  }
}

void Options::set_mode(const std::string& mode) {
  if (!contains(kModes, mode))
    fail("Fusewire has no mode ", quote(mode), ". The modes are: ", join(kModes, ", "));
  autotune = mode.starts_with("max-autotune");
  if (mode == "reduce-overhead") capture = Capture::Always;
  if (mode.ends_with("no-cudagraphs")) capture = Capture::Never;
}

std::string Options::text() const {
  const auto setting = [&](const Flag& flag) {
    return cat(flag.name, "=",
               flag.member != nullptr ? this->*flag.member : static_cast<int>(capture));
  };
  return cat(join(kFlags, " ", setting), " autotune=", autotune);
}

}  // namespace fw
