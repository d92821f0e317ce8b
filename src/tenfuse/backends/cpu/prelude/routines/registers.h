/* What the routines share. They work on one register, and $ stands for its elements' width.
 *
 * Each routine is within 3 units in the last place of the true value for every input, denormals
 * included, and follows C at zeros, infinities and NaN. A scalar gives the same bits as a lane.
 * The polynomials are weighted least-squares fits at Chebyshev points.
 */
#define TF_FOR_32(single, double) single
#define TF_FOR_64(single, double) double
#define TF_FRACTION_BITS_$ TF_FOR_$(23, 52)
#define TF_BIAS_$ TF_FOR_$(127, 1023)
/* Adding this rounds to an integer, which is then in the low bits. */
#define TF_SHIFTER_$ TF_FOR_$(0x1.8p23f, 0x1.8p52)
/* The first part of ln 2 is short enough for its product with an exponent to be exact. */
#define TF_LN2_HIGH_$ TF_FOR_$(0x1.62e4p-1f, 0x1.62e42fefa38p-1)
#define TF_LN2_LOW_$ TF_FOR_$(0x1.7f7d1cp-20f, 0x1.ef35793c7673p-45)
#define TF_HALF_PI_HIGH_$ TF_FOR_$(0x1.921fb6p0f, 0x1.921fb54442d18p0)
#define TF_HALF_PI_LOW_$ TF_FOR_$(-0x1.777a5cp-25f, 0x1.1a62633145c07p-54)

/* A register with the number in every lane. */
#define TF_ALL_$(a) ((f$)(a) - (f$r){0})
#define TF_INFINITY_$ TF_ALL_$(__builtin_inf())
#define TF_NAN_$ TF_ALL_$(__builtin_nan(""))

/* The coefficients go from the constant one up. */
#define TF_POLYNOMIAL_$(x, ...) \
  ({ \
    static const f$ coefficients[] = {__VA_ARGS__}; \
    tf_horner_f$r(x, coefficients, sizeof coefficients / sizeof(f$)); \
  })
TF_INLINE f$r tf_horner_f$r(f$r x, const f$ *coefficients, int count) {
  f$r sum = TF_ALL_$(coefficients[count - 1]);
#pragma GCC unroll 24
  for (int k = count - 2; k >= 0; k--) sum = tf_fma_f$r(sum, x, TF_ALL_$(coefficients[k]));
  return sum;
}

TF_INLINE f$r tf_if_less_f$r(f$r a, f$r b, f$r then, f$r otherwise) {
  return TF_BLEND_f$(TF_COMPARE_f$(lt, a, b), then, otherwise);
}
TF_INLINE f$r tf_if_equal_f$r(f$r a, f$r b, f$r then, f$r otherwise) {
  return TF_BLEND_f$(TF_COMPARE_f$(eq, a, b), then, otherwise);
}

/* a, negated where the sign bit of b is set. */
TF_INLINE f$r tf_times_sign_f$r(f$r a, f$r b) {
  return (f$r)((i$r)a ^ ((i$r)b & INT$_MIN));
}
TF_INLINE f$r tf_copy_sign_f$r(f$r a, f$r b) { return tf_times_sign_f$r(tf_abs_f$r(a), b); }

/* a * 2^n, for a whole n of up to twice the largest exponent, less a few. */
TF_INLINE f$r tf_scale_f$r(f$r a, f$r n) {
#if TF_LANES == 16
  return TF_FOR_$(__builtin_ia32_scalefps512_mask, __builtin_ia32_scalefpd512_mask)(a, n, a, -1, 4);
#else
  u$r both = (u$r)(n + (TF_SHIFTER_$ + 2 * TF_BIAS_$)), first = both >> 1;
  return a * (f$r)(first << TF_FRACTION_BITS_$) * (f$r)((both - first) << TF_FRACTION_BITS_$);
#endif
}

/* Give a routine its forms on scalars and vectors. */
#define TF_ROUTINE1_$(op) TF_NATIVE(op, f$, $, tf_##op##_f$r(TF_ALL_$(a))[0])
#define TF_ROUTINE2_$(op) \
  TF_SCALAR2(op, f$, tf_##op##_f$r(TF_ALL_$(a), TF_ALL_$(b))[0]) TF_LIFT2(op, f$, $)
