/* float32 exp, log, tanh, erf, sin and cos. A scalar gives the same bits as a lane.
 *
 * Each is within 3 units in the last place of the true value for every input, denormal results
 * included, and follows C at zeros, infinities and NaN. The polynomials are minimax fits.
 */
#define TF_F32(a) tf_splat_f32v(a)
#define TF_HORNER(p, x, coefficient) p = tf_fma_f32v(p, x, TF_F32(coefficient))
#define TF_LOG2_E 1.442695f
/* Adding this rounds to an integer, which is then in the low bits. */
#define TF_SHIFTER 0x1.8p23f

TF_INLINE f32v tf_with_sign(f32v size, f32v a) {
  return (f32v)((u32r)size | ((u32r)a & 0x80000000));
}

/* x - n * ln 2. The first part of ln 2 is short enough for its product to be exact. */
TF_INLINE f32v tf_less_ln2_times(f32v x, f32v n) {
  return tf_fma_f32v(n, TF_F32(-0x1.7f7d1cp-20f), tf_fma_f32v(n, TF_F32(-0x1.62e4p-1f), x));
}

/* exp(x) / 2^n, with n + bias in the low bits of `shifted`. */
TF_INLINE f32v tf_exp_fraction(f32v x, f32 bias, f32v *shifted) {
  *shifted = tf_fma_f32v(x, TF_F32(TF_LOG2_E), TF_F32(TF_SHIFTER + bias));
  f32v r = tf_less_ln2_times(x, *shifted - (TF_SHIFTER + bias)), p = TF_F32(0.008262532f);
  TF_HORNER(p, r, 0.04189884f);
  TF_HORNER(p, r, 0.16668175f);
  TF_HORNER(p, r, 0.49999142f);
  TF_HORNER(p, r, 0.99999946f);
  return TF_HORNER(p, r, 1);
}

/* Underflow is slow on many processors, so none occurs here. A result that is subnormal is scaled up
 * and rounded to its bits as an integer, or by tf_normal_exp_f32v taken as zero. */
#define TF_LEAST_NORMAL_LOG -87.336548f
#if TF_LANES == 16
TF_INLINE f32v tf_exp_with(int subnormals, f32v x) {
  b8v live = ~tf_le_f32v(x, TF_F32(subnormals ? -103.972084f : TF_LEAST_NORMAL_LOG));
  b8v tiny = subnormals ? tf_le_f32v(x, TF_F32(TF_LEAST_NORMAL_LOG)) : tf_splat_b8v(0);
  f32v shifted, p = tf_exp_fraction(tf_min_bound_f32r(TF_F32(89), x), 254, &shifted);
  f32v n = shifted - (TF_SHIFTER + 254);
  p = __builtin_ia32_scalefps512_mask(p, subnormals ? tf_select_f32v(tiny, n + 149, n) : n,
                                      TF_F32(0), live, 4);
  return subnormals ? (f32v)__builtin_ia32_cvtps2dq512_mask(p, (i32r)p, tiny, 4) : p;
}
TF_INLINE f32v tf_exp_f32v(f32v x) { return tf_exp_with(1, x); }
TF_INLINE f32v tf_normal_exp_f32v(f32v x) { return tf_exp_with(0, x); }
#else
/* By way of half the result, since n reaches past the exponents of floats. */
TF_INLINE f32v tf_exp_f32v(f32v x) {
  b8v tiny = tf_lt_f32v(x, TF_F32(-86.643394f)); /* below 2^-125 */
  x = tf_max_bound_f32r(TF_F32(-104), tf_min_bound_f32r(TF_F32(89), x));
  f32v shifted, p = tf_exp_fraction(x, 126, &shifted);
  p *= (f32v)(((u32r)shifted + ((u32r)tiny & 150)) << 23);
  return tf_select_f32v(tiny, (f32v)tf_nearest_integer(p), p + p);
}
TF_INLINE f32v tf_normal_exp_f32v(f32v x) {
  f32v shifted, p = tf_exp_fraction(x, 0, &shifted);
  p = (f32v)(((u32r)p + ((u32r)shifted << 23)) & (u32r)tf_lt_f32v(TF_F32(TF_LEAST_NORMAL_LOG), x));
  return tf_select_f32v(tf_le_f32v(x, TF_F32(88.72283f)), p, x + __builtin_inff());
}
#endif

/* exp(x) - 1 for |x| < 80. */
TF_INLINE f32v tf_moderate_expm1(f32v x) {
  f32v shifted = tf_fma_f32v(x, TF_F32(TF_LOG2_E), TF_F32(TF_SHIFTER + 127));
  f32v r = tf_less_ln2_times(x, shifted - (TF_SHIFTER + 127)), p = TF_F32(0.0013870656f);
  TF_HORNER(p, r, 0.008366262f);
  TF_HORNER(p, r, 0.041667435f);
  TF_HORNER(p, r, 0.16666546f);
  TF_HORNER(p, r, 0.49999997f);
  f32v scale = (f32v)((u32r)shifted << 23);
  return tf_fma_f32v(tf_fma_f32v(p * r, r, r), scale, scale - 1);
}

TF_INLINE f32v tf_tanh_f32v(f32v x) {
  f32v a = tf_min_bound_f32r(TF_F32(10), tf_abs_f32v(x)), q = tf_moderate_expm1(a + a);
  return tf_with_sign(q / (q + 2), x);
}

#if TF_LANES == 16
/* Row k holds the coefficient of d^k in erf(i / 4 + d), for i from 0 to 15 and |d| <= 1 / 8. */
static const f32r tf_erf_table[6] __attribute__((unused)) = {
    {0.0f, 0.2763264f, 0.5204999f, 0.71115565f, 0.8427008f, 0.92290014f,
     0.96610516f, 0.9866717f, 0.9953223f, 0.9985373f, 0.999593f, 0.9998994f,
     0.9999779f, 0.9999957f, 0.9999993f, 0.9999999f},
    {1.1283791f, 1.0600142f, 0.87878263f, 0.6429311f, 0.4151075f, 0.23652112f,
     0.11893029f, 0.052774996f, 0.020666987f, 0.0071423193f, 0.002178284f, 0.0005862773f,
     0.00013925305f, 2.9189026e-05f, 5.3994268e-06f, 1.0514322e-06f},
    {0.0f, -0.264999f, -0.43938842f, -0.48220453f, -0.41510123f, -0.29565984f,
     -0.17840606f, -0.09236489f, -0.041345235f, -0.016079308f, -0.0054308996f, -0.001616771f,
     -0.0004060764f, -0.00010054264f, -3.302832e-05f, -5.189227e-07f},
    {-0.37609243f, -0.30919757f, -0.14648038f, 0.026774107f, 0.13837102f, 0.16753395f,
     0.1387522f, 0.09015779f, 0.04822297f, 0.021724533f, 0.008350069f, 0.0027603f,
     0.0007890537f, 0.00019578848f, 4.2288302e-05f, 7.967612e-06f},
    {0.0f, 0.12609288f, 0.18212782f, 0.15066414f, 0.06885567f, -0.005288738f,
     -0.043618537f, -0.0474093f, -0.03371772f, -0.018547744f, -0.009612405f, -0.0029959814f,
     -0.0018024369f, 7.2103125e-05f, 0.0008339105f, -0.00019218453f},
    {0.11024995f, 0.081125475f, 0.008331135f, -0.052086256f, -0.069057904f, -0.047003176f,
     -0.01493816f, 0.006502266f, 0.013032397f, 0.010647666f, 0.006127337f, 0.0027714488f,
     0.0010256359f, 0.0003178154f, 8.349134e-05f, 1.875503e-05f},
};
TF_INSTRUCTION(tf_beyond_nearest_quarter, f32r, f32r, "v", "vreduceps $0x28, %1, %0")
TF_INLINE f32r tf_erf_coefficient(int k, i32r i) {
#ifdef __clang__
  return __builtin_ia32_permvarsf512(tf_erf_table[k], i);
#else
  return __builtin_shuffle(tf_erf_table[k], i);
#endif
}
TF_INLINE f32v tf_erf_f32v(f32v x) {
  f32v a = tf_min_bound_f32r(TF_F32(3.8749f), tf_abs_f32v(x)), d = tf_beyond_nearest_quarter(a);
  i32r i = (i32r)(a + TF_SHIFTER / 4);
  f32v p = tf_fma_f32v(tf_erf_coefficient(5, i), d, tf_erf_coefficient(4, i));
  p = tf_fma_f32v(p, d, tf_erf_coefficient(3, i));
  p = tf_fma_f32v(p, d, tf_erf_coefficient(2, i));
  p = tf_fma_f32v(p, d, tf_erf_coefficient(1, i));
  return tf_with_sign(tf_fma_f32v(p, d, tf_erf_coefficient(0, i)), x);
}
#else
/* log(1 - erf(a)) is nearly a polynomial over the whole range, so one path serves every lane. */
TF_INLINE f32v tf_erf_f32v(f32v x) {
  f32v a = tf_min_bound_f32r(TF_F32(4), tf_abs_f32v(x)), p = TF_F32(-3.9835242e-05f);
  TF_HORNER(p, a, 0.00037551924f);
  TF_HORNER(p, a, -0.001238679f);
  TF_HORNER(p, a, -0.00022060888f);
  TF_HORNER(p, a, 0.019330105f);
  TF_HORNER(p, a, -0.10281658f);
  TF_HORNER(p, a, -0.6366163f);
  TF_HORNER(p, a, -0.12837921f);
  return tf_with_sign(tf_abs_f32v(tf_moderate_expm1(tf_fma_f32v(p, a, -a))), x);
}
#endif

/* x = 2^n * (1 + r), with 1 + r between 2/3 and 4/3. */
TF_INLINE f32v tf_log_f32v(f32v x) {
  b8v denormal = tf_lt_f32v(x, TF_F32(0x1p-126f));
  u32r bits = (u32r)tf_select_f32v(denormal, x * 0x1p23f, x) - 0x3f2aaaab;
  f32v n = __builtin_convertvector((i32r)bits >> 23, f32r);
  n = tf_select_f32v(denormal, n - 23, n);
  f32v r = (f32v)((bits & 0x7fffff) + 0x3f2aaaab) - 1, p = TF_F32(0.14020583f);
  TF_HORNER(p, r, -0.15383598f);
  TF_HORNER(p, r, 0.13997135f);
  TF_HORNER(p, r, -0.1641703f);
  TF_HORNER(p, r, 0.20011073f);
  TF_HORNER(p, r, -0.2500775f);
  TF_HORNER(p, r, 0.333332f);
  TF_HORNER(p, r, -0.49999937f);
  f32v result = tf_fma_f32v(n, TF_F32(0.6931472f), tf_fma_f32v(p * r, r, r));
  f32v infinity = TF_F32(__builtin_inff());
  result = tf_select_f32v(tf_lt_f32v(x, infinity), result, x);
  result = tf_select_f32v(tf_lt_f32v(x, TF_F32(0)), TF_F32(__builtin_nanf("")), result);
  return tf_select_f32v(tf_eq_f32v(x, TF_F32(0)), -infinity, result);
}

/* sin(a - n * pi) for a remainder up to pi / 2, with its sign flipped where the parity is odd. */
TF_INLINE f32v tf_reduced_sine(f32v a, f32v n, f32v parity) {
  f32v r = tf_fma_f32v(n, TF_F32(-0x1.921fb6p+1f), a);
  r = tf_fma_f32v(n, TF_F32(0x1.777a5cp-24f), r);
  r = tf_fma_f32v(n, TF_F32(0x1.ee59dap-49f), r);
  f32v square = r * r, p = TF_F32(2.5994661e-06f);
  TF_HORNER(p, square, -0.00019806842f);
  TF_HORNER(p, square, 0.00833303f);
  TF_HORNER(p, square, -0.16666658f);
  return (f32v)((u32r)tf_fma_f32v(p * square, r, r) ^ (u32r)parity << 31);
}

/* That reduction needs a fused multiply-add and a moderate angle. libm takes the other lanes. */
#define TF_PERIODIC(op) \
  TF_RARE f32v tf_mend_##op(f32v x, f32v result, b8v done) { \
    for (int l = 0; l < TF_LANES; l++) \
      if (!tf_lane_b8v(done, l)) result[l] = __builtin_##op##f(x[l]); \
    return result; \
  } \
  TF_INLINE f32v tf_finish_##op(f32v x, f32v result) { \
    b8v done = tf_lt_f32v(tf_abs_f32v(x), TF_F32(TF_HAS_FMA * 0x1p18f)); \
    return __builtin_expect(tf_reduce_min_b8v(done), 1) ? result : tf_mend_##op(x, result, done); \
  }
TF_PERIODIC(sin)
TF_PERIODIC(cos)

TF_INLINE f32v tf_sin_f32v(f32v x) {
  f32v a = tf_abs_f32v(x), shifted = tf_fma_f32v(a, TF_F32(0.31830987f), TF_F32(TF_SHIFTER));
  f32v result = tf_reduced_sine(a, shifted - TF_SHIFTER, shifted);
  return tf_finish_sin(x, (f32v)((u32r)result ^ ((u32r)x & 0x80000000)));
}

TF_INLINE f32v tf_cos_f32v(f32v x) {
  f32v a = tf_abs_f32v(x), shifted = tf_fma_f32v(a, TF_F32(0.31830987f), TF_F32(0.5f)) + TF_SHIFTER;
  f32v result = tf_reduced_sine(a, shifted - TF_SHIFTER - 0.5f, shifted);
  return tf_finish_cos(x, result);
}

#define TF_FROM_LANE(op) TF_SCALAR1(op, f32, tf_##op##_f32v(TF_F32(a))[0])
TF_FROM_LANE(exp) TF_FROM_LANE(log) TF_FROM_LANE(tanh) TF_FROM_LANE(erf)
TF_FROM_LANE(sin) TF_FROM_LANE(cos)
