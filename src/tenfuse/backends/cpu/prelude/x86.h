/* What x86-64 gives the rest of the prelude. neon.h defines the same names. */
#ifdef __x86_64__

#if TF_LANES == 16 && defined(__clang__)
#define TF_X86(name, a, b) __builtin_ia32_##name##512(a, b, 4)
#elif TF_LANES == 16
#define TF_X86(name, a, b) __builtin_ia32_##name##512_mask(a, b, a, -1, 4)
#elif TF_LANES == 8
#define TF_X86(name, a, b) __builtin_ia32_##name##256(a, b)
#else
#define TF_X86(name, a, b) __builtin_ia32_##name(a, b)
#endif

#if TF_LANES == 16
#define TF_FMA(kind, a, b, c) __builtin_ia32_vfmadd##kind##512_mask(a, b, c, -1, 4)
#define TF_ROUND "vrndscale"
#define TF_NAN_WINS(T, r, b) TF_BLEND_##T(TF_COMPARE_##T(eq, b, b), r, b)
#else
#define TF_NAN_WINS(T, r, b) ((T##r)((i32r)r | (i32r)(b != b)))
#endif
#if TF_LANES == 8 && __has_builtin(__builtin_elementwise_fma)
#define TF_FMA(kind, a, b, c) __builtin_elementwise_fma(a, b, c)
#elif TF_LANES == 8
#define TF_FMA(kind, a, b, c) __builtin_ia32_vfmadd##kind##256(a, b, c)
#elif TF_LANES == 4
#define TF_FMA(kind, a, b, c) (a * b + c)
#endif

#if TF_LANES == 8
#define TF_ROUND "vround"
#endif
#if TF_LANES == 4
TF_INSTRUCTION(tf_nearest_integer, i32r, f32r, "v", "cvtps2dq %1, %0")
#define TF_SQRT(T, kind) TF_INSTRUCTION(tf_sqrt_##T##r, T##r, T##r, "v", "sqrt" #kind " %1, %0")
#define TF_ROUNDING(op, T, kind, mode, scalar) \
  TF_INLINE T##r tf_##op##_##T##r(T##r a) { \
    for (unsigned l = 0; l < sizeof a / sizeof a[0]; l++) a[l] = (T)__builtin_##scalar(a[l]); \
    return a; \
  }
#else
TF_INSTRUCTION(tf_nearest_integer, i32r, f32r, "v", "vcvtps2dq %1, %0")
#define TF_SQRT(T, kind) TF_INSTRUCTION(tf_sqrt_##T##r, T##r, T##r, "v", "vsqrt" #kind " %1, %0")
#define TF_ROUNDING(op, T, kind, mode, scalar) \
  TF_INSTRUCTION(tf_##op##_##T##r, T##r, T##r, "v", TF_ROUND #kind " $" #mode ", %1, %0")
#endif

/* The instruction passes on a NaN in its second operand only, which is enough for a clamp. Testing
 * b keeps the test off the chain through an accumulator a, and out of the loop for a constant b. */
#define TF_EXTREME(op, T, kind) \
  TF_INLINE T##r tf_##op##_bound_##T##r(T##r bound, T##r a) { \
    return TF_X86(op##kind, bound, a); \
  } \
  TF_INLINE T##r tf_##op##_##T##r(T##r a, T##r b) { \
    T##r r = TF_X86(op##kind, b, a); \
    return TF_NAN_WINS(T, r, b); \
  }

#define TF_FLOAT_INSTRUCTIONS(T, kind) \
  TF_INLINE T##r tf_fma_##T##r(T##r a, T##r b, T##r c) { return TF_FMA(kind, a, b, c); } \
  TF_EXTREME(max, T, kind) \
  TF_EXTREME(min, T, kind) \
  TF_SQRT(T, kind) \
  TF_ROUNDING(round, T, kind, 8, rint) \
  TF_ROUNDING(floor, T, kind, 9, floor) \
  TF_ROUNDING(ceil, T, kind, 10, ceil) \
  TF_ROUNDING(trunc, T, kind, 11, trunc)
TF_FLOAT_INSTRUCTIONS(f32, ps)
TF_FLOAT_INSTRUCTIONS(f64, pd)

#if TF_LANES == 4
#define TF_STREAM_TEXT "movntps %1, %0"
#else
#define TF_STREAM_TEXT "vmovntps %1, %0"
#endif
#define TF_STREAM(R, p, r) __asm__(TF_STREAM_TEXT : "=m"(*(R *)(p)) : "v"(r))
TF_INLINE void tf_stream_fence(void) { __asm__ volatile("sfence" ::: "memory"); }

#endif
