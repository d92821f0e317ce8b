/* log1p, asinh, acosh and atanh, and for float64 log. */

/* x = 2^n * (1 + f), with 1 + f between the roots of 1/2 and of 2. */
typedef struct { f$r n, f; } tf_logarithm_$;

TF_INLINE tf_logarithm_$ tf_normal_log_parts_f$r(f$r x) {
  u$r root = (u$r)TF_ALL_$(0.7071067811865476), bits = (u$r)x + ((u$r)TF_ALL_$(1) - root);
  f$r shifted = (f$r)(bits >> TF_FRACTION_BITS_$ | (u$r)TF_ALL_$(TF_SHIFTER_$));
  f$r m = (f$r)((bits & (((u$)1 << TF_FRACTION_BITS_$) - 1)) + root);
  return (tf_logarithm_$){shifted - (TF_SHIFTER_$ + TF_BIAS_$), m - 1};
}

TF_INLINE tf_logarithm_$ tf_log_parts_f$r(f$r x) {
  f$r least = TF_ALL_$(TF_FOR_$(0x1p-126, 0x1p-1022));
  tf_logarithm_$ parts = tf_normal_log_parts_f$r(tf_if_less_f$r(x, least, x * 0x1p60f, x));
  parts.n = tf_if_less_f$r(x, least, parts.n - 60, parts.n);
  return parts;
}

/* With s = f / (2 + f), log(1 + f) = 2 atanh(s), and 2 s = f - s f. */
TF_INLINE f$r tf_log_of_parts_f$r(f$r n, f$r f) {
  f$r s = f / (2 + f), z = s * s;
#if $ == 32
  f$r p = TF_POLYNOMIAL_$(z, 0.6666678f, 0.3997698f, 0.2988499f);
#else
  f$r p = TF_POLYNOMIAL_$(z, 0.6666666666666737, 0.39999999999397445, 0.28571428745996863,
      0.22222198213077984, 0.18183582853289504, 0.15313576213346528, 0.14800731001529535);
#endif
  f$r low = tf_fma_f$r(s, tf_fma_f$r(z, p, -f), n * TF_LN2_LOW_$);
  return tf_fma_f$r(n, TF_ALL_$(TF_LN2_HIGH_$), f + low);
}

/* log(x), given what it is for a positive and finite x. */
TF_INLINE f$r tf_log_limits_f$r(f$r x, f$r result) {
  result = tf_if_less_f$r(x, TF_INFINITY_$, result, x);
  result = tf_if_less_f$r(x, (f$r){0}, TF_NAN_$, result);
  return tf_if_equal_f$r(x, (f$r){0}, -TF_INFINITY_$, result);
}

/* 1 + x has lost bits, so it gives only n. A tiny x is its own result: its powers would underflow,
 * which is slow. */
TF_INLINE f$r tf_log1p_f$r(f$r given) {
  f$r size = tf_abs_f$r(given), tiny = TF_ALL_$(TF_FOR_$(0x1p-26, 0x1p-55));
  f$r x = tf_if_less_f$r(size, tiny, tiny, given);
  f$r n = tf_normal_log_parts_f$r(1 + x).n, inverse = tf_scale_f$r(TF_ALL_$(1), -n);
  f$r result = tf_log_of_parts_f$r(n, tf_fma_f$r(x, inverse, inverse - 1));
  return tf_if_less_f$r(size, tiny, given, tf_log_limits_f$r(1 + x, result));
}

/* log1p(argument), or log(2 a) for an a whose square may have overflowed in the argument. */
TF_INLINE f$r tf_hyperbolic_area_f$r(f$r a, f$r argument) {
  f$r large = TF_ALL_$(0x1p60), result = tf_log1p_f$r(tf_if_less_f$r(a, large, argument, a));
  return tf_if_less_f$r(a, large, result, result + TF_ALL_$(0.6931471805599453));
}

TF_INLINE f$r tf_asinh_f$r(f$r x) {
  f$r a = tf_abs_f$r(x), root = tf_sqrt_f$r(tf_fma_f$r(a, a, TF_ALL_$(1)));
  return tf_times_sign_f$r(tf_hyperbolic_area_f$r(a, tf_fma_f$r(a, a / (1 + root), a)), x);
}

TF_INLINE f$r tf_acosh_f$r(f$r x) {
  f$r t = x - 1, result = tf_hyperbolic_area_f$r(x, t + tf_sqrt_f$r(tf_fma_f$r(t, t, t + t)));
  return tf_if_less_f$r(t, (f$r){0}, TF_NAN_$, result);
}

TF_INLINE f$r tf_atanh_f$r(f$r x) {
  f$r a = tf_abs_f$r(x), ratio = (a + a) / (1 - a);
  ratio = tf_if_less_f$r(a, TF_ALL_$(0.5), tf_fma_f$r(ratio, a, a + a), ratio);
  return tf_times_sign_f$r(0.5f * tf_log1p_f$r(ratio), x);
}
TF_ROUTINE1_$(log1p) TF_ROUTINE1_$(asinh) TF_ROUTINE1_$(acosh) TF_ROUTINE1_$(atanh)

#if $ == 64
TF_INLINE f64r tf_log_f64r(f64r x) {
  tf_logarithm_64 parts = tf_log_parts_f64r(x);
  return tf_log_limits_f64r(x, tf_log_of_parts_f64r(parts.n, parts.f));
}
TF_ROUTINE1_64(log)
#endif
