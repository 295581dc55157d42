#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/cuts.h"
#include "ir/link.h"

namespace fw {

// What a user may pass as torch.compile(options={...}).
struct Options {
  // Off, each operator runs as kernels of its own. Results agree outside sums of many terms.
  bool fusion = true;
  // On, PyTorch runs the random operators, so they draw the numbers that eager draws.
  bool eager_random = false;
  // Off, reductions along rows and along columns never share a kernel.
  bool mixed_reductions = true;
  // On, each allocation and free is compared with the plan as the program runs.
  bool check_memory = false;
  // On, each launch is waited for, has its results checked for NaN and infinity, or is compared
  // with the interpreter.
  bool synchronize = false;
  bool check_finite = false;
  bool check_kernels = false;
  // On, each matmul that can be generated is. Off, none is. Unset, the estimates decide.
  std::optional<bool> generate_products;
  std::optional<bool> generate_attention;  // It means the same.
  // The option chunk_mib sets this. Larger temporaries are computed in chunks of about this size.
  std::optional<int64_t> chunk_bytes;
  // On, an early gradient in bfloat16 may be rounded between two chunks.
  bool rounds_partial_sums = true;
  // This was PyTorch's setting when the function was traced.
  bool allows_tf32 = false;
  // On, equal inputs give equal bits, as under torch.use_deterministic_algorithms.
  bool deterministic = false;
  // A graph that is being saved builds every kernel that a later call can need.
  enum class Saving : uint8_t { No, IsBeingSaved, WasSaved };
  Saving saving = Saving::No;
  // The mode sets this. On, plans with close estimates are timed on the device.
  bool autotune = false;
  // The mode sets this, or the option cuda_graphs.
  Capture capture = Capture::IfLaunchBound;
  // The options overlap, overlap_mib, bucket_collectives and link set this.
  Communication communication;

  struct Value {
    std::variant<std::monostate, bool, double, std::vector<double>> meaning;
    std::string text;  // The value as the user wrote it.
  };
  // Throws Error, listing what is valid, for an unknown name or value.
  void set(const std::string& name, const Value& value);
  [[nodiscard]] static std::vector<std::string> names();
  // Throws Error unless `mode` is one of torch.compile's modes.
  void set_mode(const std::string& mode);
  // Gives a text that differs between any two sets of options that differ.
  [[nodiscard]] std::string text() const;
};

}  // namespace fw
