#include "driver/options.h"

#include <array>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

struct Flag {
  std::string_view name;
  void (*set)(Options&, bool);
};

template <auto Member>
void assign(Options& options, bool value) {
  options.*Member = value;
}

constexpr auto kFlags = std::to_array<Flag>({
    {"check_memory", assign<&Options::check_memory>},
    {"cuda_graphs",
     [](Options& options, bool on) { options.capture = on ? Capture::Always : Capture::Never; }},
    {"eager_random", assign<&Options::eager_random>},
    {"fusion", assign<&Options::fusion>},
    {"generate_products", assign<&Options::generate_products>},
    {"mixed_reductions", assign<&Options::mixed_reductions>},
});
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
  flag->set(*this, std::get<bool>(value));
}

void Options::set_mode(const std::string& mode) {
  if (!contains(kModes, mode))
    fail("Fusewire has no mode ", quote(mode), ". The modes are: ", join(kModes, ", "));
  autotune = mode.starts_with("max-autotune");
  if (mode == "reduce-overhead") capture = Capture::Always;
  if (mode.ends_with("no-cudagraphs")) capture = Capture::Never;
}

std::string Options::text() const {
  return cat("fusion=", fusion, " eager_random=", eager_random, " mixed=", mixed_reductions,
             " check_memory=", check_memory, " products=", generate_products.has_value(),
             generate_products.value_or(false), " tf32=", allows_tf32, " autotune=", autotune,
             " capture=", static_cast<int>(capture));
}

}  // namespace fw
