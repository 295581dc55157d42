#pragma once

#include <nanobind/nanobind.h>

#include "runtime/host.h"

namespace fw {

// The executor's host over the Python C API. `services` is a fusewire._runtime.host.Services, and
// `table` lists the callees and constants of one graph. Every method needs the GIL.
std::unique_ptr<Host> make_python_host(nanobind::handle services, nanobind::list table);

// Ctrl-C stops `work` wherever that calls Cancellation::poll. So does an exception from `check`.
void run_without_gil(const std::function<void()>& work, nanobind::handle check = {});

Ref to_ref(nanobind::object object);
nanobind::object from_ref(Ref ref);

}  // namespace fw
