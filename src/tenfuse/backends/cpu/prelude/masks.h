/* The mask b8v: a k register on AVX-512, and elsewhere 32-bit lanes of all ones or all zeros.
 *
 * TF_COMPARE_R and TF_BLEND_R work on one register of R, which for 64-bit elements holds half the
 * lanes. tf_low_mask, tf_high_mask and tf_join_masks go between a mask and those of its halves.
 */
#if TF_LANES == 16

typedef unsigned short b8v;
enum { tf_if_eq = 0, tf_if_lt = 1, tf_if_le = 2, tf_if_ne = 4 };
#define TF_COMPARE_f32(op, a, b) __builtin_ia32_cmpps512_mask(a, b, tf_if_##op, -1, 4)
#define TF_COMPARE_f64(op, a, b) __builtin_ia32_cmppd512_mask(a, b, tf_if_##op, -1, 4)
#define TF_COMPARE_i32(op, a, b) __builtin_ia32_cmpd512_mask(a, b, tf_if_##op, -1)
#define TF_COMPARE_i64(op, a, b) __builtin_ia32_cmpq512_mask(a, b, tf_if_##op, -1)
#define TF_COMPARE_u32(op, a, b) __builtin_ia32_ucmpd512_mask((i32r)a, (i32r)b, tf_if_##op, -1)
#define TF_COMPARE_u64(op, a, b) __builtin_ia32_ucmpq512_mask((i64r)a, (i64r)b, tf_if_##op, -1)
#ifdef __clang__
#define TF_BLEND(kind, m, a, b) __builtin_ia32_select##kind##_512(m, a, b)
#else
#define TF_BLEND(kind, m, a, b) __builtin_ia32_blendm##kind##_512_mask(b, a, m)
#endif
#define TF_BLEND_f32(m, a, b) TF_BLEND(ps, m, a, b)
#define TF_BLEND_f64(m, a, b) TF_BLEND(pd, m, a, b)
#define TF_BLEND_i32(m, a, b) TF_BLEND(d, m, a, b)
#define TF_BLEND_i64(m, a, b) TF_BLEND(q, m, a, b)

TF_INLINE u8 tf_low_mask(b8v m) { return (u8)m; }
TF_INLINE u8 tf_high_mask(b8v m) { return m >> 8; }
TF_INLINE b8v tf_join_masks(u8 low, u8 high) { return __builtin_ia32_kunpckhi(high, low); }
TF_INLINE u32 tf_mask_bits(b8v m) { return m; }
TF_INLINE b8v tf_mask_of(u32 bits) { return bits; }
TF_INLINE b8v tf_splat_b8v(b8 a) { return a ? 0xffff : 0; }
TF_INLINE b8v tf_lanes_below(i64 n) { return (1u << tf_imin(tf_imax(n, 0), 16)) - 1; }

#else

typedef i32r b8v;
#define TF_IF_eq ==
#define TF_IF_ne !=
#define TF_IF_lt <
#define TF_IF_le <=
#define TF_COMPARE_f32(op, a, b) ((i32r)(a TF_IF_##op b))
#define TF_COMPARE_f64(op, a, b) ((i64r)(a TF_IF_##op b))
#define TF_COMPARE_i32 TF_COMPARE_f32
#define TF_COMPARE_u32 TF_COMPARE_f32
#define TF_COMPARE_i64 TF_COMPARE_f64
#define TF_COMPARE_u64 TF_COMPARE_f64
#define TF_BLEND_i32(m, a, b) (((m) & (a)) | (~(m) & (b)))
#define TF_BLEND_i64 TF_BLEND_i32
#if TF_LANES == 8
#define TF_BLEND_f32(m, a, b) __builtin_ia32_blendvps256(b, a, (f32r)(m))
#else
#define TF_BLEND_f32(m, a, b) ((f32r)TF_BLEND_i32(m, (i32r)(a), (i32r)(b)))
#endif
#define TF_BLEND_f64(m, a, b) ((f64r)TF_BLEND_i64(m, (i64r)(a), (i64r)(b)))

TF_INLINE i64r tf_low_mask(b8v m) { return (i64r)TF_SHUFFLE_32(m, m, TF_INDEX_ZIP, 0); }
TF_INLINE i64r tf_high_mask(b8v m) { return (i64r)TF_SHUFFLE_32(m, m, TF_INDEX_ZIP, 1); }
TF_INLINE b8v tf_join_masks(i64r low, i64r high) {
  return TF_SHUFFLE_32((i32r)low, (i32r)high, TF_INDEX_EVEN, 0);
}
TF_INLINE u32 tf_mask_bits(b8v m) {
#if TF_LANES == 8
  return __builtin_ia32_movmskps256((f32r)m);
#elif defined(__x86_64__)
  return __builtin_ia32_movmskps((f32r)m);
#else
  m &= (i32r){1, 2, 4, 8};
  __asm__("addv %s0, %0.4s" : "+w"(m));
  return m[0];
#endif
}
TF_INLINE b8v tf_mask_of(u32 bits) {
  return ((((i32r){0} + (i32)bits) >> TF_BUILD_32(i32, TF_INDEX_OWN, 0)) & 1) != 0;
}
TF_INLINE b8v tf_splat_b8v(b8 a) { return (i32r){0} - (a != 0); }
TF_INLINE b8v tf_lanes_below(i64 n) {
  static const i32 edge[2 * TF_LANES] __attribute__((aligned(64))) = {TF_EACH_LANE(TF_INDEX_SAME, -1)};
  n = tf_imin(tf_imax(n, 0), TF_LANES);
  if (__builtin_constant_p(n)) return TF_BUILD_32(i32, TF_INDEX_OWN, 0) < (i32)n;
  return TF_AT(i32r, edge + TF_LANES - n);
}

#endif

#define TF_BLEND_u32(m, a, b) ((u32r)TF_BLEND_i32(m, (i32r)(a), (i32r)(b)))
#define TF_BLEND_u64(m, a, b) ((u64r)TF_BLEND_i64(m, (i64r)(a), (i64r)(b)))

TF_INLINE b8v tf_lanes_from(i64 n) { return ~tf_lanes_below(n); }
TF_INLINE b8 tf_lane_b8v(b8v m, int l) { return tf_mask_bits(m) >> l & 1; }
TF_INLINE b8 tf_reduce_max_b8v(b8v m) { return tf_mask_bits(m) != 0; }
TF_INLINE b8 tf_reduce_min_b8v(b8v m) { return tf_mask_bits(m) == (1u << TF_LANES) - 1; }
TF_INLINE b8v tf_splat_last_b8v(b8v m) { return tf_splat_b8v(tf_lane_b8v(m, TF_LANES - 1)); }
TF_INLINE b8v tf_scan_max_b8v(b8v m) {
  return tf_lanes_from(__builtin_ctz(tf_mask_bits(m) | 1u << TF_LANES));
}
TF_INLINE b8v tf_scan_min_b8v(b8v m) { return tf_lanes_below(__builtin_ctz(~tf_mask_bits(m))); }

#define TF_LOGIC(op, scalar, vector) \
  TF_INLINE b8 tf_##op##_b8(b8 x, b8 y) { \
    int a = x != 0, b = y != 0; \
    return scalar; \
  } \
  TF_INLINE b8v tf_##op##_b8v(b8v a, b8v b) { return vector; }
TF_LOGIC(and, a & b, a & b)
TF_LOGIC(or, a | b, a | b)
TF_LOGIC(xor, a ^ b, a ^ b)
TF_LOGIC(min, a & b, a & b)
TF_LOGIC(max, a | b, a | b)
TF_LOGIC(eq, a == b, ~(a ^ b))
TF_LOGIC(ne, a != b, a ^ b)
TF_LOGIC(lt, a < b, ~a & b)
TF_LOGIC(le, a <= b, ~a | b)
TF_INLINE b8 tf_not_b8(b8 a) { return !a; }
TF_INLINE b8v tf_not_b8v(b8v a) { return ~a; }
TF_INLINE b8 tf_select_b8(b8 m, b8 a, b8 b) { return (m ? a : b) != 0; }
TF_INLINE b8v tf_select_b8v(b8v m, b8v a, b8v b) { return (m & a) | (~m & b); }
