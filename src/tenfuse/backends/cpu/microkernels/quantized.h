/* Reads a quantized matrix, whose layout `ir/quantized.py` describes. */
enum { TF_NONE, TF_U8, TF_BF16, TF_F16, TF_F32 };
#define TF_BYTES_OF(type) ((type) == TF_F32 ? 4 : (type) >= TF_BF16 ? 2 : (type))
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
  const void *at = first + block * 16 * TF_BYTES_OF(type);
  return type == TF_NONE   ? tf_splat_f32v(1 << (TF_BITS - 1))
         : type == TF_U8   ? __builtin_convertvector((i32r)tf_load_u8v(at), f32r)
         : type == TF_BF16 ? tf_cast_bf16_f32v(tf_load_bf16v(at))
         : type == TF_F16  ? tf_cast_f16_f32v(tf_load_f16v(at))
                           : tf_load_f32v(at);
}

TF_INLINE u32r tf_word(const tf_panel *panel, int v, i64 word) { return TF_AT(u32r, panel->words[v] + word * 64); }
