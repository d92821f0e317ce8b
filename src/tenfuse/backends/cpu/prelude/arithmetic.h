/* The operators of tenfuse.expr.operators, as tf_<op>_T and tf_<op>_Tv. Nothing traps.
 *
 * TF_INTEGER, TF_FLOAT and TF_HALF define all that one type has. R names the type of a lane.
 */

/* Give a function on registers its form on vectors. With 32-bit lanes that is the same function. */
#define TF_LIFT_32(op, T, parameters, whole, low, high) \
  TF_INLINE T##v tf_##op##_##T##v parameters { return tf_##op##_##T##r whole; }
#define TF_LIFT_64(op, T, parameters, whole, low, high) \
  TF_INLINE T##v tf_##op##_##T##v parameters { \
    return (T##v){tf_##op##_##T##r low, tf_##op##_##T##r high}; \
  }
#define TF_LIFT1(op, T, W) TF_LIFT_##W(op, T, (T##v a), (a), (a.low), (a.high))
#define TF_LIFT2(op, T, W) \
  TF_LIFT_##W(op, T, (T##v a, T##v b), (a, b), (a.low, b.low), (a.high, b.high))

#define TF_SCALAR1(op, T, value) TF_INLINE T tf_##op##_##T(T a) { return (T)(value); }
#define TF_SCALAR2(op, T, value) TF_INLINE T tf_##op##_##T(T a, T b) { return (T)(value); }
#define TF_UNARY(op, T, W, scalar, vector) \
  TF_SCALAR1(op, T, scalar) \
  TF_INLINE T##r tf_##op##_##T##r(T##r a) { return (T##r)(vector); } \
  TF_LIFT1(op, T, W)
#define TF_BINARY(op, T, W, scalar, vector) \
  TF_SCALAR2(op, T, scalar) \
  TF_INLINE T##r tf_##op##_##T##r(T##r a, T##r b) { return (T##r)(vector); } \
  TF_LIFT2(op, T, W)

#define TF_BY_LANES2(op, T, scalar) \
  TF_SCALAR2(op, T, scalar) \
  static inline __attribute__((unused)) T##v tf_##op##_##T##v(T##v a, T##v b) { \
    T x[TF_LANES], y[TF_LANES]; \
    tf_store_##T##v(x, a); \
    tf_store_##T##v(y, b); \
    for (int l = 0; l < TF_LANES; l++) x[l] = tf_##op##_##T(x[l], y[l]); \
    return tf_load_##T##v(x); \
  }

#define TF_TEST_32(op, R) TF_COMPARE_##R(op, a, b)
#define TF_TEST_64(op, R) \
  tf_join_masks(TF_COMPARE_##R(op, a.low, b.low), TF_COMPARE_##R(op, a.high, b.high))
#define TF_COMPARISON(op, symbol, T, R, W) \
  TF_INLINE b8 tf_##op##_##T(T a, T b) { return a symbol b; } \
  TF_INLINE b8v tf_##op##_##T##v(T##v a, T##v b) { return TF_TEST_##W(op, R); }
/* With no branch, which would keep a plain loop of bytes from becoming vectors. */
#define TF_CHOOSE_BYTE(T) (T)((u8)b ^ (((u8)a ^ (u8)b) & (u8)-(m != 0)))
#define TF_CHOOSE_32(T, R) TF_BLEND_##R(m, a, b)
#define TF_CHOOSE_64(T, R) \
  (T##v){TF_BLEND_##R(tf_low_mask(m), a.low, b.low), TF_BLEND_##R(tf_high_mask(m), a.high, b.high)}

#define TF_NUMBER(T, B, R, W) \
  TF_MEMORY_##B(T) \
  TF_LANE_ACCESS(T, W) \
  TF_COMPARISON(eq, ==, T, R, W) TF_COMPARISON(ne, !=, T, R, W) \
  TF_COMPARISON(lt, <, T, R, W) TF_COMPARISON(le, <=, T, R, W) \
  TF_INLINE T tf_select_##T(b8 m, T a, T b) { return B == 8 ? TF_CHOOSE_BYTE(T) : m ? a : b; } \
  TF_INLINE T##v tf_select_##T##v(b8v m, T##v a, T##v b) { return TF_CHOOSE_##W(T, R); }

/* Integers compute unsigned, which wraps, and then extend their B bits over the lane again. */
#define TF_WRAP(T, B, W, x) ((T##r)((u##W##r)(x) << (W - B)) >> (W - B))
#define TF_WRAPPING(op, symbol, T, B, W) \
  TF_BINARY(op, T, W, (u##W)a symbol (u##W)b, TF_WRAP(T, B, W, (u##W##r)a symbol (u##W##r)b))
#define TF_IS_SIGNED(T) ((T)-1 < 1)
#define TF_IS_MINUS_ONE(T, a) (TF_IS_SIGNED(T) && a == (T)-1)
#define TF_IF_COUNT_FITS(B, W, inside, outside) \
  TF_BLEND_u##W(TF_COMPARE_u##W(lt, (u##W##r)b, ((u##W##r){0} + B)), inside, outside)

/* A quotient that is not whole is further from whole than rounding moves it, in a float that has
 * more digits than the dividend. The divisors 0 and -1, whose quotients may not fit, act as 1. */
#define TF_QUOTIENT(T) (b == 0 ? 0 : TF_IS_MINUS_ONE(T, b) ? tf_neg_##T(a) : a / b)
#define TF_REMAINDER(T) (b == 0 || TF_IS_MINUS_ONE(T, b) ? 0 : a % b)
/* Most 64-bit operands are small, and then take the same way. */
#define TF_DIVISION_64(T, B, R) \
  TF_BY_LANES2(long_div, T, TF_QUOTIENT(T)) \
  TF_SCALAR2(div, T, TF_QUOTIENT(T)) TF_SCALAR2(rem, T, TF_REMAINDER(T)) \
  TF_INLINE T##v tf_div_##T##v(T##v a, T##v b) { \
    const u64r half = (u64r){0} + (TF_IS_SIGNED(T) << 30); \
    const u64r low = ((u64r)a.low + half) | ((u64r)b.low + half); \
    const u64r high = ((u64r)a.high + half) | ((u64r)b.high + half); \
    const T##v excess = {(T##r)(low >> 31), (T##r)(high >> 31)}, zero = {{0}, {0}}; \
    if (tf_mask_bits(tf_ne_##T##v(excess, zero) | tf_eq_##T##v(b, zero))) \
      return tf_long_div_##T##v(a, b); \
    const i32r x = TF_SHUFFLE_32((i32r)a.low, (i32r)a.high, TF_INDEX_EVEN, 0); \
    const i32r y = TF_SHUFFLE_32((i32r)b.low, (i32r)b.high, TF_INDEX_EVEN, 0); \
    const i32r q = TF_DIVIDE_32(i32, x, y), sign = q >> 31; \
    return (T##v){(T##r)TF_SHUFFLE_32(q, sign, TF_INDEX_ZIP, 0), \
                  (T##r)TF_SHUFFLE_32(q, sign, TF_INDEX_ZIP, 1)}; \
  } \
  TF_INLINE T##v tf_rem_##T##v(T##v a, T##v b) { \
    return tf_select_##T##v(tf_eq_##T##v(b, (T##v){{0}, {0}}), b, \
                            tf_sub_##T##v(a, tf_mul_##T##v(tf_div_##T##v(a, b), b))); \
  }
#define TF_DIVISION_32(T, B, R) \
  TF_BINARY(div, T, 32, TF_QUOTIENT(T), ({ \
    T##r zero = {0}; \
    b8v none = tf_eq_##T##v(b, zero); \
    b8v negates = tf_eq_##T##v(b, zero - 1) & tf_splat_b8v(TF_IS_SIGNED(T)); \
    T##r divisor = tf_select_##T##v(none | negates, zero + 1, b), q = TF_DIVIDE_##B(R, a, divisor); \
    tf_select_##T##v(none, zero, tf_select_##T##v(negates, tf_neg_##T##r(a), q)); \
  })) \
  TF_BINARY(rem, T, 32, TF_REMAINDER(T), \
            tf_select_##T##v(tf_eq_##T##v(b, (T##r){0}), b, \
                             tf_sub_##T##r(a, tf_mul_##T##r(tf_div_##T##r(a, b), b))))
#define TF_DIVIDE_8 TF_DIVIDE_16
#define TF_DIVIDE_16(R, a, b) (R##r) TF_DIVIDE_AS(f32r, i32r, (i32r)a, (i32r)b)
#define TF_DIVIDE_32(R, a, b) TF_DIVIDE_AS(tf_doubles, R##r, a, b)
#define TF_DIVIDE_AS(F, R, a, b) \
  __builtin_convertvector(__builtin_convertvector(a, F) / __builtin_convertvector(b, F), R)
typedef f64 tf_doubles TF_VECTOR(8 * TF_LANES);

/* `less` where a < b, and else `other`. gcc does not find the one instruction for that. */
#define TF_EXTREME_BY_TEST(op, R, less, other) TF_BLEND_##R(TF_COMPARE_##R(lt, a, b), less, other)
#define TF_EXTREME_AT_ONCE(op, R, less, other) ({ \
  R##r r; \
  __asm__("vp" #op TF_LETTERS_##R " %2, %1, %0" : "=v"(r) : "v"(a), "v"(b)); \
  r; \
})
#define TF_LETTERS_i32 "sd"
#define TF_LETTERS_u32 "ud"
#define TF_LETTERS_i64 "sq"
#define TF_LETTERS_u64 "uq"
#if TF_LANES > 4
#define TF_EXTREME_32 TF_EXTREME_AT_ONCE
#else
#define TF_EXTREME_32 TF_EXTREME_BY_TEST
#endif
#if TF_LANES == 16
#define TF_EXTREME_64 TF_EXTREME_AT_ONCE
#else
#define TF_EXTREME_64 TF_EXTREME_BY_TEST
#endif

#define TF_INTEGER(T, B, R, W) \
  TF_NUMBER(T, B, R, W) \
  TF_INLINE T##v tf_iota_##T##v(void) { return TF_BUILD_##W(T, TF_INDEX_OWN, 0); } \
  TF_WRAPPING(add, +, T, B, W) TF_WRAPPING(sub, -, T, B, W) TF_WRAPPING(mul, *, T, B, W) \
  TF_BINARY(and, T, W, a & b, a & b) \
  TF_BINARY(or, T, W, a | b, a | b) \
  TF_BINARY(xor, T, W, a ^ b, a ^ b) \
  TF_UNARY(not, T, W, ~a, TF_WRAP(T, B, W, ~a)) \
  TF_UNARY(neg, T, W, -(u##W)a, tf_sub_##T##r((T##r){0}, a)) \
  TF_BINARY(max, T, W, a < b ? b : a, TF_EXTREME_##W(max, R, b, a)) \
  TF_BINARY(min, T, W, a < b ? a : b, TF_EXTREME_##W(min, R, a, b)) \
  TF_UNARY(abs, T, W, a > 0 || !TF_IS_SIGNED(T) ? a : tf_neg_##T(a), \
           TF_IS_SIGNED(T) ? tf_max_##T##r(a, tf_neg_##T##r(a)) : a) \
  TF_BINARY(shl, T, W, (u##W)b < B ? (u##W)a << b : 0, \
            TF_IF_COUNT_FITS(B, W, TF_WRAP(T, B, W, (u##W##r)a << ((u##W##r)b & (B - 1))), \
                             (T##r){0})) \
  TF_BINARY(shr, T, W, (u##W)b < B ? a >> b : a >> (B - 1) >> 1, \
            TF_IF_COUNT_FITS(B, W, a >> (b & (B - 1)), a >> (B - 1) >> 1)) \
  TF_DIVISION_##W(T, B, R) \
  TF_BY_LANES2(pow, T, b > 0 || b == 0 || a == 1 || TF_IS_MINUS_ONE(T, a) ? tf_power(a, b) : 0) \
  TF_INLINE T tf_fma_##T(T a, T b, T c) { return tf_add_##T(tf_mul_##T(a, b), c); } \
  TF_INLINE T##v tf_fma_##T##v(T##v a, T##v b, T##v c) { \
    return tf_add_##T##v(tf_mul_##T##v(a, b), c); \
  } \
  TF_ACROSS_LANES(T, W)

TF_INLINE u64 tf_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

#if TF_HAS_FMA
#define TF_SCALAR_FMA(f) __builtin_fma##f(a, b, c)
#else
#define TF_SCALAR_FMA(f) (a * b + c)
#endif
#define TF_NATIVE(op, T, W, scalar) TF_SCALAR1(op, T, scalar) TF_LIFT1(op, T, W)

/* A rounded quotient that is small enough is at most one too large. What it leaves is then a float,
 * which a fused multiply-add gives exactly. Anything else, NaN too, goes to the C library. */
#define TF_FLOAT_REMAINDER(T, W, f) \
  TF_BY_LANES2(long_rem, T, __builtin_fmod##f(a, b)) \
  TF_SCALAR2(rem, T, __builtin_fmod##f(a, b)) \
  TF_INLINE T##v tf_rem_##T##v(T##v a, T##v b) { \
    const T##v x = tf_abs_##T##v(a), y = tf_abs_##T##v(b), zero = tf_splat_##T##v(0); \
    const T##v times = tf_trunc_##T##v(tf_div_##T##v(x, y)); \
    T##v r = tf_fma_##T##v(tf_neg_##T##v(times), y, x); \
    const b8v is_small = tf_lt_##T##v(times, tf_splat_##T##v(W == 32 ? 0x1p23 : 0x1p52)); \
    if (!TF_HAS_FMA || !tf_reduce_min_b8v(is_small & tf_eq_##T##v(r, r))) \
      return tf_long_rem_##T##v(a, b); \
    r = tf_select_##T##v(tf_lt_##T##v(r, zero), tf_add_##T##v(r, y), r); \
    r = tf_select_##T##v(tf_lt_##T##v(a, zero), tf_neg_##T##v(r), r); \
    return tf_select_##T##v(tf_eq_##T##v(a, zero), a, r); \
  }

/* f is the suffix of libm's names for T. */
#define TF_FLOAT(T, W, f) \
  TF_NUMBER(T, W, T, W) \
  TF_BINARY(add, T, W, a + b, a + b) TF_BINARY(sub, T, W, a - b, a - b) \
  TF_BINARY(mul, T, W, a * b, a * b) TF_BINARY(div, T, W, a / b, a / b) \
  TF_UNARY(neg, T, W, -a, -a) \
  TF_UNARY(abs, T, W, __builtin_fabs##f(a), (i##W##r)a & INT##W##_MAX) \
  TF_SCALAR2(max, T, b != b || b > a ? b : a) TF_LIFT2(max, T, W) \
  TF_SCALAR2(min, T, b != b || b < a ? b : a) TF_LIFT2(min, T, W) \
  TF_INLINE T tf_fma_##T(T a, T b, T c) { return TF_SCALAR_FMA(f); } \
  TF_LIFT_##W(fma, T, (T##v a, T##v b, T##v c), (a, b, c), (a.low, b.low, c.low), \
              (a.high, b.high, c.high)) \
  TF_NATIVE(sqrt, T, W, __builtin_sqrt##f(a)) TF_NATIVE(round, T, W, __builtin_rint##f(a)) \
  TF_NATIVE(floor, T, W, __builtin_floor##f(a)) TF_NATIVE(ceil, T, W, __builtin_ceil##f(a)) \
  TF_NATIVE(trunc, T, W, __builtin_trunc##f(a)) \
  TF_FLOAT_REMAINDER(T, W, f) \
  TF_ACROSS_LANES(T, W)

/* 16-bit floats are only moved. Their scalar type holds their bits. */
#define TF_HALF(T) \
  TF_MEMORY(T, 16, m, v) \
  TF_LANE_ACCESS(T, 16) \
  TF_INLINE T tf_select_##T(b8 m, T a, T b) { return m ? a : b; } \
  TF_INLINE T##v tf_select_##T##v(b8v m, T##v a, T##v b) { \
    return tf_pack_16(TF_BLEND_u32(m, tf_unpack_u16(a), tf_unpack_u16(b))); \
  } \
  TF_INLINE T##v tf_reverse_##T##v(T##v a) { \
    return tf_pack_16(tf_reverse_words(tf_unpack_u16(a))); \
  } \
  TF_INLINE T##v tf_splat_last_##T##v(T##v a) { return tf_splat_##T##v(a[TF_LANES - 1]); }
