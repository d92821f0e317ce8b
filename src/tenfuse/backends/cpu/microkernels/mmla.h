/* Products in squares of two: `mmla.py` has the method. A row past the last holds anything. */
#define TF_PAIRS 4 /* of rows, as of columns */
#define TF_MMLA(name, type, total, a, b) __asm__(name " %0.4s, %1." type ", %2." type : "+w"(total) : "w"(a), "w"(b))
#ifdef __clang__
#define TF_EXTENDED __attribute__((target("bf16,i8mm")))
#else
#define TF_EXTENDED __attribute__((target("+bf16+i8mm")))
#endif

/* With unsigned weights by signed rows, the operands change places, and so do a square's corners. */
TF_EXTENDED TF_INLINE i32v tf_add_square(i32v total, i32v rows, i32v columns) {
  if (TF_KIND == TF_FLOATS) TF_MMLA("bfmmla", "8h", total, rows, columns);
  if (TF_KIND == TF_UU) TF_MMLA("ummla", "16b", total, rows, columns);
  if (TF_KIND == TF_US) TF_MMLA("usmmla", "16b", total, rows, columns);
  if (TF_KIND == TF_SU) TF_MMLA("usmmla", "16b", total, columns, rows);
  if (TF_KIND == TF_SS) TF_MMLA("smmla", "16b", total, rows, columns);
  return total;
}

TF_EXTENDED TF_INLINE void tf_tile(const int pairs, i32 *results, const u8 *x, const u8 *w, i64 depth) {
  const i64 stride = tf_record_bytes(depth);
  i32v totals[TF_PAIRS][TF_PAIRS];
  TF_EACH(r, pairs) TF_EACH(c, TF_PAIRS) totals[r][c] = (i32v){0};
  for (const u8 *end = x + depth * (TF_KIND == TF_FLOATS ? 2 : 1); x < end; x += 16, w += 128) {
    tf_fetch_soon(w), tf_fetch_soon(w + 64);
    TF_EACH(r, pairs) {
      const i32v upper = TF_AT(i32r, x + 2 * r * stride), lower = TF_AT(i32r, x + (2 * r + 1) * stride);
      const i32v halves[] = {TF_SHUFFLE(32, upper, lower, 0, 1, 4, 5), TF_SHUFFLE(32, upper, lower, 2, 3, 6, 7)};
      TF_EACH(half, 2) TF_EACH(c, TF_PAIRS)
        totals[r][c] = tf_add_square(totals[r][c], halves[half], TF_AT(i32r, w + half * 64 + c * 16));
    }
  }
  TF_EACH(r, pairs) TF_EACH(v, 2) {
    const i32v left = totals[r][2 * v], right = totals[r][2 * v + 1];
    tf_store_i32v(results + 16 * r + 4 * v,
                  TF_KIND == TF_SU ? TF_SHUFFLE(32, left, right, 0, 2, 4, 6) : TF_SHUFFLE(32, left, right, 0, 1, 4, 5));
    tf_store_i32v(results + 16 * r + 8 + 4 * v,
                  TF_KIND == TF_SU ? TF_SHUFFLE(32, left, right, 1, 3, 5, 7) : TF_SHUFFLE(32, left, right, 2, 3, 6, 7));
  }
}

TF_EXTENDED
TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *panel, i64 columns, i64 depth) {
  for (i64 r = 0; r < rows; r += 2 * TF_PAIRS)
    TF_FOR_ROWS((rows - r + 1) / 2, TF_PAIRS, tf_tile, (i32 *)results + r * 8,
                (const u8 *)records + r * tf_record_bytes(depth) + 64, panel, depth)
}
