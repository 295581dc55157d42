// A kernel as the runtime gets it: plain data, with no plan and no compiler behind it.
#pragma once

#include <memory>

#include "ir/kernel.h"
#include "ir/launch.h"

namespace fw {

// A cubin, or a shared library for the CPU. It may hold several kernels.
struct Binary {
  std::string image;
  // The assembler reports these, for the entry point that needs most.
  int registers = 0;
  int spilled_bytes = 0;
};

// One variant of a kernel, or of a pack of horizontally fused kernels.
struct CompiledKernel {
  // The members of a family run the same code on different arguments.
  struct Family {
    Kernel kernel;
    std::vector<int> members;           // These index the launch's arguments.
    std::vector<int64_t> symbol_units;  // It takes each symbol divided by its unit.
    EntryPoints entries = {};
    double work_ns = 0;  // One CPU thread would take so long at the traced sizes.
  };
  // The families of a group share their launches.
  struct Group {
    std::vector<int> families;
    EntryPoints entries;
    std::shared_ptr<const Binary> binary;
  };

  std::vector<Family> families;  // There is none if there is no work at these sizes.
  std::vector<Group> groups;
  bool is_pack = false;

  // The report shows these.
  std::string tiling;
  std::string code;
  int launches = 0;
  int registers = 0;
  int spilled_bytes = 0;
};

}  // namespace fw
