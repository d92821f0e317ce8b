/* Whether this processor has the instructions of each target. */
#include <stdbool.h>
#define TF_TEST(target) static inline __attribute__((unused)) bool has_##target(void)

#ifdef __x86_64__
/* These ask the operating system too. No processor has them without the rest of their level. */
#define TF_HAS __builtin_cpu_supports
TF_TEST(x86_64) { return true; }
TF_TEST(x86_64_v3) {
  __builtin_cpu_init(); /* for a call from a constructor */
  return TF_HAS("avx2") && TF_HAS("fma") && TF_HAS("bmi") && TF_HAS("bmi2");
}
TF_TEST(x86_64_v4) {
  return has_x86_64_v3() && TF_HAS("avx512f") && TF_HAS("avx512cd") && TF_HAS("avx512bw") &&
         TF_HAS("avx512dq") && TF_HAS("avx512vl");
}
TF_TEST(x86_64_v4_vnni) { return has_x86_64_v4() && TF_HAS("avx512vnni"); }
#endif

#ifdef __aarch64__
#include <sys/auxv.h>
TF_TEST(armv8_a) { return true; }
TF_TEST(armv8_2_a_dotprod) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#endif
