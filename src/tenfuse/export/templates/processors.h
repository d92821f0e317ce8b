/* Whether this processor has the instructions of each target. */
#include <stdbool.h>
#define TF_TEST(target) static inline __attribute__((unused)) bool has_##target(void)

#ifdef __x86_64__
/* These ask the operating system too. No processor has them without the rest of their level. */
#define TF_HAS __builtin_cpu_supports
/* Older compilers do not know the names of these bits. */
static inline __attribute__((unused)) bool tf_in_leaf_7(unsigned part, unsigned in_a, unsigned in_d) {
  unsigned a, b, c, d;
  __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"(part));
  return (a & in_a) == in_a && (d & in_d) == in_d;
}
TF_TEST(x86_64) { return true; }
TF_TEST(x86_64_v3) {
  __builtin_cpu_init(); /* for a call from a constructor */
  return TF_HAS("avx2") && TF_HAS("fma") && TF_HAS("bmi") && TF_HAS("bmi2");
}
TF_TEST(x86_64_v3_vnni) { return has_x86_64_v3() && tf_in_leaf_7(1, 1 << 4, 0); }
TF_TEST(x86_64_v4) {
  return has_x86_64_v3() && TF_HAS("avx512f") && TF_HAS("avx512cd") && TF_HAS("avx512bw") &&
         TF_HAS("avx512dq") && TF_HAS("avx512vl");
}
TF_TEST(x86_64_v4_vnni) { return has_x86_64_v4() && TF_HAS("avx512vnni"); }
TF_TEST(x86_64_v4_bf16) { return has_x86_64_v4_vnni() && tf_in_leaf_7(1, 1 << 5, 0); }
TF_TEST(x86_64_v4_amx) {
  long refused = 158; /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) */
  if (!has_x86_64_v4_bf16() || !tf_in_leaf_7(0, 0, 1 << 22 | 1 << 24 | 1 << 25)) return false;
  __asm__ volatile("syscall" : "+a"(refused) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
  return !refused;
}
#endif

#ifdef __aarch64__
#include <sys/auxv.h>
TF_TEST(armv8_a) { return true; }
TF_TEST(armv8_2_a_dotprod) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
TF_TEST(armv8_6_a) { return has_armv8_2_a_dotprod() && (getauxval(AT_HWCAP2) >> 13 & 3) == 3; } /* I8MM, BF16 */
#endif
