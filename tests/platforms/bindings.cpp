#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "platforms.h"

namespace fw {

void bind_test_platforms(nanobind::module_& module) {  // NOLINT(misc-use-internal-linkage)
  module.def("hosted_cuda_platform", &make_hosted_cuda_platform);
  module.def("interpreter_platform", &make_interpreter_platform);
  module.def("limit_graph_memory", [](const Platform& platform, int64_t pool, int64_t unborrowed) {
    platform.device()->graph_memory = {.pool = pool, .largest_unborrowed = unborrowed};
  });
  module.def("add_to_hosted_capture", [](const nanobind::callable& step) {
    return add_to_hosted_capture([step] { step(); });
  });
}

}  // namespace fw
