#pragma once

#include "driver/compile.h"
#include "schedule/collectives/timeline.h"
#include "tiling/mapping.h"

namespace fw {

// What the compiler made of one graph. Kernels and calls are listed once for each time they run,
// and then those of each body of its control flow, once.
struct Report {
  struct Provenance {
    std::vector<int> operations;  // These index Report::operations.
    std::vector<std::string> operators;
    std::vector<std::string> sources;
    std::vector<std::string> modules;
  };
  // The executable and the node that start a launch, as Host::run_watched gets them.
  using Site = std::pair<const void*, int>;
  struct KernelEntry {
    std::string name;
    std::string device;
    std::string tiling;
    Provenance from;
    int launches = 0;
    Estimate estimate;
    int registers = 0;
    int spilled_bytes = 0;
    std::string code;
    std::optional<std::vector<AccessSummary>> accesses;  // Only a user's kernel has these.
    Site site;
  };
  struct CallEntry {
    Origin origin;
    std::string reason;
    double ns;
    Provenance from;
    Site site;
  };
  struct CollectiveEntry {
    Collective collective;
    Provenance from;
    int tensors;
    double bytes;
    Timeline::Transfer transfer;
    int launches_beside;  // Counts the launches between its start and its wait.
  };
  struct Entry {
    std::string_view list;  // "waits" stands for the wait of a collective.
    int place;
  };
  // A launch or a wait of the graph itself.
  struct Step {
    Entry entry;
    Period time;
    int64_t bytes_in_use;
    int chunk;
    std::vector<int> needs = {};  // The steps whose results it reads.
  };
  // Memory that counts towards the peak.
  struct BufferEntry {
    std::string type;
    int64_t bytes;
    int first_step;
    int last_step;
    bool is_input;
    bool is_output;
    Provenance from;
  };
  // Memory that is changed in place.
  struct UpdatedEntry {
    int64_t bytes = 0;
    int updates = 0;
    Provenance from;
  };
  struct RefusalEntry {
    int first;  // These two index `kernels`.
    int second;
    std::string reason;
    std::string explanation;
    double ns;  // What one kernel might have saved.
  };
  // A capture range: GPU work with no cut in it.
  struct PartitionEntry {
    int launches;     // Counts kernels and calls.
    int cuda_graphs;  // Counted at the traced sizes.
    std::string explanation;
    Provenance from;
  };
  struct CutEntry {
    Origin origin;
    std::string reason;
    std::string explanation;
  };

  int operators = 0;
  // These are planned for the traced sizes, without the workspaces of kernels and libraries.
  int64_t peak_bytes = 0;
  int64_t donated_bytes = 0;
  int64_t output_bytes = 0;
  std::vector<Origin> operations;  // Those of each program end with one for its outputs.
  std::vector<KernelEntry> kernels;
  std::vector<CallEntry> library_calls;
  std::vector<CallEntry> fallbacks;
  std::vector<CollectiveEntry> collectives;
  std::vector<UpdatedEntry> updated_buffers;
  std::vector<BufferEntry> buffers;
  std::vector<Step> timeline;
  double ns = 0;
  std::vector<RefusalEntry> refusals;
  std::vector<PartitionEntry> partitions;
  std::vector<CutEntry> cuts;
};

Report make_report(const Compilation& compilation);

}  // namespace fw
