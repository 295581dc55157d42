#include "runtime/executor/user_launch.h"

#include <cmath>

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

constexpr double kNsToTimeOneConfig = 5e6;
constexpr int kMostTimedLaunches = 20;
constexpr int kTimedBatches = 3;

}  // namespace

UserLaunch::UserLaunch(UserKernel kernel, const std::vector<Argument>& arguments,
                       std::shared_ptr<KernelProvider> provider, GpuDevice& device, DeviceId id)
    : kernel_(std::move(kernel)), provider_(std::move(provider)), device_(device), id_(id) {
  for (int index = 0; index < count(arguments); ++index) {
    const auto is_its_grid = [&](const KernelConfig& config) {
      return contains(config.grid, index);
    };
    const auto takes_it = [&](const KernelConfig& config) {
      return std::ranges::count(config.parameters, index, &Parameter::place) > 0;
    };
    if (std::ranges::any_of(kernel_.configs, is_its_grid) &&
        std::ranges::none_of(kernel_.configs, takes_it))
      continue;
    // A spliced kernel keeps the types of its parameters, and has none turned into a constant.
    specialized_.emplace_back(index,
                              !kernel_.is_spliced && arguments[index].is(Argument::Kind::Size));
  }
}

UserLaunch::Key UserLaunch::key_of(const std::vector<int64_t>& values) const {
  Key key;
  key.reserve(specialized_.size());
  for (const auto& [index, has_magnitude] : specialized_) {
    const int64_t value = values[index];
    const int magnitude = value == 1 ? 1 : value == static_cast<int32_t>(value) ? 2 : 3;
    key.push_back(static_cast<uint8_t>((has_magnitude ? 2 * magnitude : 0) +
                                       (value % kSpecialMultiple == 0 ? 1 : 0)));
  }
  return key;
}

UserLaunch::Variants* UserLaunch::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = variants_.find(key);
  return found == variants_.end() ? nullptr : &found->second;
}

UserLaunch::Variant UserLaunch::compile(int config, const std::vector<int64_t>& values) const {
  UserBinary binary = provider_->user_kernel(kernel_, config, values, id_);
  const Launch entry{.entry = binary.name,
                     .blocks = 0,
                     .threads = binary.threads,
                     .cluster = binary.cluster,
                     .dynamic_shared_bytes = binary.shared_bytes,
                     .is_cooperative = binary.is_cooperative};
  auto module = device_.load_module(std::make_shared<Binary>(Binary{std::move(binary.image)}));
  return {std::move(binary), entry, std::move(module)};
}

void UserLaunch::build(const std::vector<int64_t>& values) {
  Variants built;
  std::string reason;
  bool can_run = false;
  for (int config = 0; config < count(kernel_.configs); ++config) {
    try {
      built.by_config.push_back(compile(config, values));
      can_run = true;
    } catch (const BuildFailed& error) {
      built.by_config.emplace_back();
      reason = error.what();
    }
  }
  if (!can_run) throw BuildFailed(reason);
  const std::lock_guard lock(mutex_);
  variants_.emplace(key_of(values), std::move(built));
}

void UserLaunch::run(const Variants& variants, int config, const UserArguments& arguments,
                     Host& host, Launcher& launcher) const {
  const auto& [binary, entry, module] = variants.by_config[config];
  std::array<int64_t, 3> grid{};
  for (size_t i = 0; i < grid.size(); ++i)
    grid[i] = arguments.values[kernel_.configs[config].grid[i]];
  if (std::ranges::min(grid) <= 0) return;

  // Two pointers follow the user's parameters: to scratch memory, and to a profiler's memory.
  std::vector<int64_t> words(binary.parameters.size() + 2);
  std::vector<TensorMap> maps(binary.tensor_maps.size());
  std::vector<void*> addresses;
  addresses.reserve(words.size());
  for (int64_t& word : words) addresses.push_back(&word);
  size_t next_map = 0;
  for (size_t i = 0; i < binary.parameters.size(); ++i) {
    const auto [kind, index, type, is_specialized] = binary.parameters[i];
    words[i] = arguments.values[index];
    if (kind == Parameter::Kind::Number && is_float(type))
      write_scalar(&words[i], type,
                   convert(Scalar::of_real(arguments.reals[index]), DType::F64, type));
    if (kind != Parameter::Kind::TensorMap) continue;
    // Its sizes and strides are the parameters that follow it.
    const TensorMapFormat& format = binary.tensor_maps[next_map];
    std::vector<int64_t> layout;
    for (const Parameter& next : std::span(binary.parameters).subspan(i + 1, 2 * format.box.size()))
      layout.push_back(arguments.values[next.place]);
    if (words[i] != 0) maps[next_map] = device_.tensor_map(id_, format, words[i], layout);
    addresses[i] = &maps[next_map++];
  }
  Ref scratch = no_ref();
  if (const int64_t bytes = binary.scratch_bytes * binary.cluster * grid[0] * grid[1] * grid[2]) {
    scratch = host.allocate(DType::U8, id_, std::array{bytes}, std::array{int64_t{1}});
    words[binary.parameters.size()] = reinterpret_cast<int64_t>(host.describe(scratch.get()).data);
  }
  module->launch(
      {entry, grid[0] * binary.cluster, addresses, id_, launcher, false, {grid[1], grid[2]}});
}

std::optional<int> UserLaunch::time_configs(const Variants& variants,
                                            const UserArguments& arguments, Host& host) const {
  if (!device_.finish_earlier_work(id_, host)) return std::nullopt;
  const auto bench = device_.bench_for_user_kernels(id_);
  std::vector<void*> copies;
  for (const auto& [data, bytes] : arguments.updated) {
    copies.push_back(bench->allocate(bytes, 0));
    if (copies.back() == nullptr) return std::nullopt;
    bench->copy(copies.back(), data, bytes);
  }
  // A kernel that reads what it writes may be valid for its first values alone, so they are put
  // back after every launch.
  const auto time_once = [&](int config, int launches) {
    const double ns = bench->nanoseconds([&] {
      for (int i = 0; i < launches; ++i) run(variants, config, arguments, host, *bench);
    });
    for (size_t i = 0; i < copies.size(); ++i)
      bench->copy(arguments.updated[i].first, copies[i], arguments.updated[i].second);
    return ns / launches;
  };
  std::pair best(HUGE_VAL, 0);
  for (int config = 0; config < count(variants.by_config); ++config) {
    if (!variants.by_config[config].module) continue;
    const double fitting = kNsToTimeOneConfig / std::max(1.0, time_once(config, 1));
    const int launches =
        copies.empty() ? static_cast<int>(std::clamp<double>(fitting, 1, kMostTimedLaunches)) : 1;
    for (int batch = 0; batch < kTimedBatches; ++batch)
      best = std::min(best, {time_once(config, launches), config});
  }
  return best.second;
}

int UserLaunch::choose_config(Variants& variants, const UserArguments& arguments, Host& host) {
  const auto can_run = [](const Variant& variant) { return variant.module != nullptr; };
  {
    // Only the driver knows if a block's threads have enough registers, and it needs a context.
    const std::lock_guard lock(mutex_);
    if (!variants.are_checked) {
      for (auto& [binary, entry, module] : variants.by_config) {
        if (module && !module->fits(entry, id_, host)) module = nullptr;
      }
    }
    variants.are_checked = true;
  }
  if (std::ranges::none_of(variants.by_config, can_run))
    fail("the Triton kernel ", kernel_.name, " asks for more threads than the GPU can give it");
  const auto first = static_cast<int>(std::ranges::find_if(variants.by_config, can_run) -
                                      variants.by_config.begin());
  if (std::ranges::count_if(variants.by_config, can_run) == 1) return first;
  std::vector<int64_t> key;
  key.reserve(kernel_.tuning_keys.size());
  for (const int index : kernel_.tuning_keys) key.push_back(arguments.values[index]);
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = variants.fastest.find(key); known != variants.fastest.end())
      return known->second;
  }
  const auto fastest = time_configs(variants, arguments, host);
  const std::lock_guard lock(mutex_);
  return fastest ? variants.fastest.emplace(key, *fastest).first->second : first;
}

void UserLaunch::launch(const UserArguments& arguments, Host& host) {
  const Key key = key_of(arguments.values);
  Variants* variants = find(key);
  if (variants == nullptr) {
    host.run_unlocked([&] { build(arguments.values); });
    variants = find(key);
  }
  run(*variants, choose_config(*variants, arguments, host), arguments, host, host);
}

}  // namespace fw
