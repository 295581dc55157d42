#include "codegen/cpu/generate.h"

#include "codegen/cpu/item_writer.h"
#include "codegen/embedded.h"
#include "support/error.h"

namespace fw {

Generated generate_cpu(const Kernel& kernel, const Plan& plan, const Target& target) {
  ItemWriter writer(kernel, plan, target);
  std::visit(Overloaded{[](const GpuMapping&) { bug("a CPU kernel has a tiling for a GPU"); },
                        [&](const std::derived_from<CpuMapping> auto& tiling) {
                          write_kernel(writer, tiling);
                        }},
             plan.tiling);
  for (const ValueId id : writer.tiling.streamed) {
    const BufferId buffer = plan.loop.ops[id].buffer;
    writer.code.streamed.push_back(
        {buffer, kernel.reach(buffer) * size_of(kernel.buffers[buffer].dtype)});
  }
  writer.code.text = writer.out.text();
  writer.code.prologue = kWideIndices;
  return std::move(writer.code);
}

std::string cpu_source(const Generated& code) {
  return cat(code.prologue, R"(#define FW_INLINE inline __attribute__((always_inline))
#define FW_UNROLL _Pragma("GCC unroll 16")
#define FW_KERNEL extern "C" __attribute__((visibility("default"))) void
)",
             embedded_file("prelude/types.h"), embedded_file("cpu/prelude/vector.h"),
             embedded_file("cpu/prelude/cast.h"), embedded_file("prelude/fp8.h"),
             embedded_file("cpu/prelude/math.h"), embedded_file("cpu/prelude/special.h"),
             embedded_file("prelude/accumulators.h"), embedded_file("cpu/prelude/memory.h"),
             embedded_file("cpu/prelude/gather.h"), embedded_file("cpu/prelude/random.h"),
             embedded_file("cpu/prelude/tile_program.h"), "\n", code.text);
}

}  // namespace fw
