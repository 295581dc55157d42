#pragma once

#include "runtime/executor/executable.h"

// Decides which variants of an executable's kernels to ask its provider for.
namespace fw {

// Gives the specialisation key for the sizes that were seen in tracing.
LaunchVariants::Key traced_key(const Executable& executable, const Executable::RunKernel& run);
void build_for_traced_sizes(const Executable& executable);

// Builds variants that together serve any sizes and any pointers.
void build_universal_variants(const Executable& executable);
// Gives the key of the variant that is to run where the one for `exact` is missing.
LaunchVariants::Key key_to_serve(const Executable& executable, const Executable::RunKernel& run,
                                 const LaunchVariants::Key& exact, const SizeHistory::Visit& visit);
// Builds the variant that `run` lacks. New sizes are mostly new to the other kernels too, so it
// builds theirs as well.
void build_for_launch(const Executable& executable, const Executable::RunKernel& run,
                      LaunchVariants::Key key, std::span<const int64_t> symbols,
                      const SizeHistory::Visit& visit);

}  // namespace fw
