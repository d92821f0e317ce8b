/* atan, atan2, asin and acos. */

/* quarters * pi / 2 - angle. */
TF_INLINE f$r tf_turns_less_f$r(int quarters, f$r angle) {
  return (f$)quarters * TF_HALF_PI_HIGH_$ - (angle - (f$)quarters * TF_HALF_PI_LOW_$);
}

/* The angle of a point in the first quadrant. */
TF_INLINE f$r tf_first_angle_f$r(f$r y, f$r x) {
  f$r t = tf_if_less_f$r(x, y, x, y) / tf_if_less_f$r(x, y, y, x), z = t * t;
#if $ == 32
  f$r p = TF_POLYNOMIAL_$(z, -0.33333296f, 0.19998454f, -0.14263308f, 0.10947579f, -0.08390611f,
      0.057746187f, -0.030974017f, 0.010808225f, -0.0017704167f);
#else
  f$r p = TF_POLYNOMIAL_$(z, -0.3333333333333305, 0.19999999999948692, -0.14285714282430603,
      0.11111111003070195, -0.09090906936789253, 0.07692279100140803, -0.06666398235336478,
      0.05880494215121533, -0.05253372740204917, 0.047218377827638054, -0.042179326019381215,
      0.036616927426597876, -0.029864802868332926, 0.02193745271999353, -0.013856385748353765,
      0.007165514589975707, -0.0028690958167492484, 0.00082577409857579, -0.0001509669088532969,
      1.3106194468563715e-05);
#endif
  f$r angle = tf_fma_f$r(t * z, p, t);
  return tf_if_less_f$r(x, y, tf_turns_less_f$r(1, angle), angle);
}

TF_INLINE f$r tf_atan_f$r(f$r x) {
  return tf_times_sign_f$r(tf_first_angle_f$r(tf_abs_f$r(x), TF_ALL_$(1)), x);
}

TF_INLINE f$r tf_atan2_f$r(f$r y, f$r x) {
  f$r zero = {0}, a = tf_abs_f$r(x), b = tf_abs_f$r(y);
  /* Two zeros or two infinities have no quotient. */
  f$r diagonal = tf_if_equal_f$r(a, zero, zero, TF_ALL_$(TF_HALF_PI_HIGH_$ / 2));
  f$r angle = tf_if_equal_f$r(a, b, diagonal, tf_first_angle_f$r(b, a));
  f$r side = tf_times_sign_f$r(TF_ALL_$(1), x);
  return tf_times_sign_f$r(tf_if_less_f$r(side, zero, tf_turns_less_f$r(2, angle), angle), y);
}

/* asin(a) below 1/2, and from there on acos(a), which is 2 asin(sqrt((1 - a) / 2)). */
TF_INLINE f$r tf_smaller_arc_f$r(f$r a) {
  f$r half = TF_ALL_$(0.5), z = tf_if_less_f$r(a, half, a * a, half - half * a);
  f$r s = tf_if_less_f$r(a, half, a, 2 * tf_sqrt_f$r(z));
#if $ == 32
  f$r p = TF_POLYNOMIAL_$(z, 0.16666754f, 0.07495277f, 0.045471452f, 0.024178796f, 0.0421625f);
#else
  f$r p = TF_POLYNOMIAL_$(z, 0.16666666666665406, 0.07500000000335101, 0.04464285683105815,
      0.03038195899692208, 0.0223717618113127, 0.01735964424884176, 0.013885856581683516,
      0.01216504090053214, 0.006546235643823274, 0.019478022070293, -0.016145358394133603,
      0.03185833708891584);
#endif
  return tf_fma_f$r(s * z, p, s);
}

TF_INLINE f$r tf_asin_f$r(f$r x) {
  f$r a = tf_abs_f$r(x), arc = tf_smaller_arc_f$r(a);
  return tf_times_sign_f$r(tf_if_less_f$r(a, TF_ALL_$(0.5), arc, tf_turns_less_f$r(1, arc)), x);
}

TF_INLINE f$r tf_acos_f$r(f$r x) {
  f$r a = tf_abs_f$r(x), arc = tf_smaller_arc_f$r(a);
  f$r outer = tf_if_less_f$r(x, (f$r){0}, tf_turns_less_f$r(2, arc), arc);
  return tf_if_less_f$r(a, TF_ALL_$(0.5), tf_turns_less_f$r(1, tf_times_sign_f$r(arc, x)), outer);
}
TF_ROUTINE1_$(atan) TF_ROUTINE2_$(atan2) TF_ROUTINE1_$(asin) TF_ROUTINE1_$(acos)
