/* Loads and stores. A masked one never touches the memory of a lane that is off.
 *
 * They go through the image of a vector in memory, tf_imageB for elements of B bits.
 */
typedef tf_bytes tf_image8;
typedef tf_shorts tf_image16;
typedef i32r tf_image32;
typedef i64v tf_image64;

/* Before a loop whose iterations touch no element in common. clang tests that as it runs. */
#ifdef __clang__
#define TF_INDEPENDENT
#else
#define TF_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define TF_MASKED(B, load, store) \
  TF_INLINE tf_image##B tf_read_masked_##B(const void *p, b8v m) { return load; } \
  TF_INLINE void tf_write_masked_##B(void *p, tf_image##B v, b8v m) { store; }

/* By lanes, through a buffer, where there is no instruction. */
#define TF_MASKED_BY_LANES(B) \
  TF_RARE void tf_copy_lanes_##B(void *to, const void *from, u32 lanes) { \
    for (; lanes; lanes &= lanes - 1) { \
      int offset = __builtin_ctz(lanes) * (B / 8); \
      __builtin_memcpy((char *)to + offset, (const char *)from + offset, B / 8); \
    } \
  } \
  TF_MASKED(B, ({ \
    if (tf_reduce_min_b8v(m)) return TF_AT(tf_image##B, p); \
    tf_image##B r = {0}; \
    tf_copy_lanes_##B(&r, p, tf_mask_bits(m)); \
    r; \
  }), if (tf_reduce_min_b8v(m)) TF_AT(tf_image##B, p) = v; else { \
    tf_image##B copy = v; \
    tf_copy_lanes_##B(p, &copy, tf_mask_bits(m)); \
  })

#define TF_HIGH_HALF(p) ((void *)((uintptr_t)(p) + 4 * TF_LANES))
#if TF_LANES == 16
TF_MASKED(8, __builtin_ia32_loaddquqi128_mask(p, (tf_bytes){0}, m),
          __builtin_ia32_storedquqi128_mask(p, v, m))
TF_MASKED(16, __builtin_ia32_loaddquhi256_mask(p, (tf_shorts){0}, m),
          __builtin_ia32_storedquhi256_mask(p, v, m))
TF_MASKED(32, __builtin_ia32_loaddqusi512_mask(p, (i32r){0}, m),
          __builtin_ia32_storedqusi512_mask(p, v, m))
TF_MASKED(64,
          ((i64v){__builtin_ia32_loaddqudi512_mask(p, (i64r){0}, tf_low_mask(m)),
                  __builtin_ia32_loaddqudi512_mask(TF_HIGH_HALF(p), (i64r){0}, tf_high_mask(m))}),
          __builtin_ia32_storedqudi512_mask(p, v.low, tf_low_mask(m));
          __builtin_ia32_storedqudi512_mask(TF_HIGH_HALF(p), v.high, tf_high_mask(m)))
#else
TF_MASKED_BY_LANES(8)
TF_MASKED_BY_LANES(16)
#endif
#if TF_LANES == 8
TF_MASKED(32, __builtin_ia32_maskloadd256(p, m), __builtin_ia32_maskstored256(p, m, v))
TF_MASKED(64,
          ((i64v){__builtin_ia32_maskloadq256(p, tf_low_mask(m)),
                  __builtin_ia32_maskloadq256(TF_HIGH_HALF(p), tf_high_mask(m))}),
          __builtin_ia32_maskstoreq256(p, tf_low_mask(m), v.low);
          __builtin_ia32_maskstoreq256(TF_HIGH_HALF(p), tf_high_mask(m), v.high))
#elif TF_LANES == 4
TF_MASKED_BY_LANES(32)
TF_MASKED_BY_LANES(64)
#endif

#define TF_WHOLE_IMAGE(B) \
  TF_INLINE tf_image##B tf_read_##B(const void *p) { return TF_AT(tf_image##B, p); } \
  TF_INLINE void tf_write_##B(void *p, tf_image##B v) { TF_AT(tf_image##B, p) = v; }
TF_WHOLE_IMAGE(8)
TF_WHOLE_IMAGE(16)
TF_WHOLE_IMAGE(32)
TF_INLINE i64v tf_read_64(const void *p) {
  return (i64v){TF_AT(i64r, p), TF_AT(i64r, (const i64 *)p + TF_LANES / 2)};
}
TF_INLINE void tf_write_64(void *p, i64v v) {
  TF_AT(i64r, p) = v.low;
  TF_AT(i64r, (i64 *)p + TF_LANES / 2) = v.high;
}

#define TF_STREAMING(B) \
  TF_INLINE void tf_bypass_##B(void *p, tf_image##B v) { \
    if ((uintptr_t)p % sizeof v) tf_write_##B(p, v); else TF_STREAM(tf_image##B, p, v); \
  }
TF_STREAMING(32)
TF_INLINE void tf_bypass_64(void *p, i64v v) {
  tf_bypass_32(p, (i32r)v.low);
  tf_bypass_32((i64 *)p + TF_LANES / 2, (i32r)v.high);
}
/* No instruction streams fewer than 16 bytes from a vector register. */
#if TF_LANES >= 8
TF_STREAMING(16)
#else
#define tf_bypass_16 tf_write_16
#endif
#if TF_LANES == 16
TF_STREAMING(8)
#else
#define tf_bypass_8 tf_write_8
#endif

/* The elements at offsets from p. A lane that is off reads a zero from elsewhere. */
#define TF_ELEMENT_THERE(l, B) *(const tf_bits##B *)(l < TF_LANES / 2 ? low : high)[l % (TF_LANES / 2)]
#define TF_GATHER(B, ...) \
  static inline __attribute__((unused)) tf_image##B tf_gather_##B(const void *p, i64v at, b8v m) { \
    typedef i##B __attribute__((may_alias)) tf_bits##B; \
    static const i##B zero = 0; \
    i64r nowhere = (i64r){0} + (i64)&zero; \
    i64r low = TF_BLEND_i64(tf_low_mask(m), (i64r)((u64r)at.low * (B / 8) + (u64)p), nowhere); \
    i64r high = TF_BLEND_i64(tf_high_mask(m), (i64r)((u64r)at.high * (B / 8) + (u64)p), nowhere); \
    return (tf_image##B){__VA_ARGS__}; \
  }
TF_GATHER(8, TF_EACH_LANE(TF_ELEMENT_THERE, 8))
TF_GATHER(16, TF_EACH_LANE(TF_ELEMENT_THERE, 16))
#if TF_LANES == 16
TF_INLINE i32r tf_gather_32(const void *p, i64v at, b8v m) {
  typedef i32 half TF_VECTOR(32);
  half low = __builtin_ia32_gatherdiv16si((half){0}, p, at.low, tf_low_mask(m), 4);
  half high = __builtin_ia32_gatherdiv16si((half){0}, p, at.high, tf_high_mask(m), 4);
  i32r both;
  __asm__("vinserti64x4 $1, %2, %g1, %0" : "=v"(both) : "v"(low), "v"(high));
  return both;
}
TF_INLINE i64v tf_gather_64(const void *p, i64v at, b8v m) {
  return (i64v){__builtin_ia32_gatherdiv8di((i64r){0}, p, at.low, tf_low_mask(m), 8),
                __builtin_ia32_gatherdiv8di((i64r){0}, p, at.high, tf_high_mask(m), 8)};
}
#define TF_GATHER_NEAR(T) \
  TF_INLINE T##v tf_gather_near_##T##v(const T *p, i32r at, b8v m) { \
    return (T##v)__builtin_ia32_gathersiv16si((i32r){0}, p, at, m, 4); \
  }
#else
TF_GATHER(32, TF_EACH_LANE(TF_ELEMENT_THERE, 32))
TF_GATHER(64, {TF_LOW_LANES(TF_ELEMENT_THERE, 64)}, {TF_HIGH_LANES(TF_ELEMENT_THERE, 64)})
#define TF_GATHER_NEAR(T)
#endif

/* `from_image` makes a Tv of the image m, and `to_image` an image of the vector v. */
#define TF_MEMORY(T, B, from_image, to_image) \
  TF_INLINE T##v tf_from_image_##T(tf_image##B m) { return from_image; } \
  TF_INLINE tf_image##B tf_to_image_##T(T##v v) { return to_image; } \
  TF_INLINE T##v tf_load_##T##v(const T *p) { return tf_from_image_##T(tf_read_##B(p)); } \
  TF_INLINE void tf_store_##T##v(T *p, T##v v) { tf_write_##B(p, tf_to_image_##T(v)); } \
  TF_INLINE void tf_stream_##T##v(T *p, T##v v) { tf_bypass_##B(p, tf_to_image_##T(v)); } \
  TF_INLINE T##v tf_load_masked_##T##v(const T *p, b8v m) { \
    return tf_from_image_##T(tf_read_masked_##B(p, m)); \
  } \
  TF_INLINE void tf_store_masked_##T##v(T *p, T##v v, b8v m) { \
    tf_write_masked_##B(p, tf_to_image_##T(v), m); \
  } \
  TF_INLINE void tf_store_first_##T##v(T *p, T##v v, int count) { \
    const tf_image##B image = tf_to_image_##T(v); \
    __builtin_memcpy(p, &image, count * (B / 8)); \
  } \
  TF_INLINE T##v tf_gather_##T##v(const T *p, i64v at, b8v m) { \
    return tf_from_image_##T(tf_gather_##B(p, at, m)); \
  } \
  TF_INLINE void tf_scatter_##T##v(T *p, i64v at, b8v m, T##v v) { \
    T lanes[TF_LANES]; \
    i64 places[TF_LANES]; \
    tf_store_##T##v(lanes, v), tf_write_64(places, at); \
    for (u32 on = tf_mask_bits(m); on; on &= on - 1) \
      p[places[__builtin_ctz(on)]] = lanes[__builtin_ctz(on)]; \
  } \
  TF_INLINE void tf_store_strided_##T##v(T *p, i64 stride, T##v v) { \
    T lanes[TF_LANES]; \
    tf_store_##T##v(lanes, v); \
    _Pragma("GCC unroll 16") for (int l = 0; l < TF_LANES; l++) p[l * stride] = lanes[l]; \
  }
#define TF_MEMORY_8(T) TF_MEMORY(T, 8, tf_unpack_##T(m), tf_pack_8((u32r)v))
#define TF_MEMORY_16(T) TF_MEMORY(T, 16, tf_unpack_##T(m), tf_pack_16((u32r)v))
#define TF_MEMORY_32(T) TF_MEMORY(T, 32, (T##v)m, (i32r)v) TF_GATHER_NEAR(T)
#define TF_MEMORY_64(T) \
  TF_MEMORY(T, 64, ((T##v){(T##r)m.low, (T##r)m.high}), ((i64v){(i64r)v.low, (i64r)v.high}))

#define TF_ELEMENT_AT(l, p) p[l * stride]
#define TF_LANE_16(v, l) v[l]
#define TF_LANE_32 TF_LANE_16
#define TF_LANE_64(v, l) (l < TF_LANES / 2 ? v.low : v.high)[l % (TF_LANES / 2)]
#define TF_LANE_ACCESS(T, W) \
  TF_INLINE T##v tf_splat_##T##v(T a) { return TF_BUILD_##W(T, TF_INDEX_SAME, a); } \
  TF_INLINE T tf_lane_##T##v(T##v v, int l) { return (T)TF_LANE_##W(v, l); } \
  TF_INLINE T##v tf_load_strided_##T##v(const T *p, i64 stride) { \
    return TF_BUILD_##W(T, TF_ELEMENT_AT, p); \
  }

#define TF_NONZERO(a) TF_COMPARE_i32(ne, (i32r)(a), (i32r){0})
#define TF_ONE_WHERE(m) ((u32r)TF_BLEND_i32(m, (i32r){0} + 1, (i32r){0}))
TF_MEMORY(b8, 8, TF_NONZERO(tf_unpack_u8(m)), tf_pack_8(TF_ONE_WHERE(v)))
TF_INLINE b8v tf_load_strided_b8v(const b8 *p, i64 stride) {
  return TF_NONZERO(TF_BUILD_32(i32, TF_ELEMENT_AT, p));
}

/* tf_in_range for the lanes of m. It gives those that pass. The last two operands are splats. */
#define tf_lanes_in_range(m, index, extent, fault) ({ \
  const b8v inside_ = tf_lt_i64v(index, extent) & tf_le_i64v(tf_neg_i64v(extent), index); \
  const u32 outside_ = tf_mask_bits((m) & ~inside_); \
  if (__builtin_expect(outside_ != 0, 0)) \
    tf_in_range(launch, tf_lane_i64v(fault, 0), tf_lane_i64v(index, __builtin_ctz(outside_)), \
                tf_lane_i64v(extent, 0)); \
  (m) & inside_; \
})
