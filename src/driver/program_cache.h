#pragma once

#include "ir/program.h"

// Scheduled programs in the disk cache. A key must cover all that decided the schedule.
namespace fw {

struct Scheduled {
  Program program;
  // For each output, what a graph that takes it must give as its AtenInput::order.
  std::vector<std::vector<int>> output_orders;
};

std::optional<Scheduled> recall_program(const std::string& key);
// Keeps it only if its text gives back the very same program, and says whether it does.
bool remember_program(const std::string& key, const Scheduled& scheduled);

}  // namespace fw
