// With primitives.h, this lets g++ compile a generated CUDA kernel, unchanged, for the CPU.
#define FW_INLINE inline
#define FW_SHARED static
#define FW_CONSTANT
#define FW_UNROLL
#define FW_ROLLED
#define FW_KERNEL(...) static void
#define FW_HOSTED_ENTRY(kernel)                                                       \
  extern "C" __attribute__((visibility("default"))) const char* kernel##_hosted(      \
      void** parameters, long blocks, char* const* bounds, int ranges, int threads) { \
    const auto thread = [](void** given) { fw::call_with(kernel, given); };           \
    return hosted_launch(thread, parameters, blocks, threads, bounds, ranges);        \
  }
