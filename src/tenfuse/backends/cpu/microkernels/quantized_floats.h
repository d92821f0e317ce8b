/* Floats times a quantized matrix: `quantized_floats.py` has the method. */
#define TF_ROWS (TF_LANES == 4 && !TF_HAS_FMA ? 3 : 6)
#define TF_FEW 2

TF_SHARED void $_prepare(void *record, const void *row, const void *head, i64 depth) {
  for (i64 k = 0; k < (depth + TF_BLOCK - 1) / TF_BLOCK * TF_BLOCK; k += TF_LANES)
    tf_store_f32v((f32 *)record + k, tf_load_below(row, k, depth));
}

/* Calls `use(k, v, weights)` for the 16 terms from `first` on, which lie in one block. */
#define TF_UNPACK(panel, first, use) do { \
    f32v scales[TF_VECTORS], zeros[TF_VECTORS]; \
    TF_EACH(v, TF_VECTORS) { \
      scales[v] = tf_of_block(TF_SCALES, (panel)->scales[v], (first) / TF_BLOCK); \
      zeros[v] = tf_of_block(TF_ZEROS, (panel)->zeros[v], (first) / TF_BLOCK); \
    } \
    TF_EACH(w, TF_BITS / 2) { \
      u32r words[TF_VECTORS]; \
      TF_EACH(v, TF_VECTORS) { \
        words[v] = tf_word(panel, v, (first) * TF_BITS / 32 + w); \
        tf_prefetch((panel)->words[v] + ((first) * TF_BITS / 32 + w) * 64 + ahead); \
      } \
      TF_EACH(n, 4 * TF_FIELDS) TF_EACH(v, TF_VECTORS) { \
        const u32r field = words[v] >> (n % 4 * 8 + n / 4 * TF_BITS) & ((1 << TF_BITS) - 1); \
        use((first) + w * 4 * TF_FIELDS + n, v, (__builtin_convertvector((i32r)field, f32r) - zeros[v]) * scales[v]); \
      } \
    } \
  } while (0)

TF_INLINE void tf_few(const int rows, f32 *results, const f32 *x, i64 stride, const tf_panel *panel, i64 ahead) {
  f32v totals[TF_FEW][TF_VECTORS] = {{{0}}};
#define TF_ADD(k, v, weights) \
  TF_EACH(r, rows) totals[r][v] = tf_fma_f32v(tf_splat_f32v(x[r * stride + (k)]), weights, totals[r][v])
  for (u64 first = 0; first < (u64)stride; first += 16) TF_UNPACK(panel, first, TF_ADD);
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

TF_INLINE void tf_tile(const int rows, f32 *results, const f32 *x, i64 stride, const f32v *piece, i64 terms, int resumed) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS)
    totals[r][v] = resumed ? tf_load_f32v(results + r * TF_WIDTH + v * TF_LANES) : (f32v){0};
  for (i64 k = 0; k < terms; k++)
    TF_EACH(r, rows) TF_EACH(v, TF_VECTORS)
      totals[r][v] = tf_fma_f32v(tf_splat_f32v(x[r * stride + k]), piece[k * TF_VECTORS + v], totals[r][v]);
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

TF_SHARED void $_multiply(void *tile, const void *records, i64 rows, const void *start, i64 columns, i64 depth) {
  const tf_panel panel = tf_find_panel(start, columns, depth);
  const i64 stride = panel.blocks * TF_BLOCK;
  const i64 ahead = (panel.words[0] - (const u8 *)start + panel.blocks * TF_WORDS * 64) * (TF_WIDTH / 16);
  const f32 *const x = records;
  f32 *const results = tile;
  if (rows <= TF_FEW) {
    if (rows) TF_FOR_ROWS(rows, TF_FEW, tf_few, results, x, stride, &panel, ahead)
    return;
  }
  f32v piece[64 * TF_VECTORS];
  for (i64 done = 0; done < stride; done += 64) {
    const i64 terms = tf_imin(64, stride - done);
#define TF_KEEP(k, v, weights) piece[((k) - done) * TF_VECTORS + v] = weights
    for (u64 first = done; first < (u64)(done + terms); first += 16) TF_UNPACK(&panel, first, TF_KEEP);
    for (i64 r = 0; r < rows; r += TF_ROWS)
      TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, results + r * TF_WIDTH, x + r * stride + done, stride, piece, terms, done > 0)
  }
}
