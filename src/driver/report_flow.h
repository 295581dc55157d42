#pragma once

#include "driver/report.h"

// The part of a report that follows a program through time: its steps and its memory.
namespace fw {

// Gives the provenance of a program's nodes, whose operators lie in the report from `first` on.
struct Lineage {
  const Program& program;
  int first;

  [[nodiscard]] Report::Provenance of(std::vector<int> origins) const;
};

// For each node, the entry that stands for it, if any does.
using Entries = std::vector<std::optional<Report::Entry>>;

void add_timeline(Report& report, const Program& program, const Timeline& timeline,
                  const Entries& entries);
void add_updated_buffers(Report& report, const Lineage& lineage);

}  // namespace fw
