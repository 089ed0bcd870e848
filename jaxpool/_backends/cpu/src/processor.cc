// Which builds of the kernels this processor can run. This file alone is built for any processor.

#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

extern "C" __attribute__((visibility("default"))) const char* jaxpool_instruction_sets() {
#if defined(__aarch64__)
  return "neon";
#else
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return "";
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return avx512 ? "avx512 avx2" : "avx2";
#endif
}

// Whether it is an Apple chip with the Scalable Matrix Extension.
extern "C" __attribute__((visibility("default"))) int jaxpool_has_sme() {
  int has_it = 0;
#if defined(__APPLE__)
  size_t size = sizeof has_it;
  sysctlbyname("hw.optional.arm.FEAT_SME", &has_it, &size, nullptr, 0);
#endif
  return has_it;
}
