/* pow, as exp(y log |x|). exp magnifies the error of its argument up to 745 times, so that is
 * held as the sum of two numbers. A power that is representable, such as 10^5, is exact.
 */

/* a * b - product, where the product is that of a and b to within a few roundings. */
TF_INLINE f$r tf_product_error_f$r(f$r a, f$r b, f$r product) {
#if TF_HAS_FMA
  return tf_fma_f$r(a, b, -product);
#else
  i$ upper = -((i$)1 << TF_FOR_$(12, 27));
  f$r a1 = (f$r)((i$r)a & upper), a2 = a - a1, b1 = (f$r)((i$r)b & upper), b2 = b - b1;
  return a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2;
#endif
}

/* Adds to a sum that is zero or the larger, and what that rounds away to its tail. */
TF_INLINE f$r tf_add_smaller_f$r(f$r sum, f$r term, f$r *tail) {
  f$r result = sum + term;
  *tail += (sum - result) + term;
  return result;
}

/* n ln 2 + 2 s + 2/3 s^3 + s^5 p, with s = f / (2 + f). */
TF_INLINE f$r tf_long_log_f$r(f$r a, f$r *tail) {
  tf_logarithm_$ parts = tf_log_parts_f$r(a);
  f$r f = parts.f, divisor = 2 + f, inverse = 1 / divisor, s = f * inverse;
  f$r s_tail = tf_fma_f$r(s, (divisor - 2) - f, -tf_product_error_f$r(s, divisor, f)) * inverse;
  f$r z = s * s, cube = s * z, factor = TF_ALL_$(2. / 3), third = cube * factor;
  f$r cube_tail = tf_fma_f$r(s, tf_product_error_f$r(s, s, z), tf_product_error_f$r(s, z, cube));
#if $ == 32
  f$r p = TF_POLYNOMIAL_$(z, -0x1.555556p-26f, 0.39999998f, 0.28571957f, 0.22181058f, 0.19527952f);
#else
  f$r p = TF_POLYNOMIAL_$(z, 0x1.5555555555555p-55, 0.4000000000000241, 0.28571428570033514,
      0.2222222253071512, 0.18181783485223324, 0.15386795807267015, 0.1325596045939665,
      0.1320400098799182);
#endif
  f$r low = tf_fma_f$r(cube_tail, factor, tf_product_error_f$r(cube, factor, third));
  low = tf_fma_f$r(s_tail, TF_POLYNOMIAL_$(z, 2, 2, 2), low);
  low = tf_fma_f$r(parts.n, TF_ALL_$(TF_LN2_LOW_$), tf_fma_f$r(cube, p, low));
  f$r high = tf_add_smaller_f$r(parts.n * TF_LN2_HIGH_$, s + s, &low);
  high = tf_add_smaller_f$r(high, third, &low);
  f$r sum = high + low;
  *tail = (high - sum) + low;
  return sum;
}

/* `then` where b, which is not negative, is whole or infinite. */
TF_INLINE f$r tf_if_whole_f$r(f$r b, f$r then, f$r otherwise) {
  f$r all_whole = TF_ALL_$((u$)1 << TF_FRACTION_BITS_$);
  f$r nearest = tf_if_less_f$r(b, all_whole, (b + all_whole) - all_whole, b);
  return tf_if_equal_f$r(b, nearest, then, otherwise);
}

TF_INLINE f$r tf_pow_f$r(f$r x, f$r y) {
  f$r zero = {0}, one = TF_ALL_$(1), a = tf_abs_f$r(x), b = tf_abs_f$r(y), tail;
  f$r logarithm = tf_log_limits_f$r(a, tf_long_log_f$r(a, &tail)), product = y * logarithm;
  tail = tf_fma_f$r(y, tail, tf_product_error_f$r(y, logarithm, product));
  tail = tf_if_less_f$r(tf_abs_f$r(product), TF_ALL_$(750), tail, zero);
  f$r result = tf_exp_of_sum_f$r(product, tail);
  result = tf_if_equal_f$r(a, one, one, tf_if_equal_f$r(y, zero, one, result));
  /* What a negative x makes of that depends on y alone, which is often the same throughout. */
  f$r sign_if_odd = tf_if_whole_f$r(b, tf_if_whole_f$r(0.5f * b, zero, -zero), zero);
  f$r if_negative = tf_if_whole_f$r(b, one, TF_NAN_$);
  f$r finite = tf_if_less_f$r(a, TF_INFINITY_$, x, zero);
  result = tf_if_less_f$r(finite, zero, result * if_negative, result);
  return (f$r)((i$r)result | ((i$r)x & (i$r)sign_if_odd));
}
TF_ROUTINE2_$(pow)
