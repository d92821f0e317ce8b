/* Products on Intel's tiles: `amx.py` has the method. Rows past the last hold anything.
 * They pass by the first-level cache, which is left to the panel. */
#define TF_ADD_TILES(total, rows, columns) do { \
    if (TF_KIND == TF_FLOATS) TF_TILE_PRODUCT(tdpbf16ps, total, rows, columns); \
    if (TF_KIND == TF_UU) TF_TILE_PRODUCT(tdpbuud, total, rows, columns); \
    if (TF_KIND == TF_US) TF_TILE_PRODUCT(tdpbusd, total, rows, columns); \
    if (TF_KIND == TF_SU) TF_TILE_PRODUCT(tdpbsud, total, rows, columns); \
    if (TF_KIND == TF_SS) TF_TILE_PRODUCT(tdpbssd, total, rows, columns); \
  } while (0)

/* Of three terms the small ones go first, so that the total is rounded no more often than a plain sum's. */
#define TF_PASSES (TF_ROW_TERMS > 2 ? 2 : 1)

TF_INLINE void tf_tile(const int both, u8 *results, const u8 *x, const u8 *panel, i64 depth, tf_ahead *ahead) {
  const i64 bytes = tf_term_bytes(depth), stride = tf_record_bytes(depth);
  TF_ZERO_TILE(0);
  TF_ZERO_TILE(1);
  TF_ZERO_TILE(2);
  TF_ZERO_TILE(3);
  TF_EACH(pass, TF_PASSES) for (i64 k = 0; k < bytes; k += 64) {
    tf_fetch_ahead(ahead);
    TF_EACH(w, TF_WEIGHT_TERMS) {
      TF_LOAD_TILE(6, panel + w * bytes * 32 + k * 16, 64);
      TF_LOAD_TILE(7, panel + w * bytes * 32 + (bytes + k) * 16, 64);
      TF_EACH(lower, w ? 1 : TF_ROW_TERMS) {
        /* The rows' first term comes last, and stays for the weights' second. */
        const int term = w ? 0 : TF_ROW_TERMS - 1 - lower;
        if (TF_PASSES > 1 && pass == (term > 0)) continue;
        if (!w) TF_STREAM_TILE(4, x + term * bytes + k, stride);
        TF_ADD_TILES(0, 4, 6);
        TF_ADD_TILES(1, 4, 7);
        if (!both) continue;
        if (!w) TF_STREAM_TILE(5, x + 16 * stride + term * bytes + k, stride);
        TF_ADD_TILES(2, 5, 6);
        TF_ADD_TILES(3, 5, 7);
      }
    }
  }
  TF_STORE_TILE(0, results, 128);
  TF_STORE_TILE(1, results + 64, 128);
  if (!both) return;
  TF_STORE_TILE(2, results + 2048, 128);
  TF_STORE_TILE(3, results + 2048 + 64, 128);
}

TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *panel, i64 columns, i64 depth) {
  if (!rows) return;
  const u8 *const next = (const u8 *)panel + TF_WEIGHT_TERMS * tf_term_bytes(depth) * 32;
  tf_ahead ahead = tf_plan_ahead(next, 2048 * TF_WEIGHT_TERMS, (rows + 31) / 32 * TF_PASSES);
  tf_shape_tiles(64);
  for (i64 r = 0; r < rows; r += 32) {
    const u8 *const x = (const u8 *)records + r * tf_record_bytes(depth) + 64;
    if (rows - r > 16) tf_tile(1, (u8 *)results + r * 128, x, panel, depth, &ahead);
    else tf_tile(0, (u8 *)results + r * 128, x, panel, depth, &ahead);
  }
  tf_finish_rows(results, records, rows, panel, depth);
}
