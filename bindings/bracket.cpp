// A `with` block that no signal can break into. Python runs a handler between any two of its
// instructions, so a context manager that is written in Python may be left half entered.

#include "bracket.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <span>

namespace nb = nanobind;

namespace fw {
namespace {

// What enters a state, and what leaves it. Neither may be Python code.
using Step = std::pair<nb::callable, nb::callable>;

// Returns false, and does no work, if entering a state returns False.
bool run_inside(std::span<const Step> steps, const nb::callable& work) {
  if (steps.empty()) {
    work();
    return true;
  }
  if (steps[0].first().ptr() == Py_False) return false;
  bool has_run = false;
  try {
    has_run = run_inside(steps.subspan(1), work);
  } catch (...) {
    steps[0].second();
    throw;
  }
  steps[0].second();
  return has_run;
}

}  // namespace

void bind_bracket(nb::module_& module) {
  module.def("run_inside", [](const std::vector<Step>& steps, const nb::callable& work) {
    return run_inside(steps, work);
  });
}

}  // namespace fw
