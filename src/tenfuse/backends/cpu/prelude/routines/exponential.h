/* expm1, sinh and cosh, and for float64 exp and tanh. */

/* exp(x) = 2^n * (1 + high + low), where |high| <= ln 2 / 2 is exact. */
typedef struct { f$r n, high, low; } tf_exponential_$;

/* Past the first, even half of exp overflows. Up to the second, exp rounds to zero. */
#define TF_EXP_MOST_$ TF_ALL_$(TF_FOR_$(90, 711))
#define TF_EXP_LEAST_$ TF_ALL_$(TF_FOR_$(-103.972084f, -745.1332191019412))

/* Of x + tail, where the tail is small and x is not far below TF_EXP_LEAST. */
TF_INLINE tf_exponential_$ tf_exp_parts_f$r(f$r x, f$r tail) {
  x = tf_min_bound_f$r(TF_EXP_MOST_$, x);
  f$r n = tf_fma_f$r(x, TF_ALL_$(1.4426950408889634), TF_ALL_$(TF_SHIFTER_$)) - TF_SHIFTER_$;
  f$r high = tf_fma_f$r(n, TF_ALL_$(-TF_LN2_HIGH_$), x);
  f$r low = tf_fma_f$r(n, TF_ALL_$(-TF_LN2_LOW_$), tail), r = high + low;
#if $ == 32
  f$r p = TF_POLYNOMIAL_$(r, 0.5f, 0.16666666f, 0.041666478f, 0.008333568f, 0.0013933774f,
      0.00019742275f);
#else
  f$r p = TF_POLYNOMIAL_$(r, 0.5, 0.16666666666666677, 0.041666666666666595, 0.008333333333321353,
      0.0013888888888932234, 0.0001984126988697066, 2.48015872204064e-05, 2.7557243232171563e-06,
      2.7557367117989985e-07, 2.5109417668364963e-08, 2.0885345800368908e-09);
#endif
  return (tf_exponential_$){n, high, tf_fma_f$r(r * r, p, low)};
}

/* exp(x + tail). Only the last addition rounds by much, so what is representable comes out. */
TF_INLINE f$r tf_exp_of_sum_f$r(f$r x, f$r tail) {
  /* A result that rounds to zero is masked, not computed: underflow is slow on many processors. */
  f$r zero = {0}, least = TF_EXP_LEAST_$;
  __auto_type dead = TF_COMPARE_f$(le, x, least);
  tf_exponential_$ e = tf_exp_parts_f$r(TF_BLEND_f$(dead, zero, x), tail);
  f$r sum = 1 + e.high, result = tf_scale_f$r(sum + ((1 - sum) + e.high + e.low), e.n);
  return TF_BLEND_f$(dead, zero, result);
}

/* (exp(x) - 1) * 2^shift, for x >= -40. */
TF_INLINE f$r tf_scaled_expm1_f$r(f$r x, f$ shift) {
  tf_exponential_$ e = tf_exp_parts_f$r(x, (f$r){0});
  u$r n = (u$r)(tf_min_bound_f$r(TF_ALL_$(100), e.n) + TF_SHIFTER_$);
  f$r inverse = (f$r)((TF_BIAS_$ - n) << TF_FRACTION_BITS_$);
  return tf_scale_f$r((1 - inverse) + e.high + e.low, e.n + shift);
}

TF_INLINE f$r tf_expm1_f$r(f$r x) {
  return tf_copy_sign_f$r(tf_scaled_expm1_f$r(tf_max_bound_f$r(TF_ALL_$(-40), x), 0), x);
}

TF_INLINE f$r tf_sinh_f$r(f$r x) {
  f$r a = tf_abs_f$r(x), half = tf_scaled_expm1_f$r(a, -1);
  f$r finite = tf_min_bound_f$r(TF_ALL_$(0x1p60), half), result = half + finite / (2 * finite + 1);
  return tf_if_less_f$r(a, TF_ALL_$(0x1p-30), x, tf_times_sign_f$r(result, x));
}

TF_INLINE f$r tf_cosh_f$r(f$r x) {
  tf_exponential_$ e = tf_exp_parts_f$r(tf_abs_f$r(x), (f$r){0});
  f$r half = tf_scale_f$r(1 + (e.high + e.low), e.n - 1);
  return half + 0.25f / half;
}
TF_ROUTINE1_$(expm1) TF_ROUTINE1_$(sinh) TF_ROUTINE1_$(cosh)

#if $ == 64
TF_INLINE f64r tf_exp_f64r(f64r x) { return tf_exp_of_sum_f64r(x, (f64r){0}); }

TF_INLINE f64r tf_tanh_f64r(f64r x) {
  f64r a = tf_min_bound_f64r(TF_ALL_64(20), tf_abs_f64r(x)), q = tf_scaled_expm1_f64r(a + a, 0);
  return tf_times_sign_f64r(q / (q + 2), x);
}
TF_ROUTINE1_64(exp) TF_ROUTINE1_64(tanh)
#endif
