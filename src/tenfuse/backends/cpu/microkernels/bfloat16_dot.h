/* Products of bfloat16 in pairs: `bfloat16_dot.py` has the method. */
#define TF_ROWS (24 / TF_VECTORS < 8 ? 24 / TF_VECTORS : 8)

#ifndef TF_STAND_IN
#define TF_DOT_BFLOAT16(total, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#endif

/* Four steps at a time, which the zeros after a row allow. */
TF_INLINE void tf_tile(const int rows, f32 *results, const u8 *x, i64 stride, const u8 *w, i64 depth, tf_ahead *ahead) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  for (const u8 *end = x + 2 * depth; x < end; x += 16, w += 16 * TF_WIDTH) {
    if (ahead) tf_fetch_ahead(ahead);
    TF_EACH(step, 4) {
      i32v weights[TF_VECTORS];
      TF_EACH(v, TF_VECTORS) {
        if (!ahead) tf_fetch_soon(w + (step * TF_WIDTH + v * TF_LANES) * 4);
        weights[v] = TF_AT(i32r, w + (step * TF_WIDTH + v * TF_LANES) * 4);
      }
      TF_EACH(r, rows) {
        const i32v pair = tf_splat_i32v(TF_AT(i32, x + r * stride + step * 4));
        TF_EACH(v, TF_VECTORS) {
          f32v total = totals[r][v];
          TF_DOT_BFLOAT16(total, pair, weights[v]);
          totals[r][v] = total;
        }
      }
    }
  }
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *panel, i64 columns, i64 depth) {
  const i64 stride = tf_record_bytes(depth);
  const u8 *const x = (const u8 *)records + 64;
  if (rows < 2) return rows ? tf_tile(1, results, x, stride, panel, depth, 0) : (void)0;
  tf_ahead ahead = tf_plan_ahead((const u8 *)panel + tf_term_bytes(depth) * TF_WIDTH, 16 * TF_WIDTH, (rows + TF_ROWS - 1) / TF_ROWS);
  for (i64 r = 0; r < rows; r += TF_ROWS)
    TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, (f32 *)results + r * TF_WIDTH, x + r * stride, stride, panel, depth, &ahead)
}
