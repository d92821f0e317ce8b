/* What 64-bit Arm gives the rest of the prelude. x86.h defines the same names. */
#ifdef __aarch64__

/* A builtin, unlike assembly, lets the compiler multiply by one lane without a broadcast. */
#ifdef __clang__
typedef i8 tf_neon_operand __attribute__((neon_vector_type(16)));
#define TF_NEON_FMA(type, a, b, c) \
  __builtin_neon_vfmaq_v((tf_neon_operand)c, (tf_neon_operand)a, (tf_neon_operand)b, type)
#define TF_FMA_f32(a, b, c) ((f32r)TF_NEON_FMA(41, a, b, c))
#define TF_FMA_f64(a, b, c) ((f64r)TF_NEON_FMA(42, a, b, c))
#else
#define TF_FMA_f32 __builtin_aarch64_fmav4sf
#define TF_FMA_f64 __builtin_aarch64_fmav2df
#endif

#define TF_NEON_UNARY(op, T, shape, name) \
  TF_INLINE T##r tf_##op##_##T##r(T##r a) { \
    T##r r; \
    __asm__(name " %0." shape ", %1." shape : "=w"(r) : "w"(a)); \
    return r; \
  }
#define TF_NEON_BINARY(op, T, shape, name) \
  TF_INLINE T##r tf_##op##_##T##r(T##r a, T##r b) { \
    T##r r; \
    __asm__(name " %0." shape ", %1." shape ", %2." shape : "=w"(r) : "w"(a), "w"(b)); \
    return r; \
  }

#define TF_FLOAT_INSTRUCTIONS(T, shape) \
  TF_INLINE T##r tf_fma_##T##r(T##r a, T##r b, T##r c) { return TF_FMA_##T(a, b, c); } \
  TF_NEON_BINARY(max, T, shape, "fmax") \
  TF_NEON_BINARY(min, T, shape, "fmin") \
  TF_NEON_BINARY(max_bound, T, shape, "fmax") \
  TF_NEON_BINARY(min_bound, T, shape, "fmin") \
  TF_NEON_UNARY(sqrt, T, shape, "fsqrt") \
  TF_NEON_UNARY(round, T, shape, "frintn") \
  TF_NEON_UNARY(floor, T, shape, "frintm") \
  TF_NEON_UNARY(ceil, T, shape, "frintp") \
  TF_NEON_UNARY(trunc, T, shape, "frintz")
TF_FLOAT_INSTRUCTIONS(f32, "4s")
TF_FLOAT_INSTRUCTIONS(f64, "2d")

TF_INLINE i32r tf_nearest_integer(f32r a) { return __builtin_convertvector(tf_round_f32r(a), i32r); }

/* Arm cores notice a run of stores and bypass the cache by themselves. */
#define TF_STREAM(R, p, r) (TF_AT(R, p) = r)
TF_INLINE void tf_stream_fence(void) {}

#endif
