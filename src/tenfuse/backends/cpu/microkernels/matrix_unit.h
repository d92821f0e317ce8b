/* Prepares rows for a matrix unit: `matrix_unit.py` has the layouts. Tests define TF_STAND_IN, and
 * with it the instructions in plain C. */
enum { TF_FLOATS, TF_UU, TF_US, TF_SU, TF_SS }; /* of TF_KIND: bytes go by the signs of rows and weights */
enum { TF_UNIT, TF_PLAINLY };                   /* the facts of a record of several terms */

/* Of one term of one row or column. */
TF_INLINE i64 tf_term_bytes(i64 depth) { return (depth * (TF_KIND == TF_FLOATS ? 2 : 1) + 63) & -64; }
TF_INLINE i64 tf_record_bytes(i64 depth) { return 64 + TF_ROW_TERMS * tf_term_bytes(depth); }

/* Where a column's group of terms lies in a panel, `bytes` into the depth. */
#define TF_STRIP (TF_STRIP_COLUMNS ? TF_STRIP_COLUMNS : TF_WIDTH)
TF_INLINE i64 tf_place(i64 bytes, int column, i64 depth) {
  return (column / TF_STRIP * tf_term_bytes(depth) + bytes) * TF_STRIP + column % TF_STRIP * TF_GROUP;
}

TF_INLINE bf16v tf_rounded(f32v x) {
#if TF_LANES == 16 && !defined(TF_STAND_IN)
  bf16v narrow;
  __asm__("vcvtneps2bf16 %1, %0" : "=v"(narrow) : "v"(x));
  return narrow;
#else
  return tf_cast_f32_bf16v(x);
#endif
}

TF_SHARED void $_prepare(void *record, const void *row, const void *head, i64 depth) {
  const i64 bytes = tf_term_bytes(depth);
  u8 *const terms = (u8 *)record + 64;
  if (TF_KIND != TF_FLOATS) {
    __builtin_memset(terms + bytes - 64, 0, 64);
    __builtin_memcpy(terms, row, depth);
    return;
  }
  f32 scale = 1;
  if (TF_ROW_TERMS > 1) {
    /* The largest element goes to 2^40. A row that would then have one below 2^-60, or that is not
     * finite, is kept as it is and summed plainly. */
    u32r most = {0}, least = ~(u32r){0};
    for (i64 k = 0; k < depth; k += TF_LANES) {
      const u32r size = (u32r)tf_load_below(row, k, depth) & INT32_MAX;
      most = tf_max_u32v(most, size), least = tf_min_u32v(least, size - 1);
    }
    const i32 top = tf_reduce_max_u32v(most) >> 23, bottom = (tf_reduce_min_u32v(least) + 1) >> 23;
    const int is_zero = !tf_reduce_max_u32v(most);
    f32 *const facts = record;
    facts[TF_PLAINLY] = !is_zero && (top < 41 || top > 254 || top - bottom > 100 || !bottom);
    if (facts[TF_PLAINLY]) return (void)__builtin_memcpy(terms, row, depth * 4);
    scale = is_zero ? 1 : tf_bitcast_i32_f32((127 + 167 - top) << 23), facts[TF_UNIT] = 1 / scale;
  }
  for (i64 k = 0; k < bytes / 2; k += TF_LANES) {
    f32v rest = tf_load_below(row, k, depth);
    if (TF_ROW_TERMS > 1) rest *= scale;
    TF_EACH(term, TF_ROW_TERMS) {
      const bf16v rounded = tf_rounded(rest);
      tf_store_bf16v((bf16 *)(terms + term * bytes) + k, rounded);
      rest -= tf_cast_bf16_f32v(rounded);
    }
  }
}

#if TF_KIND == 0 && TF_ROW_TERMS == 1
/* Each lane has a's element in its low half, and b's in its high one. */
TF_INLINE i32r tf_rounded_pair(f32v a, f32v b) {
#if TF_LANES == 16 && !defined(TF_STAND_IN)
#define TF_INDEX_HALVES(l, x) l | (16 + l) << 16
  __asm__("vcvtne2ps2bf16 %0, %1, %0\n\tvpermw %0, %2, %0" : "+&v"(a) : "v"(b), "v"(TF_BUILD_32(i32, TF_INDEX_HALVES, 0)));
  return (i32r)a;
#else
  return (i32r)(tf_unpack_u16(tf_rounded(a)) | tf_unpack_u16(tf_rounded(b)) << 16);
#endif
}

TF_INLINE void tf_pack_terms(const int edge, u8 *panel, const f32 *source, i64 stride, i64 columns, i64 first_term, i64 depth) {
  TF_EACH(v, TF_VECTORS) {
    f32v x[4];
    TF_EACH(k, 4)
      x[k] = !edge                    ? tf_load_f32v(source + k * stride + v * TF_LANES)
             : k < depth - first_term ? tf_load_below(source + k * stride, v * TF_LANES, columns)
                                      : (f32v){0};
    const i32r first = tf_rounded_pair(x[0], x[1]), second = tf_rounded_pair(x[2], x[3]);
    i32 *const place = (i32 *)(panel + tf_place(2 * first_term, v * TF_LANES, depth));
    tf_store_i32v(place, TF_GROUP == 4 ? first : TF_SHUFFLE_32(first, second, TF_INDEX_ZIP, 0));
    tf_store_i32v(place + (TF_GROUP == 4 ? TF_STRIP : TF_LANES), TF_GROUP == 4 ? second : TF_SHUFFLE_32(first, second, TF_INDEX_ZIP, 1));
  }
}

TF_SHARED void $_pack(void *panel, const void *source, i64 stride, i64 columns, i64 depth) {
  i64 k = 0;
  for (; k + 4 <= depth && columns >= TF_WIDTH; k += 4)
    tf_pack_terms(0, panel, (const f32 *)source + k * stride, stride, columns, k, depth);
  for (; k < tf_term_bytes(depth) / 2; k += 4)
    tf_pack_terms(1, panel, (const f32 *)source + k * stride, stride, columns, k, depth);
}
#endif

/* Undoes the scaling of rows that have several terms. */
TF_INLINE void tf_finish_rows(f32 *results, const u8 *records, i64 rows, const u8 *panel, i64 depth) {
  for (i64 r = 0; r < rows && TF_ROW_TERMS > 1; r++, results += TF_WIDTH) {
    const f32 *const facts = (const f32 *)(records + r * tf_record_bytes(depth));
    TF_EACH(v, TF_VECTORS) {
      f32v total = facts[TF_PLAINLY] ? (f32v){0} : tf_load_f32v(results + v * TF_LANES) * facts[TF_UNIT];
      for (i64 k = 0; k < depth && facts[TF_PLAINLY]; k++) {
        f32v weights = {0};
        TF_EACH(term, TF_WEIGHT_TERMS) {
          const u32r pair = TF_AT(u32r, panel + term * tf_term_bytes(depth) * TF_WIDTH + tf_place(k / 2 * 4, v * TF_LANES, depth));
          weights += (f32r)(k % 2 ? pair & 0xffff0000 : pair << 16);
        }
        total = tf_fma_f32v(tf_splat_f32v(facts[16 + k]), weights, total);
      }
      tf_store_f32v(results + v * TF_LANES, total);
    }
  }
}
