/* tf_dot_A_B(total, a, b) adds to each lane the four products of that lane's bytes in a and b, which
 * are of the types A and B. It is exact: no partial sum can saturate. */
#define TF_SIGN_BITS ((i32r){0} + (i32)0x80808080)

#if defined(__AVX512VNNI__) && TF_LANES == 16
#define TF_VNNI(total, a, b) __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#elif defined(__AVXVNNI__) && TF_LANES == 8
#define TF_VNNI(total, a, b) __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(a), "x"(b))
#endif

#ifdef TF_VNNI

TF_INLINE i32v tf_dot_u8_i8(i32v total, i32v a, i32v b) {
  TF_VNNI(total, a, b);
  return total;
}
TF_INLINE i32v tf_dot_i8_u8(i32v total, i32v a, i32v b) { return tf_dot_u8_i8(total, b, a); }
/* Flipping a sign bit moves a byte by 128. The correction is the same for a whole row or column. */
TF_INLINE i32v tf_dot_i8_i8(i32v total, i32v a, i32v b) {
  return tf_dot_u8_i8(total, a ^ TF_SIGN_BITS, b) - tf_dot_u8_i8((i32r){0}, TF_SIGN_BITS, b);
}
TF_INLINE i32v tf_dot_u8_u8(i32v total, i32v a, i32v b) {
  return tf_dot_u8_i8(total, a, b ^ TF_SIGN_BITS) - tf_dot_u8_i8((i32r){0}, a, TF_SIGN_BITS);
}

#elif defined(__ARM_FEATURE_DOTPROD)

#define TF_DOT(T, instruction) \
  TF_INLINE i32v tf_dot_##T##_##T(i32v total, i32v a, i32v b) { \
    __asm__(instruction " %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(a), "w"(b)); \
    return total; \
  }
TF_DOT(i8, "sdot")
TF_DOT(u8, "udot")
TF_INLINE i32v tf_dot_u8_i8(i32v total, i32v a, i32v b) {
  return tf_dot_i8_i8(total, a ^ TF_SIGN_BITS, b) - tf_dot_i8_i8((i32r){0}, TF_SIGN_BITS, b);
}
TF_INLINE i32v tf_dot_i8_u8(i32v total, i32v a, i32v b) { return tf_dot_u8_i8(total, b, a); }

#else

typedef i16 tf_pairs_i8 TF_VECTOR(4 * TF_LANES);
typedef u16 tf_pairs_u8 TF_VECTOR(4 * TF_LANES);
#define TF_EVEN_BYTES(T, a) ((i32r)((tf_pairs_##T)((tf_pairs_u8)(a) << 8) >> 8))
#define TF_ODD_BYTES(T, a) ((i32r)((tf_pairs_##T)(a) >> 8))

/* The sum of the products of each lane's two 16-bit halves. */
TF_INLINE i32r tf_dot_pairs(i32r a, i32r b) {
#if TF_LANES > 4
  i32r sums;
  __asm__("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(a), "v"(b));
  return sums;
#elif defined(__x86_64__)
  __asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));
  return a;
#else
  return ((i32r)((u32r)a << 16) >> 16) * ((i32r)((u32r)b << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}
#define TF_DOT(A, B) \
  TF_INLINE i32v tf_dot_##A##_##B(i32v total, i32v a, i32v b) { \
    total += tf_dot_pairs(TF_EVEN_BYTES(A, a), TF_EVEN_BYTES(B, b)); \
    return total + tf_dot_pairs(TF_ODD_BYTES(A, a), TF_ODD_BYTES(B, b)); \
  }
TF_DOT(u8, i8) TF_DOT(i8, u8) TF_DOT(i8, i8) TF_DOT(u8, u8)

#endif

/* For b from -64 to 64, where two products do fit in 16 bits. */
TF_INLINE i32v tf_dot_u8_small(i32v total, i32v a, i32v b) {
#if TF_LANES > 4 && !defined(TF_VNNI)
  i32r pairs;
  __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
  __asm__("vpaddd %1, %0, %0" : "+v"(total) : "v"(tf_dot_pairs(pairs, (i32r){0} + 0x10001)));
  return total;
#else
  return tf_dot_u8_i8(total, a, b);
#endif
}
