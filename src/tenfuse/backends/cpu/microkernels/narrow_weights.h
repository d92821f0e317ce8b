/* Weights of 16 bits, multiplied in float32: `narrow_weights.py` has the method. */
#define TF_MOST ((TF_LANES == 8 || !TF_HAS_FMA ? 12 : 24) / TF_VECTORS)
#define TF_ROWS (TF_MOST < 12 ? TF_MOST : 12)
#define TF_FEW 3
#define TF_PIECE (6144 / TF_WIDTH) /* terms that are widened at once */

TF_SHARED void $_prepare(void *record, const void *row, const void *head, i64 depth) {
  for (i64 k = 0; k < depth; k += TF_LANES) tf_store_f32v((f32 *)record + k, tf_load_below(row, k, depth));
}

TF_INLINE void tf_tile(const int rows, const int type, f32 *results, const f32 *x, i64 stride, const u8 *w, i64 terms,
                       int resumed, tf_ahead *ahead) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  for (i64 k = 0; k < terms; k++, w += TF_WIDTH * TF_BYTES_OF(type)) {
    f32v weights[TF_VECTORS];
    if (type == TF_F32) tf_prefetch(ahead->at), ahead->at += ahead->pace;
    else TF_EACH(line, (TF_WIDTH + 31) / 32) tf_fetch_soon(w + 64 * line);
    TF_EACH(v, TF_VECTORS) weights[v] = tf_load_as(type, w + v * TF_LANES * TF_BYTES_OF(type));
    TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = tf_fma_f32v(tf_splat_f32v(x[r * stride + k]), weights[v], totals[r][v]);
  }
  /* Summed apart, the pieces round less. */
  if (resumed) TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] += tf_load_f32v(results + r * TF_WIDTH + v * TF_LANES);
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *panel, i64 columns, i64 depth) {
  const i64 stride = (depth + 15) / 16 * 16 + 16, row_blocks = (rows + TF_ROWS - 1) / TF_ROWS;
  for (i64 first = 0; first < depth && rows; first += TF_PIECE) {
    const i64 terms = tf_imin(TF_PIECE, depth - first);
    const f32 *const x = (const f32 *)records + first;
    const u8 *const w = (const u8 *)panel + first * TF_WIDTH * 2;
    if (rows <= TF_FEW) {
      TF_FOR_ROWS(rows, TF_FEW, tf_tile, TF_STORED, results, x, stride, w, terms, first > 0, 0)
      continue;
    }
    f32v wide[TF_PIECE * TF_VECTORS];
    _Pragma("GCC unroll 8") for (i64 n = 0; n < terms * TF_VECTORS; n++) wide[n] = tf_load_as(TF_STORED, w + n * TF_LANES * 2);
    tf_ahead ahead = {w + terms * TF_WIDTH * 2, 1, (TF_WIDTH * 2 + row_blocks - 1) / row_blocks};
    for (i64 r = 0; r < rows; r += TF_ROWS)
      TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, TF_F32, (f32 *)results + r * TF_WIDTH, x + r * stride, stride, (const u8 *)wide,
                  terms, first > 0, &ahead)
  }
}
