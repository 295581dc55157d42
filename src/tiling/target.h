#pragma once

#include <cstdint>

#include "ir/loop.h"
#include "support/text.h"

namespace fw {

// A device, as plain data: planning for one does not need one.
struct Target {
  bool is_gpu = false;
  int architecture = 0;  // For a GPU: 90 for sm_90.
  int sms = 1;
  int threads = 1;
  int vector_bytes = 16;
  double bytes_per_ns = 1;  // Main memory, for the whole device.
  double ops_per_ns = 1;    // Simple f32 operations, for the whole device.
  double launch_ns = 0;
  double latency_ns = 0;        // Of one trip to main memory.
  int64_t cache_bytes = 0;      // What one kernel can count on finding again.
  int parameter_bytes = 32000;  // What one launch can be passed.
  int shared_bytes = 0;         // Of one multiprocessor.
  int shared_bytes_per_block = 0;
  int largest_cluster = 1;  // Blocks that can reach each other's shared memory.

  static constexpr int kPortableCluster = 8;
  static constexpr int kSharedBytesOfTheSystem = 1 << 10;  // For each block, from sm_80 on.

  [[nodiscard]] bool has_matrix_units() const { return is_gpu && architecture >= 80; }
  [[nodiscard]] bool has_warp_groups() const { return is_gpu && architecture == 90; }
  // Of halves, with sums in f32. The best kernels reach seven eighths of it.
  [[nodiscard]] double matrix_ops_per_ns() const {
    const int per_clock = architecture == 80        ? 2048
                          : architecture == 90      ? 4096
                          : architecture / 10 == 10 ? 8192
                                                    : 1024;
    return 1.68 * per_clock * sms;
  }

  // Differs between any two that differ.
  [[nodiscard]] std::string text() const {
    const auto rates = {bytes_per_ns, ops_per_ns, launch_ns, latency_ns};
    return cat(is_gpu, " ", architecture, " ", sms, " ", threads, " ", vector_bytes, " ",
               join(rates, " ", shortest_decimal), " ", cache_bytes, " ", parameter_bytes, " ",
               shared_bytes, " ", shared_bytes_per_block, " ", largest_cluster);
  }

  static Target gpu(int architecture, int multiprocessors, double bytes_per_ns, int64_t l2_bytes) {
    const int lanes_per_clock = architecture <= 80 ? 64 : 128;
    // A part of a card may have no group of 16 multiprocessors.
    const bool has_large_groups = architecture < 110 && multiprocessors >= 114;
    const int shared_kibibytes = architecture == 90   ? 228
                                 : architecture == 80 ? 164
                                 : architecture == 75 ? 64
                                 : architecture < 75  ? 96
                                                      : 100;
    const int reserved = architecture >= 80 ? kSharedBytesOfTheSystem : 0;
    return {.is_gpu = true,
            .architecture = architecture,
            .sms = multiprocessors,
            .bytes_per_ns = bytes_per_ns,
            .ops_per_ns = multiprocessors * lanes_per_clock * 1.6,
            .launch_ns = 2000,
            .latency_ns = 650,
            .cache_bytes = l2_bytes / 2,
            .shared_bytes = shared_kibibytes << 10,
            .shared_bytes_per_block = (shared_kibibytes << 10) - reserved,
            .largest_cluster = architecture < 90  ? 1
                               : has_large_groups ? 16
                                                  : kPortableCluster};
  }
  static Target h100() { return gpu(90, 132, 3000, 50 << 20); }
  static Target a100() { return gpu(80, 108, 1700, 40 << 20); }
  static Target rtx4090() { return gpu(89, 128, 900, 72 << 20); }

  static Target cpu(int threads, int vector_bytes) {
    return {.threads = threads,
            .vector_bytes = vector_bytes,
            .bytes_per_ns = 12.0 * threads,
            .ops_per_ns = 0.75 * vector_bytes * threads,
            .launch_ns = 1000,
            .cache_bytes = int64_t{threads} << 20};
  }
};

struct Targets {
  Target cpu;
  Target gpu;

  [[nodiscard]] const Target& of(DeviceId device) const { return device == kCpu ? cpu : gpu; }
};

}  // namespace fw
