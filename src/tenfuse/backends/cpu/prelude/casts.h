/* tf_cast_S_T and tf_bitcast_S_T, and their vector forms: one macro for each kind of pair.
 *
 * R is the type of a lane of S, and V its width. B is the width of T, and W that of its lane.
 */
#define TF_CAST(S, T, scalar, vector) \
  TF_INLINE T##v tf_cast_##S##_##T##v(S##v a) { return vector; } \
  TF_INLINE T tf_cast_##S##_##T(S a) { return scalar; }
#define TF_AS_ONE_LANE(S, T) tf_lane_##T##v(tf_cast_##S##_##T##v(tf_splat_##S##v(a)), 0)

#define TF_CAST_SAME(T) TF_CAST(T, T, a, a)
#define TF_CAST_THROUGH(S, M, T) \
  TF_CAST(S, T, tf_cast_##M##_##T(tf_cast_##S##_##M(a)), \
          tf_cast_##M##_##T##v(tf_cast_##S##_##M##v(a)))
#define TF_CAST_TO_BOOL(S) TF_CAST(S, b8, a != 0, tf_ne_##S##v(a, tf_splat_##S##v(0)))
#define TF_CAST_FROM_BOOL(T) \
  TF_CAST(b8, T, a != 0, tf_select_##T##v(a, tf_splat_##T##v(1), tf_splat_##T##v(0)))

/* Lane by lane as C converts. The compiler's own double-width vectors are good for this alone. */
#define TF_PAIR(R) \
  union { \
    R##v halves; \
    R whole TF_VECTOR(8 * TF_LANES); \
  }
#define TF_CONVERT_32_32(R, Q) __builtin_convertvector(a, Q##r)
#define TF_CONVERT_64_64(R, Q) \
  ((Q##v){__builtin_convertvector(a.low, Q##r), __builtin_convertvector(a.high, Q##r)})
#define TF_CONVERT_64_32(R, Q) __builtin_convertvector(((TF_PAIR(R)){a}).whole, Q##r)
#define TF_CONVERT_32_64(R, Q) \
  ({ \
    TF_PAIR(Q) pair; \
    pair.whole = __builtin_convertvector(a, __typeof__(pair.whole)); \
    (Q##v){pair.halves.low, pair.halves.high}; \
  })
#define TF_CAST_NUMBER(S, R, V, T, W) TF_CAST(S, T, (T)a, TF_CONVERT_##V##_##W(R, T))
#ifdef __aarch64__
/* For a vector clang goes through f64, which rounds twice, and it makes vectors of scalars too. */
#define TF_CAST_LONG_TO_FLOAT(S, instruction) \
  TF_INLINE f32 tf_cast_##S##_f32(S a) { \
    f32 r; \
    __asm__(instruction " %s0, %x1" : "=w"(r) : "r"(a)); \
    return r; \
  } \
  TF_INLINE f32v tf_cast_##S##_f32v(S##v a) { \
    return (f32v){tf_cast_##S##_f32(a.low[0]), tf_cast_##S##_f32(a.low[1]), \
                  tf_cast_##S##_f32(a.high[0]), tf_cast_##S##_f32(a.high[1])}; \
  }
#else
#define TF_CAST_LONG_TO_FLOAT(S, instruction) TF_CAST_NUMBER(S, S, 64, f32, 32)
#endif
#define TF_CAST_TO_NARROW(S, R, V, T, B) \
  TF_CAST(S, T, (T)a, TF_WRAP(T, B, 32, TF_CONVERT_##V##_32(R, i32)))

/* A float is truncated to 64 bits and then wraps. One instruction does that while it fits i32. */
TF_INLINE u64 tf_truncate(f64 a) {
  if (__builtin_fabs(a) < 0x1p63) return (u64)(i64)a;
  return a >= 0x1p63 && a < 0x1p64 ? (u64)a : (u64)1 << 63;
}
TF_INLINE i32r tf_small_to_integer(f32r a) { return __builtin_convertvector(a, i32r); }
#define TF_CAST_TO_INTEGER(S, V, T) \
  TF_INLINE T tf_cast_##S##_##T(S a) { return (T)tf_truncate(a); } \
  TF_INLINE T##v tf_cast_##S##_##T##v(S##v a) { \
    b8v fits = tf_lt_##S##v(tf_abs_##S##v(a), tf_splat_##S##v(0x1p31)); \
    if (__builtin_expect(tf_reduce_min_b8v(fits), 1)) \
      return tf_cast_i32_##T##v(TF_CONVERT_##V##_32(S, i32)); \
    S from[TF_LANES]; \
    T to[TF_LANES]; \
    tf_store_##S##v(from, a); \
    for (int l = 0; l < TF_LANES; l++) to[l] = tf_cast_##S##_##T(from[l]); \
    return tf_load_##T##v(to); \
  }

#define TF_CAST_HALF(T) \
  TF_CAST(T, f32, TF_AS_ONE_LANE(T, f32), tf_widen_##T(a)) \
  TF_CAST(f32, T, TF_AS_ONE_LANE(f32, T), tf_narrow_##T(a))

/* Rounding to float32 towards the odd neighbor leaves a second rounding nothing to get wrong. */
#define TF_CAST_DOUBLE_TO_HALF() \
  TF_CAST(f64, f16, TF_AS_ONE_LANE(f64, f16), ({ \
    f32v near = tf_cast_f64_f32v(a); \
    f64v back = tf_cast_f32_f64v(near); \
    u32r toward_zero = (u32r)near - TF_ONE_WHERE(tf_lt_f64v(tf_abs_f64v(a), tf_abs_f64v(back))); \
    tf_narrow_f16((f32r)(toward_zero | TF_ONE_WHERE(tf_ne_f64v(a, back)))); \
  }))

#define TF_BITCAST(S, T) \
  TF_INLINE T##v tf_bitcast_##S##_##T##v(S##v a) { return tf_from_image_##T(tf_to_image_##S(a)); } \
  TF_INLINE T tf_bitcast_##S##_##T(S a) { return ((union { S from; T to; }){a}).to; }
