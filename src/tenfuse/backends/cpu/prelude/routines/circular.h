/* tan, and for float64 sin and cos. */

/* Of a - n * pi / 2, which is within pi / 4 of zero. n is in the low bits of `quadrant`. */
typedef struct { f$r sine, cosine; u$r quadrant; } tf_angle_$;

TF_INLINE tf_angle_$ tf_angle_f$r(f$r a) {
  f$r shifted = tf_fma_f$r(a, TF_ALL_$(0.6366197723675814), TF_ALL_$(TF_SHIFTER_$));
  f$r n = shifted - TF_SHIFTER_$, second = TF_ALL_$(-TF_HALF_PI_LOW_$);
  f$r exact = tf_fma_f$r(n, TF_ALL_$(-TF_HALF_PI_HIGH_$), a), more = n * second;
  f$r r = exact + more, z = r * r, tail = ((exact - r) + more) + tf_fma_f$r(n, second, -more);
  tail = tf_fma_f$r(n, TF_ALL_$(TF_FOR_$(0x1.ee59dap-50f, 0x1.f1976b7ed8fbcp-110)), tail);
#if $ == 32
  f$r odd = TF_POLYNOMIAL_$(z, -0.16666652f, 0.008332021f, -0.00019496867f);
  f$r even = TF_POLYNOMIAL_$(z, -0.5f, 0.04166664f, -0.0013887135f, 2.4412886e-05f);
#else
  f$r odd = TF_POLYNOMIAL_$(z, -0.16666666666666619, 0.00833333333331903, -0.00019841269827070322,
      2.755731273370539e-06, -2.5050607070194574e-08, 1.5887999672907068e-10);
  f$r even = TF_POLYNOMIAL_$(z, -0.5, 0.04166666666666657, -0.0013888888888868667,
      2.4801587286124752e-05, -2.755731339263182e-07, 2.0875593914860975e-09,
      -1.1352999185842646e-11);
#endif
  f$r sine = r + tf_fma_f$r(r * z, odd, tail), cosine = 1 + tf_fma_f$r(z, even, -r * tail);
  return (tf_angle_$){sine, cosine, (u$r)shifted};
}

/* The sine of the angle after this many more quarter turns. */
TF_INLINE f$r tf_turned_sine_f$r(tf_angle_$ angle, int turns) {
  u$r quadrant = angle.quadrant + turns;
  f$r odd = (f$r)((u$r)TF_ALL_$(1) | quadrant << ($ - 1));
  f$r size = tf_if_less_f$r(odd, (f$r){0}, angle.cosine, angle.sine);
  return tf_times_sign_f$r(size, (f$r)(quadrant << ($ - 2)));
}

/* That reduction needs a fused multiply-add and a moderate angle. libm takes the other lanes. */
#define TF_MODERATE_$ (TF_HAS_FMA * TF_FOR_$(0x1p18f, 0x1p30))
#define TF_CIRCULAR_$(op, value) \
  TF_RARE f$r tf_mend_##op##_f$r(f$r x, f$r result) { \
    for (unsigned l = 0; l < sizeof x / sizeof x[0]; l++) \
      if (__builtin_fabs(x[l]) >= TF_MODERATE_$) result[l] = (f$)__builtin_##op(x[l]); \
    return result; \
  } \
  TF_INLINE f$r tf_##op##_f$r(f$r x) { \
    f$r a = tf_abs_f$r(x), limit = TF_ALL_$(TF_MODERATE_$); \
    tf_angle_$ angle = tf_angle_f$r(a); \
    b8v large = (b8v)TF_COMPARE_f$(le, limit, a); \
    f$r result = value; \
    return __builtin_expect(tf_reduce_max_b8v(large), 0) ? tf_mend_##op##_f$r(x, result) : result; \
  } \
  TF_ROUTINE1_$(op)

TF_CIRCULAR_$(tan,
              tf_times_sign_f$r(tf_turned_sine_f$r(angle, 0) / tf_turned_sine_f$r(angle, 1), x))
#if $ == 64
TF_CIRCULAR_64(sin, tf_times_sign_f64r(tf_turned_sine_f64r(angle, 0), x))
TF_CIRCULAR_64(cos, tf_turned_sine_f64r(angle, 1))
#endif
