// A device as plain data, so that planning for one does not need one.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/launch.h"

namespace fw {

inline constexpr int kWarp = 32;
inline constexpr int kRegistersPerSm = 65536;
// A GPU's caches look up lines, and move sectors.
inline constexpr int kGpuLineBytes = 128;
inline constexpr int kSectorBytes = 32;

// What every GPU of one compute capability has. Amounts and rates are per SM.
struct Architecture {
  int sm = 0;  // 90 for sm_90.
  int most_threads = 0;
  int shared_kib = 0;
  double ghz = 0;  // Tensor cores hold this clock under load.
  int fp32_per_clock = 0;
  int mma_per_clock = 0;      // Tensor-core operations on halves, with f32 accumulators.
  double mma_sync_share = 0;  // mma.sync reaches this share of them. 0 if we do not use it.
  bool has_wgmma = false;     // TMA feeds it.
  bool has_clusters = false;
  bool has_pdl = false;  // Programmatic dependent launch.
  bool has_vector_atomics = false;

  // Gives the latest row of the table that is no newer than `sm`, under that number.
  static Architecture of(int sm);
};

// The factors of the cost model. The defaults are an H100's, and benchmarks/fit_costs.py fits them.
struct CostFactors {
  double launch_ns = 2000;
  double latency_ns = 650;  // One trip to main memory takes this long.
  double cache_cost = 0.5;  // A byte from the cache costs this share of one from main memory.
  // Traffic, arithmetic and latency overlap, but this share of the shorter ones still shows.
  double exposed_share = 0.15;
  double saturating_share = 0.5;     // This share of the SMs can keep main memory busy.
  double pass_latency = 0.2;         // A pass over registers costs this share of latency_ns.
  double short_run_exponent = 0.45;  // It shapes the loss on runs shorter than a cache line.

  // Traffic takes so many times longer while blocks wait for a look-back, for an L2 prefetch, or
  // for their row tiles with only one, two or three blocks on an SM.
  double look_back_slowdown = 1.2;
  double prefetch_slowdown = 1.4;
  double one_block_slowdown = 1.4;
  double two_block_slowdown = 1.2;
  double three_block_slowdown = 1.06;

  // These describe one SM in a generated matmul. In their first tile, blocks fetch in step, and so
  // hit L2 more often.
  double tma_first_bytes_per_ns = 140;
  double tma_bytes_per_ns = 105;
  double cp_async_bytes_per_ns = 75;
  double load_bytes_per_ns = 42;  // This holds where some operand passes through registers.
  double shared_bytes_per_ns = 200;
  double epilogue_ops_per_ns = 95;
  double accumulators_per_ns = 60;  // Accumulators reach the epilogue's warps at this rate.
  double pipeline_start_ns = 500;
  double k_step_ns = 135;  // No step along K is shorter.

  // A library's kernel takes a fixed time, and then reaches a share of the peak.
  double library_start_ns = 2900;
  double library_tf32_start_ns = 4800;
  double library_slow_start_ns = 6800;  // This holds for FMA matmuls, attention and convolution.
  double library_matmul_share = 1 / 1.15;
  double library_memory_share = 1 / 1.15;
  double library_fma_share = 0.83;  // This holds for matmuls without tensor cores.
  double library_attention_share = 0.64;
  double library_convolution_share = 0.77;

  struct Field {
    std::string_view name;
    double CostFactors::*member;
  };
  static std::span<const Field> fields();
};

struct Target : CostFactors {
  bool is_gpu = false;
  Architecture architecture;
  int sms = 1;
  int threads = 1;  // A CPU runs so many.
  int vector_bytes = 16;
  // The rates are the whole device's: main memory, simple f32 operations, and tensor cores.
  double bytes_per_ns = 1;
  double ops_per_ns = 1;
  double mma_ops_per_ns = 0;
  int64_t cache_bytes = 0;      // A kernel can count on finding so much again.
  int parameter_bytes = 32000;  // One launch can be passed so much.
  int shared_bytes = 0;         // One SM has so much shared memory.
  int shared_bytes_per_block = 0;
  int largest_cluster = 1;

  // From sm_80 on, the system takes this much of each block's shared memory.
  static constexpr int kReservedSharedBytes = 1 << 10;

  [[nodiscard]] bool can_generate_matmuls() const { return architecture.mma_sync_share > 0; }
  // The text differs between any two targets that differ.
  [[nodiscard]] std::string text() const;

  static Target gpu(int sm, int sms, double bytes_per_ns, int64_t l2_bytes);
  static Target cpu(int threads, int vector_bytes);
  // These know one well-known card of each architecture.
  static std::vector<std::string> card_names();
  static Target card(std::string_view name);
  static Target h100() { return card("h100"); }
};

struct Targets {
  Target cpu;
  Target gpu;

  [[nodiscard]] const Target& of(DeviceId device) const { return device == kCpu ? cpu : gpu; }
};

}  // namespace fw
