// With primitives.h, this lets g++ compile a generated CUDA kernel, unchanged, for the CPU.
#define FW_INLINE inline
#define FW_SHARED static
#define FW_CONSTANT
#define FW_UNROLL
#define FW_ROLLED
#define FW_FUNCTION extern "C" __attribute__((visibility("default")))
#define FW_KEEP_WHOLE(constraint, value)
#define FW_KERNEL(...) static void
#define FW_HOSTED_ENTRY(kernel)                                                                \
  extern "C" __attribute__((visibility("default"))) const unsigned long kernel##_first_bytes = \
      fw::first_parameter_bytes(kernel);                                                       \
  extern "C" __attribute__((visibility("default")))                                            \
  const char* kernel##_hosted(void** parameters, long blocks, char* const* bounds, int ranges, \
                              int threads, int cluster, long dynamic_shared_bytes) {           \
    const auto thread = [](void** given) { fw::call_with(kernel, given); };                    \
    return hosted_launch(thread, parameters, blocks, threads, cluster, dynamic_shared_bytes,   \
                         bounds, ranges);                                                      \
  }
