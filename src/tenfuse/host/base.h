/* The scalar types and the arithmetic of indices, for the host program and for kernels in C. */
#include <stdint.h>

#define TF_INLINE static inline __attribute__((always_inline, unused))

typedef uint8_t b8, u8;
typedef uint16_t u16, f16, bf16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef float f32;
typedef double f64;

TF_INLINE i64 tf_imin(i64 a, i64 b) { return a < b ? a : b; }
TF_INLINE i64 tf_imax(i64 a, i64 b) { return a > b ? a : b; }

/* The divisor is not negative, and 0 acts as 1. */
TF_INLINE i64 tf_floor_div(i64 a, i64 b) {
  i64 sign = a >> 63;
  return (i64)((u64)(a ^ sign) / (u64)tf_imax(b, 1)) ^ sign;
}
TF_INLINE i64 tf_floor_mod(i64 a, i64 b) {
  return (i64)((u64)a - (u64)tf_floor_div(a, b) * (u64)tf_imax(b, 1));
}

/* As `least_filling` in expr/filling.py. */
static __attribute__((noinline, const, unused)) i64 tf_filling(i64 tiles, i64 threads) {
  for (i64 waves = 1;; waves += waves < 4 ? 1 : 2) {
    const i64 factor = tf_imax(tf_floor_div(waves * threads, tiles), 1), all = tiles * factor;
    if (waves == 8 || 10 * all >= 9 * tf_floor_div(all + threads - 1, threads) * threads) return factor;
  }
}
