#include "tiling/target.h"

#include "support/error.h"
#include "support/text.h"

namespace fw {
namespace {

// We have no kernel for sm_75's smaller mma.sync, nor for sm_100's tcgen05. GeForce cards run
// mma.sync at half the rate given here, but so do their libraries.
constexpr auto kArchitectures = std::to_array<Architecture>({
    // sm, threads, KiB, GHz, f32, tensor cores, mma.sync, wgmma, clusters, PDL, vector atomics
    {70, 2048, 96, 1.5, 64, 1024, 0, false, false, false, false},
    {75, 1024, 64, 1.5, 64, 1024, 0, false, false, false, false},
    {80, 2048, 164, 1.41, 64, 2048, 0.95, false, false, false, false},
    {86, 1536, 100, 1.68, 128, 1024, 0.95, false, false, false, false},
    {89, 1536, 100, 2.4, 128, 1024, 0.95, false, false, false, false},
    {90, 2048, 228, 1.68, 128, 4096, 0.5, true, true, true, true},
    {100, 2048, 228, 1.8, 128, 8192, 0.25, false, true, true, true},
    {120, 1536, 100, 2.4, 128, 1024, 0.95, false, true, true, true},
});

// The counts of simple operations are rough, and were set against this clock on every GPU.
constexpr double kGhzOfSimpleOps = 1.6;
// Smaller parts of a card may have no GPC of 16 SMs, and sm_110 and later allow no such cluster.
constexpr int kFewestSmsForLargeClusters = 114;
constexpr int kLargeCluster = 16;

struct Card {
  std::string_view name;
  int sm;
  int sms;
  double bytes_per_ns;  // A copy reaches this.
  int l2_mib;
};

constexpr auto kCards = std::to_array<Card>({{"t4", 75, 40, 280, 4},
                                             {"a100", 80, 108, 1700, 40},
                                             {"a10", 86, 72, 540, 6},
                                             {"rtx4090", 89, 128, 900, 72},
                                             {"h100", 90, 132, 3000, 50},
                                             {"b200", 100, 148, 6900, 126},
                                             {"rtx5090", 120, 170, 1600, 96}});

#define FW_FIELD(name) \
  { #name, &CostFactors::name }
constexpr auto kFields = std::to_array<CostFactors::Field>({FW_FIELD(launch_ns),
                                                            FW_FIELD(latency_ns),
                                                            FW_FIELD(cache_cost),
                                                            FW_FIELD(exposed_share),
                                                            FW_FIELD(saturating_share),
                                                            FW_FIELD(pass_latency),
                                                            FW_FIELD(short_run_exponent),
                                                            FW_FIELD(look_back_slowdown),
                                                            FW_FIELD(prefetch_slowdown),
                                                            FW_FIELD(one_block_slowdown),
                                                            FW_FIELD(two_block_slowdown),
                                                            FW_FIELD(three_block_slowdown),
                                                            FW_FIELD(tma_first_bytes_per_ns),
                                                            FW_FIELD(tma_bytes_per_ns),
                                                            FW_FIELD(cp_async_bytes_per_ns),
                                                            FW_FIELD(load_bytes_per_ns),
                                                            FW_FIELD(shared_bytes_per_ns),
                                                            FW_FIELD(epilogue_ops_per_ns),
                                                            FW_FIELD(accumulators_per_ns),
                                                            FW_FIELD(pipeline_start_ns),
                                                            FW_FIELD(k_step_ns),
                                                            FW_FIELD(library_start_ns),
                                                            FW_FIELD(library_tf32_start_ns),
                                                            FW_FIELD(library_slow_start_ns),
                                                            FW_FIELD(library_matmul_share),
                                                            FW_FIELD(library_memory_share),
                                                            FW_FIELD(library_fma_share),
                                                            FW_FIELD(library_attention_share),
                                                            FW_FIELD(library_convolution_share)});
#undef FW_FIELD
static_assert(kFields.size() * sizeof(double) == sizeof(CostFactors), "a factor is not listed");

}  // namespace

Architecture Architecture::of(int sm) {
  Architecture found = kArchitectures[0];
  for (const Architecture& row : kArchitectures) {
    if (row.sm <= sm) found = row;
  }
  found.sm = sm;
  return found;
}

std::span<const CostFactors::Field> CostFactors::fields() { return kFields; }

std::string Target::text() const {
  const auto factor = [this](const Field& field) { return shortest_decimal(this->*field.member); };
  return cat(is_gpu, " ", architecture.sm, " ", sms, " ", threads, " ", vector_bytes, " ",
             join(std::array{bytes_per_ns, ops_per_ns, mma_ops_per_ns}, " ", shortest_decimal), " ",
             cache_bytes, " ", parameter_bytes, " ", shared_bytes, " ", shared_bytes_per_block, " ",
             largest_cluster, " ", join(kFields, " ", factor));
}

Target Target::gpu(int sm, int sms, double bytes_per_ns, int64_t l2_bytes) {
  const Architecture architecture = Architecture::of(sm);
  Target target;
  target.is_gpu = true;
  target.architecture = architecture;
  target.sms = sms;
  target.bytes_per_ns = bytes_per_ns;
  target.ops_per_ns = sms * architecture.fp32_per_clock * kGhzOfSimpleOps;
  target.mma_ops_per_ns = architecture.ghz * architecture.mma_per_clock * sms;
  target.cache_bytes = l2_bytes / 2;
  target.shared_bytes = architecture.shared_kib << 10;
  target.shared_bytes_per_block = target.shared_bytes - (sm >= 80 ? kReservedSharedBytes : 0);
  if (architecture.has_clusters) {
    target.largest_cluster =
        sm < 110 && sms >= kFewestSmsForLargeClusters ? kLargeCluster : kPortableCluster;
  }
  return target;
}

Target Target::cpu(int threads, int vector_bytes) {
  Target target;
  target.threads = threads;
  target.vector_bytes = vector_bytes;
  target.bytes_per_ns = 12.0 * threads;
  target.ops_per_ns = 0.75 * vector_bytes * threads;
  target.cache_bytes = int64_t{threads} << 20;
  target.launch_ns = target.library_slow_start_ns = 1000;
  target.latency_ns = 0;
  target.cache_cost = 0.25;
  target.exposed_share = 0.3;
  target.library_fma_share = target.library_memory_share = 1;
  return target;
}

std::vector<std::string> Target::card_names() {
  std::vector<std::string> names;
  names.reserve(kCards.size());
  for (const Card& card : kCards) names.emplace_back(card.name);
  return names;
}

Target Target::card(std::string_view name) {
  const auto* found = std::ranges::find(kCards, name, &Card::name);
  if (found == kCards.end())
    fail("Fusewire knows no card ", quote(name), ". It knows: ", join(card_names(), ", "));
  return gpu(found->sm, found->sms, found->bytes_per_ns, int64_t{found->l2_mib} << 20);
}

}  // namespace fw
