#pragma once

#include "ir/kernel.h"
#include "ir/launch.h"
#include "tiling/plan.h"

namespace fw {

// A kernel for one specialisation key.
struct PlannedKernel {
  Kernel kernel;
  Plan plan;
  std::vector<int> members = {0};          // These members of a pack run it.
  std::vector<int64_t> symbol_units = {};  // It takes each symbol divided by its unit.
};

// One launch: a kernel, or a pack of them (horizontal fusion) in which equal ones form a family.
struct PlannedLaunch {
  std::string name;
  std::vector<PlannedKernel> families;

  [[nodiscard]] bool is_pack() const {
    return families.size() > 1 || families[0].members.size() > 1;
  }
};

// Gives the name of a kernel's launch number `stage`.
inline std::string entry_name(const std::string& kernel, int stage) {
  return stage == 0 ? kernel : kernel + "_step" + std::to_string(stage + 1);
}

struct Generated : EntryPoints {
  std::string text = {};      // This is the kernel's own code.
  std::string prologue = {};  // This goes before the preludes.
  int64_t shared_bytes = 0;   // A block declares at most so much static shared memory.
};

// A GPU launches the families of a group together, and a CPU has a group for each family.
struct GeneratedLaunch {
  struct Group {
    std::vector<int> families;
    Generated code = {};
  };
  std::vector<Generated> families;
  std::vector<Group> groups;
};

inline constexpr std::string_view kNarrowIndices = "using idx = int;\n";
inline constexpr std::string_view kWideIndices = "using idx = long long;\n";

}  // namespace fw
