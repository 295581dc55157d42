#pragma once

#include "driver/compile.h"

// Programs that come as text IR.
namespace fw {

// Gives the program after the stage or pass of that name, or for "source" its generated kernels.
// Throws Error for a fault in the text, with its line.
std::string stage_of_text(std::string_view text, const std::string& stage, const Targets& targets,
                          const Options& options);

// Estimates each node of a scheduled program with `factors`, but keeps the tilings that `gpu`
// gives. Fitting the factors to measured times needs this.
std::vector<double> estimates_of(const Program& program, const Target& gpu,
                                 const CostFactors& factors);

}  // namespace fw
