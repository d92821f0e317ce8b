/* Between elements as memory holds them and the 32-bit lanes that compute on them. */

#if TF_LANES == 16

TF_INSTRUCTION(tf_unpack_i8, i32r, tf_bytes, TF_SOURCE, "vpmovsxbd %1, %0")
TF_INSTRUCTION(tf_unpack_u8, u32r, tf_bytes, TF_SOURCE, "vpmovzxbd %1, %0")
TF_INSTRUCTION(tf_pack_8, tf_bytes, u32r, "v", "vpmovdb %1, %0")
TF_INSTRUCTION(tf_pack_16, tf_shorts, u32r, "v", "vpmovdw %1, %0")

#elif TF_LANES == 8

typedef i64 tf_quads TF_VECTOR(16);
TF_INSTRUCTION(tf_extend_signed, i32r, tf_quads, "v", "vpmovsxbd %1, %0")
TF_INSTRUCTION(tf_extend_unsigned, u32r, tf_quads, "v", "vpmovzxbd %1, %0")
TF_INLINE i32r tf_unpack_i8(tf_bytes a) { return tf_extend_signed((tf_quads){(i64)a}); }
TF_INLINE u32r tf_unpack_u8(tf_bytes a) { return tf_extend_unsigned((tf_quads){(i64)a}); }
TF_INLINE tf_shorts tf_pack_16(u32r a) { return __builtin_convertvector(a, tf_shorts); }
TF_INLINE tf_bytes tf_pack_8(u32r a) {
  typedef char bytes TF_VECTOR(32);
  const i32r halves = (i32r)__builtin_ia32_pshufb256((bytes)a, (bytes)((i32r){0} + 0x0c080400));
  return (tf_bytes)((i64r)TF_SHUFFLE(32, halves, halves, 0, 4, 0, 4, 0, 4, 0, 4))[0];
}

#else

TF_INLINE u32r tf_unpack_u8(tf_bytes a) { return __builtin_convertvector(a, u32r) & 255; }
TF_INLINE i32r tf_unpack_i8(tf_bytes a) { return (i32r)(tf_unpack_u8(a) << 24) >> 24; }
TF_INLINE i32r tf_unpack_i16(tf_shorts a) { return __builtin_convertvector(a, i32r); }
TF_INLINE u32r tf_unpack_u16(tf_shorts a) { return (u32r)tf_unpack_i16(a) & 0xffff; }
TF_INLINE tf_bytes tf_pack_8(u32r a) { return __builtin_convertvector(a, tf_bytes); }
TF_INLINE tf_shorts tf_pack_16(u32r a) { return __builtin_convertvector(a, tf_shorts); }

#endif

#if TF_LANES > 4

TF_INSTRUCTION(tf_unpack_i16, i32r, tf_shorts, TF_SOURCE, "vpmovsxwd %1, %0")
TF_INSTRUCTION(tf_unpack_u16, u32r, tf_shorts, TF_SOURCE, "vpmovzxwd %1, %0")
TF_INSTRUCTION(tf_widen_f16, f32r, f16v, TF_SOURCE, "vcvtph2ps %1, %0")
TF_INSTRUCTION(tf_narrow_f16, f16v, f32r, "v", "vcvtps2ph $0, %1, %0")

#elif defined(__aarch64__)

TF_INLINE f32r tf_widen_f16(f16v a) {
  f32r r;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(r) : "w"(a));
  return r;
}
TF_INLINE f16v tf_narrow_f16(f32r a) {
  f16v r;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(r) : "w"(a));
  return r;
}

#else

TF_INLINE f32r tf_widen_f16(f16v a) {
  i32r bits = (i32r)tf_unpack_u16(a), size = bits & 0x7fff;
  i32r normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
  i32r denormal = (i32r)(__builtin_convertvector(size, f32r) * 0x1p-24f);
  return (f32r)(TF_BLEND_u32(size < 0x400, denormal, normal) | (u32r)(bits ^ size) << 16);
}
TF_INLINE f16v tf_narrow_f16(f32r a) {
  i32r size = (i32r)a & 0x7fffffff;
  u32r normal = ((u32r)size - (112 << 23) + 0xfff + ((u32r)size >> 13 & 1)) >> 13;
  /* Beside one half, the last place of a float32 is the step between float16 denormals. */
  u32r denormal = (u32r)((f32r)size + 0.5f) & 0x7ff;
  u32r finite = TF_BLEND_u32(size < 0x38800000, denormal, normal);
  u32r r = TF_BLEND_u32(size < 0x47800000, finite, 0x7c00 | ((size > 0x7f800000) & 0x200));
  return tf_pack_16(r | ((u32r)a >> 16 & 0x8000));
}

#endif

TF_INLINE f32r tf_widen_bf16(bf16v a) { return (f32r)(tf_unpack_u16(a) << 16); }
TF_INLINE bf16v tf_narrow_bf16(f32r a) {
  u32r bits = (u32r)a, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return tf_pack_16(TF_BLEND_u32(TF_COMPARE_f32(eq, a, a), rounded, bits | 0x400000) >> 16);
}
