/* The operators of tenfuse.expr.operators as tf_<op>_T, in what CUDA and OpenCL have in common.
 * Nothing traps. A 16-bit float is held as its bits. */
typedef u8 b8;
typedef u16 f16;
typedef u16 bf16;
typedef float f32;

TF_INLINE i64 tf_imin(i64 a, i64 b) { return a < b ? a : b; }
TF_INLINE i64 tf_imax(i64 a, i64 b) { return a > b ? a : b; }
TF_INLINE i64 tf_from_end(i64 index, i64 extent) { return index < 0 ? index + extent : index; }

/* The divisor is not negative, and 0 acts as 1. */
TF_INLINE i64 tf_floor_div(i64 a, i64 b) {
  return a < 0 ? ~(i64)((u64)~a / (u64)tf_imax(b, 1)) : (i64)((u64)a / (u64)tf_imax(b, 1));
}

/* The first thread to meet a fault claims `status`, and leaves there which check failed and how. */
typedef struct { TF_GLOBAL i64 *status; i64 first_check; } tf_checks;

TF_INLINE int tf_in_range(tf_checks checks, int check, i64 index, i64 extent) {
  if (index >= -extent && index < extent) return 1;
  if (TF_CLAIM(checks.status))
    checks.status[1] = checks.first_check + check, checks.status[2] = index, checks.status[3] = extent;
  return 0;
}

/* It is loaded and stored in one access. */
#define TF_VECTOR(T, lanes) typedef struct __attribute__((aligned(lanes * sizeof(T)))) { T at[lanes]; } T##x##lanes;

#define TF_UNARY(op, T, value) TF_INLINE T tf_##op##_##T(T a) { return (T)(value); }
#define TF_BINARY(op, T, value) TF_INLINE T tf_##op##_##T(T a, T b) { return (T)(value); }
#define TF_TEST(op, T, value) TF_INLINE b8 tf_##op##_##T(T a, T b) { return value; }

/* U is the unsigned type of T's width. */
#define TF_STORED(T, U) \
  TF_INLINE T tf_select_##T(b8 test, T a, T b) { return test ? a : b; } \
  TF_INLINE U tf_bits_of_##T(T a) { union { T from; U to; } x; x.from = a; return x.to; } \
  TF_INLINE T tf_##T##_of_bits(U a) { union { U from; T to; } x; x.from = a; return x.to; }
#define TF_ORDERED(T, U) \
  TF_STORED(T, U) \
  TF_TEST(eq, T, a == b) TF_TEST(ne, T, a != b) TF_TEST(lt, T, a < b) TF_TEST(le, T, a <= b) \
  TF_BINARY(max, T, b != b || b > a ? b : a) TF_BINARY(min, T, b != b || b < a ? b : a)

/* C++ takes these four for operators, so they cannot pass through a macro's argument. */
#define TF_BITWISE(T, inverse) \
  TF_INLINE T tf_and_##T(T a, T b) { return a & b; } \
  TF_INLINE T tf_or_##T(T a, T b) { return a | b; } \
  TF_INLINE T tf_xor_##T(T a, T b) { return a ^ b; } \
  TF_INLINE T tf_not_##T(T a) { return (T)(inverse); }

TF_INLINE u64 tf_power(u64 base, u64 exponent) {
  u64 result = 1;
  while (exponent) result *= exponent & 1 ? base : 1, base *= base, exponent >>= 1;
  return result;
}

/* T has B bits, and computes in the unsigned type W, which wraps. */
#define TF_INTEGER(T, B, W, is_signed) \
  TF_ORDERED(T, u##B) TF_BITWISE(T, ~a) \
  TF_BINARY(add, T, (W)a + (W)b) TF_BINARY(sub, T, (W)a - (W)b) TF_BINARY(mul, T, (W)a * (W)b) \
  TF_UNARY(neg, T, (W)0 - (W)a) \
  TF_UNARY(abs, T, is_signed ? TF_MAGNITUDE(T, a) : a) \
  TF_BINARY(shl, T, (W)b < B ? (W)a << b : 0) \
  TF_BINARY(shr, T, (W)b < B ? a >> b : a >> (B - 1) >> 1) \
  TF_BINARY(div, T, b == 0 ? 0 : is_signed && b == (T)-1 ? tf_neg_##T(a) : a / b) \
  TF_BINARY(rem, T, b == 0 || (is_signed && b == (T)-1) ? 0 : a % b) \
  TF_BINARY(pow, T, !is_signed || b > (T)-1 || a == 1 || a == (T)-1 ? tf_power(a, b) : 0) \
  TF_INLINE T tf_fma_##T(T a, T b, T c) { return (T)((W)a * (W)b + (W)c); }

/* The other functions of floats go by their own names in both languages. */
#define TF_FLOAT(T, U) \
  TF_ORDERED(T, U) TF_NARROW_##T \
  TF_BINARY(add, T, a + b) TF_BINARY(sub, T, a - b) TF_BINARY(mul, T, a * b) TF_BINARY(div, T, a / b) \
  TF_BINARY(rem, T, fmod(a, b)) TF_BINARY(pow, T, pow(a, b)) TF_BINARY(atan2, T, atan2(a, b)) \
  TF_UNARY(neg, T, -a) TF_UNARY(abs, T, fabs(a)) TF_UNARY(round, T, rint(a)) \
  TF_INLINE T tf_fma_##T(T a, T b, T c) { return fma(a, b, c); } \
  /* A float is truncated to 64 bits, and then wraps like any integer. */ \
  TF_INLINE u64 tf_truncate_##T(T a) { \
    const T top = 9223372036854775808.0f; \
    return fabs(a) < top ? (u64)(i64)a : a >= top && a < 2 * top ? (u64)a : (u64)1 << 63; \
  }

TF_ORDERED(b8, u8) TF_BITWISE(b8, !a)
TF_STORED(f16, u16) TF_STORED(bf16, u16)
TF_FLOAT(f32, u32)

TF_INLINE f32 tf_widen_bf16(bf16 a) { return tf_f32_of_bits((u32)a << 16); }
TF_INLINE bf16 tf_narrow_f32_bf16(f32 a) {
  const u32 bits = tf_bits_of_f32(a);
  return (bf16)(a != a ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* The whole work-group fills `order` with the positions that sort `keys`. Ties go by position, and
 * NaN is the largest key. It is a bitonic network whose every exchange puts the lesser one first, so
 * a partner past the end needs no stand-in. */
#define TF_SORT(T, order, keys, count, descending, threads) \
  for (i64 i = thread; i < (count); i += threads) (order)[i] = i; \
  TF_FULL_BARRIER(); \
  for (i64 run = 1, reach = 1; run < (count); run <<= reach == 1, reach = reach == 1 ? run : reach / 2) { \
    for (i64 i = thread; i < (count); i += threads) { \
      const i64 j = i ^ (reach == run ? 2 * run - 1 : reach); \
      if (j <= i || j >= (count)) continue; \
      const i64 first = (order)[i], second = (order)[j]; \
      const T a = (keys)[descending ? second : first], b = (keys)[descending ? first : second]; \
      if (a == b || (a != a && b != b) ? first > second : b < a || a != a) \
        (order)[i] = second, (order)[j] = first; \
    } \
    TF_FULL_BARRIER(); \
  }
