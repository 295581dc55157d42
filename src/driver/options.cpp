#include "driver/options.h"

#include <array>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using Value = Options::Value;

// Beyond this a number of mebibytes would overflow, and no link is so fast or so late.
constexpr double kLargestNumber = 1e9;
constexpr double kSlowestLink = 1e-9;

struct Option {
  std::string_view name;
  bool (*set)(Options&, const Value&);  // Gives false if the option rejects the value.
  std::string_view takes = "True or False";
};

template <class Flag>
bool assign(Flag& flag, const Value& value) {
  const auto* given = std::get_if<bool>(&value.meaning);
  if (given != nullptr) flag = *given;
  return given != nullptr;
}

template <auto Member>
bool set_flag(Options& options, const Value& value) {
  return assign(options.*Member, value);
}

template <auto Member>
bool set_communication(Options& options, const Value& value) {
  return assign(options.communication.*Member, value);
}

bool set_capture(Options& options, const Value& value) {
  bool is_on = false;
  if (!assign(is_on, value)) return false;
  options.capture = is_on ? Capture::Always : Capture::Never;
  return true;
}

bool is_amount(double number) { return number >= 0 && number <= kLargestNumber; }

bool assign_bytes(std::optional<int64_t>& bytes, const Value& value) {
  const auto* mebibytes = std::get_if<double>(&value.meaning);
  if (mebibytes == nullptr || !is_amount(*mebibytes)) return false;
  bytes = static_cast<int64_t>(*mebibytes * (1 << 20));
  return true;
}

bool set_room(Options& options, const Value& value) {
  return assign_bytes(options.communication.room_bytes, value);
}

bool set_chunks(Options& options, const Value& value) {
  return assign_bytes(options.chunk_bytes, value);
}

bool set_link(Options& options, const Value& value) {
  const auto* pair = std::get_if<std::vector<double>>(&value.meaning);
  if (pair == nullptr || pair->size() != 2 || !std::ranges::all_of(*pair, is_amount) ||
      pair->front() < kSlowestLink)
    return false;
  options.communication.link = {pair->front(), 1000 * pair->back()};
  return true;
}

constexpr auto kOptions = std::to_array<Option>({
    {"bucket_collectives", set_communication<&Communication::buckets>},
    {"check_finite", set_flag<&Options::check_finite>},
    {"check_kernels", set_flag<&Options::check_kernels>},
    {"check_memory", set_flag<&Options::check_memory>},
    {"chunk_mib", set_chunks, "a number of mebibytes from 0 to 1e9"},
    {"cuda_graphs", set_capture},
    {"deterministic", set_flag<&Options::deterministic>},
    {"eager_random", set_flag<&Options::eager_random>},
    {"fusion", set_flag<&Options::fusion>},
    {"generate_attention", set_flag<&Options::generate_attention>},
    {"generate_products", set_flag<&Options::generate_products>},
    {"link", set_link,
     "a bandwidth in GB/s above 0 and a latency in microseconds, such as (50, 10)"},
    {"mixed_reductions", set_flag<&Options::mixed_reductions>},
    {"overlap", set_communication<&Communication::overlaps>},
    {"overlap_mib", set_room, "a number of mebibytes from 0 to 1e9"},
    {"round_partial_sums", set_flag<&Options::rounds_partial_sums>},
    {"synchronize", set_flag<&Options::synchronize>},
});
constexpr auto kModes = std::to_array<std::string_view>(
    {"default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite"});

}  // namespace

void Options::set(const std::string& name, const Value& value) {
  const auto* option = std::ranges::find(kOptions, name, &Option::name);
  if (option == kOptions.end()) {
    fail("Fusewire has no option ", quote(name), ". The options are: ", join(names(), ", "));
  }
  if (!option->set(*this, value))
    fail("the option ", quote(name), " takes ", option->takes, ", not ", value.text);
}

std::vector<std::string> Options::names() {
  std::vector<std::string> all;
  all.reserve(kOptions.size());
  for (const Option& option : kOptions) all.emplace_back(option.name);
  return all;
}

void Options::set_mode(const std::string& mode) {
  if (!contains(kModes, mode))
    fail("Fusewire has no mode ", quote(mode), ". The modes are: ", join(kModes, ", "));
  autotune = mode.starts_with("max-autotune");
  if (mode == "reduce-overhead") capture = Capture::Always;
  if (mode.ends_with("no-cudagraphs") || mode == "lite") capture = Capture::Never;
  if (mode == "lite") {
    fusion = false;
    eager_random = true;
    generate_products = false;
  }
}

std::string Options::text() const {
  const Link link = communication.link.value_or(Link{0, 0});
  return cat("fusion=", fusion, " eager_random=", eager_random, " mixed=", mixed_reductions,
             " checks=", check_memory, check_finite, check_kernels, synchronize,
             " products=", generate_products.has_value(), generate_products.value_or(false),
             " attention=", generate_attention.has_value(), generate_attention.value_or(false),
             " chunks=", chunk_bytes.value_or(-1), " rounds=", rounds_partial_sums,
             " deterministic=", deterministic, " tf32=", allows_tf32, " autotune=", autotune,
             " capture=", static_cast<int>(capture), " overlap=", communication.overlaps,
             " room=", communication.room_bytes.value_or(-1), " buckets=", communication.buckets,
             " link=", shortest_decimal(link.bytes_per_ns), " ", shortest_decimal(link.latency_ns));
}

}  // namespace fw
