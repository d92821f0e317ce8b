/* Operations that move values between lanes, in a logarithmic number of steps. */

/* The vector whose lane l is lane F(l, x) of v. */
#define TF_PERMUTE_32(T, v, F, x) TF_SHUFFLE_32(v, v, F, x)
#define TF_PERMUTE_64(T, a, F, x) \
  ((T##v){TF_SHUFFLE(64, a.low, a.high, TF_LOW_LANES(F, x)), \
          TF_SHUFFLE(64, a.low, a.high, TF_HIGH_LANES(F, x))})
#define TF_INDEX_FLIP(l, bits) (l ^ (bits))
#define TF_INDEX_BACK(l, k) (l < k ? l : l - k)

#define TF_MOVES(k, T, W) \
  TF_INLINE T##v tf_swap_##k##_##T##v(T##v a) { return TF_PERMUTE_##W(T, a, TF_INDEX_FLIP, k); } \
  TF_INLINE T##v tf_back_##k##_##T##v(T##v a) { return TF_PERMUTE_##W(T, a, TF_INDEX_BACK, k); }
#define TF_REDUCE_STEP(k, op, T) a = tf_##op##_##T##v(a, tf_swap_##k##_##T##v(a));
#define TF_SCAN_STEP(k, op, T) \
  a = tf_select_##T##v(tf_lanes_from(k), tf_##op##_##T##v(tf_back_##k##_##T##v(a), a), a);
#define TF_REDUCE_HALF_STEP(k, op, T) \
  if (2 * k < TF_LANES) \
    b = tf_##op##_##T##r(b, TF_SHUFFLE(64, b, b, TF_LOW_LANES(TF_INDEX_FLIP, k % (TF_LANES / 2))));
#define TF_REDUCE_32(op, T) TF_EACH_STEP(TF_REDUCE_STEP, op, T) return tf_lane_##T##v(a, 0);
#define TF_REDUCE_64(op, T) \
  T##r b = tf_##op##_##T##r(a.low, a.high); \
  TF_EACH_STEP(TF_REDUCE_HALF_STEP, op, T) return b[0];
#define TF_COMBINER(op, T, W) \
  TF_INLINE T tf_reduce_##op##_##T##v(T##v a) { TF_REDUCE_##W(op, T) } \
  TF_INLINE T##v tf_scan_##op##_##T##v(T##v a) { \
    TF_EACH_STEP(TF_SCAN_STEP, op, T) \
    return a; \
  }

#define TF_ACROSS_LANES(T, W) \
  TF_EACH_STEP(TF_MOVES, T, W) \
  TF_COMBINER(add, T, W) TF_COMBINER(mul, T, W) TF_COMBINER(max, T, W) TF_COMBINER(min, T, W) \
  TF_INLINE T##v tf_reverse_##T##v(T##v a) { \
    return TF_PERMUTE_##W(T, a, TF_INDEX_FLIP, TF_LANES - 1); \
  } \
  TF_INLINE T##v tf_splat_last_##T##v(T##v a) { \
    return TF_PERMUTE_##W(T, a, TF_INDEX_SAME, TF_LANES - 1); \
  }

TF_INLINE u32r tf_reverse_words(u32r a) {
  return TF_PERMUTE_32(u32, a, TF_INDEX_FLIP, TF_LANES - 1);
}
TF_INLINE b8v tf_reverse_b8v(b8v m) { return TF_NONZERO(tf_reverse_words(TF_ONE_WHERE(m))); }

/* Step k swaps the k x k blocks that lie off the diagonal of each 2k x 2k block. */
#define TF_INDEX_UPPER(l, k) (l & k ? TF_LANES + (l ^ k) : l)
#define TF_INDEX_LOWER(l, k) (l & k ? TF_LANES + l : l ^ k)
#define TF_TRANSPOSE_STEP(k, rows) \
  _Pragma("GCC unroll 16") for (int i = 0; i < TF_LANES; i++) \
    if (!(i & k)) { \
      f32r a = rows[i], b = rows[i | k]; \
      rows[i] = TF_SHUFFLE_32(a, b, TF_INDEX_UPPER, k); \
      rows[i | k] = TF_SHUFFLE_32(a, b, TF_INDEX_LOWER, k); \
    }

/* From `columns` rows of `rows` elements of B bits, at most TF_LANES each. Strides count elements. */
#define TF_SQUARE(B, name, qualifier, widen, narrow, read, write) \
  qualifier void name(const u##B *from, i64 from_stride, u##B *to, i64 to_stride, i64 rows, i64 columns) { \
    f32r square[TF_LANES]; \
    _Pragma("GCC unroll 16") for (int i = 0; i < TF_LANES; i++) square[i] = (f32r)widen(read); \
    TF_EACH_STEP(TF_TRANSPOSE_STEP, square) \
    _Pragma("GCC unroll 16") for (int i = 0; i < TF_LANES; i++) { \
      const tf_image##B row = narrow((u32r)square[i]); \
      write; \
    } \
  }
#define TF_WHOLE_SQUARE(B, widen, narrow) \
  TF_SQUARE(B, tf_transpose_whole_##B, static inline __attribute__((unused)), widen, narrow, \
            tf_read_##B(from + i * from_stride), tf_write_##B(to + i * to_stride, row))
TF_WHOLE_SQUARE(16, tf_unpack_u16, tf_pack_16)
TF_WHOLE_SQUARE(32, , (i32r))
#if TF_LANES != 8
TF_WHOLE_SQUARE(8, tf_unpack_u8, tf_pack_8)
#else
/* Zipping the first half of all bytes with the second half, three times, transposes them. */
TF_INLINE void tf_transpose_whole_8(const u8 *from, i64 from_stride, u8 *to, i64 to_stride, i64 rows, i64 columns) {
#define TF_ZIP(half, a, b) ({ tf_quads r; __asm__("vpunpck" #half "bw %2, %1, %0" : "=x"(r) : "x"(a), "x"(b)); r; })
#define TF_ROW(i) ((tf_quads){TF_AT(i64, from + (i) * from_stride)})
#define TF_ZIP_ALL(x) {TF_ZIP(l, x[0], x[2]), TF_ZIP(h, x[0], x[2]), TF_ZIP(l, x[1], x[3]), TF_ZIP(h, x[1], x[3])}
  const tf_quads once[] = {TF_ZIP(l, TF_ROW(0), TF_ROW(4)), TF_ZIP(l, TF_ROW(1), TF_ROW(5)),
                           TF_ZIP(l, TF_ROW(2), TF_ROW(6)), TF_ZIP(l, TF_ROW(3), TF_ROW(7))};
  const tf_quads twice[] = TF_ZIP_ALL(once), thrice[] = TF_ZIP_ALL(twice);
  _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) TF_AT(i64, to + i * to_stride) = thrice[i / 2][i % 2];
}
#endif
#define TF_TRANSPOSE(B, widen, narrow) \
  TF_SQUARE(B, tf_transpose_part_##B, TF_RARE, widen, narrow, \
            tf_read_masked_##B(from + tf_imin(i, columns - 1) * from_stride, tf_lanes_below(rows)), \
            if (i >= rows) break; \
            if (TF_LANES < 16 && columns == TF_LANES) tf_write_##B(to + i * to_stride, row); \
            else tf_write_masked_##B(to + i * to_stride, row, tf_lanes_below(columns))) \
  TF_INLINE void tf_transpose_##B(const void *from, i64 from_stride, void *to, i64 to_stride, \
                                  i64 rows, i64 columns) { \
    if (rows == TF_LANES && columns == TF_LANES) \
      tf_transpose_whole_##B(from, from_stride, to, to_stride, rows, columns); \
    else \
      tf_transpose_part_##B(from, from_stride, to, to_stride, rows, columns); \
  }
TF_TRANSPOSE(8, tf_unpack_u8, tf_pack_8)
TF_TRANSPOSE(16, tf_unpack_u16, tf_pack_16)
TF_TRANSPOSE(32, , (i32r))
