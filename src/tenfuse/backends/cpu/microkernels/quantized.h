/* Reads a quantized matrix, whose layout `ir/quantized.py` describes. */
#define TF_FIELDS (8 / TF_BITS)            /* in a byte */
#define TF_WORDS (TF_BLOCK * TF_BITS / 32) /* of one column in a block */

/* Where the lanes of each vector of a panel lie. Vectors past the last column repeat the first. */
typedef struct { const u8 *scales[TF_VECTORS], *zeros[TF_VECTORS], *words[TF_VECTORS]; i64 blocks; } tf_panel;

TF_INLINE tf_panel tf_find_panel(const u8 *start, i64 columns, i64 depth) {
  tf_panel panel = {.blocks = (depth + TF_BLOCK - 1) / TF_BLOCK};
  const i64 zeros_at = panel.blocks * 16 * TF_BYTES_OF(TF_SCALES);
  const i64 fields_at = (zeros_at + panel.blocks * 16 * TF_BYTES_OF(TF_ZEROS) + 63) & -64;
  TF_EACH(v, TF_VECTORS) {
    const int column = v * TF_LANES < columns ? v * TF_LANES : 0, lane = column % 16;
    const u8 *group = start + column / 16 * (fields_at + panel.blocks * TF_WORDS * 64);
    panel.scales[v] = group + lane * TF_BYTES_OF(TF_SCALES);
    panel.zeros[v] = group + zeros_at + lane * TF_BYTES_OF(TF_ZEROS);
    panel.words[v] = group + fields_at + lane * 4;
  }
  return panel;
}

TF_INLINE f32v tf_of_block(const int type, const u8 *first, i64 block) {
  if (type == TF_NONE) return tf_splat_f32v(1 << (TF_BITS - 1));
  return tf_load_as(type, first + block * 16 * TF_BYTES_OF(type));
}

TF_INLINE u32r tf_word(const tf_panel *panel, int v, i64 word) { return TF_AT(u32r, panel->words[v] + word * 64); }
