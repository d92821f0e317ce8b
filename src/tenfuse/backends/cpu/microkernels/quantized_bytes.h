/* Rows in int8 times a quantized matrix: `quantized_bytes.py` has the method. */
#define TF_ROWS (TF_LANES == 16 ? 6 : 3)
#define TF_NEAR_BYTES (28 << 10) /* of a panel that can wait in the first-level cache */

typedef struct { i64 scales, sums, bytes; } tf_record;

TF_INLINE tf_record tf_find_record(i64 blocks) {
  const i64 scales = (blocks * TF_BLOCK + 63) & -64, each = (blocks + 15) / 16 * 64;
  return (tf_record){scales, scales + each, scales + 2 * each};
}

/* Lane n of the result combines all lanes of vector n. It spoils the vectors. */
#define TF_INDEX_ODD(l, x) (2 * l + 1)
#define TF_GATHER_TOTALS(vectors, combine) ({ \
    _Pragma("GCC unroll 4") for (int count = TF_LANES / 2; count; count /= 2) TF_EACH(n, count) \
      vectors[n] = combine(TF_SHUFFLE_32(vectors[2 * n], vectors[2 * n + 1], TF_INDEX_EVEN, 0), \
                           TF_SHUFFLE_32(vectors[2 * n], vectors[2 * n + 1], TF_INDEX_ODD, 0)); \
    vectors[0]; \
  })

/* As many blocks at a time as there are lanes. As integers, the magnitudes put NaN above all. */
TF_SHARED void $_prepare(void *record, const void *row, const void *head, i64 depth) {
  const i64 blocks = (depth + TF_BLOCK - 1) / TF_BLOCK;
  const tf_record at = tf_find_record(blocks);
  for (i64 first = 0; first < blocks; first += TF_LANES) {
    const i64 count = tf_imin(TF_LANES, blocks - first);
    i32v each[TF_LANES];
    for (i64 n = 0; n < TF_LANES; n++) {
      i32v most = {0};
      if (n < count) TF_EACH(v, TF_BLOCK / TF_LANES)
        most = tf_max_i32v(most, (i32r)tf_load_below(row, (first + n) * TF_BLOCK + v * TF_LANES, depth) & INT32_MAX);
      each[n] = most;
    }
    const f32v largest = (f32r)TF_GATHER_TOTALS(each, tf_max_i32v);
    f32 inverses[TF_LANES];
    /* No inverse of so small a number is finite, and such a block counts as zeros. */
    tf_store_f32v(inverses, tf_select_f32v(tf_lt_f32v(largest, tf_splat_f32v(0x1p-120f)), (f32v){0}, 127 / largest));
    tf_store_f32v((f32 *)((u8 *)record + at.scales) + first, largest / 127);
    for (i64 n = 0; n < TF_LANES; n++) {
      i32v sum = {0};
      if (n < count) TF_EACH(v, TF_BLOCK / TF_LANES) {
        const i64 k = (first + n) * TF_BLOCK + v * TF_LANES;
        const i32v rounded = (i32r)(tf_load_below(row, k, depth) * inverses[n] + 0x1.8p23f) - 0x4b400000;
        tf_store_i8v((i8 *)record + k, rounded);
        sum += rounded;
      }
      each[n] = sum;
    }
    /* The middle zero point is taken off at once, as the start of a block's total. */
    const i32v sums = TF_GATHER_TOTALS(each, tf_add_i32v);
    tf_store_i32v((i32 *)((u8 *)record + at.sums) + first,
                  TF_ZEROS == TF_NONE ? sums * -(1 << (TF_BITS - 1)) : (i32r)__builtin_convertvector(-sums, f32r));
  }
}

#if defined(TF_VNNI) || TF_BITS == 8
#define tf_add_fields tf_dot_u8_i8
#elif defined(__aarch64__)
#define tf_add_fields tf_dot_i8_i8
#else
/* Up to 32 terms fit in the 16 bits of each half of a lane. */
#define TF_IN_HALVES
TF_INLINE i32v tf_add_fields(i32v halves, i32v fields, i32v bytes) {
  __asm__("vpmaddubsw %1, %0, %0" : "+v"(fields) : "v"(bytes));
  return (i32r)((tf_pairs_i8)halves + (tf_pairs_i8)fields);
}
#endif

TF_INLINE i32v tf_fields(u32r word, int n) { return (i32r)(word >> n * TF_BITS & 0x01010101u * ((1 << TF_BITS) - 1)); }
TF_INLINE i32v tf_first_dot(const u8 *x, tf_record at, i64 block) {
  return tf_splat_i32v(TF_ZEROS == TF_NONE ? ((const i32 *)(x + at.sums))[block] : 0);
}
TF_INLINE f32v tf_add_block(f32v total, i32v dot, const u8 *x, tf_record at, i64 block, f32v scales, f32v zeros) {
  f32v real = __builtin_convertvector(dot, f32r);
  if (TF_ZEROS != TF_NONE) real = tf_fma_f32v(zeros, tf_splat_f32v(((const f32 *)(x + at.sums))[block]), real);
  return tf_fma_f32v(real, scales * ((const f32 *)(x + at.scales))[block], total);
}

/* Without `ahead`, each group fetches the line that it will need of the panel at `next`. */
TF_INLINE void tf_tile(const int rows, f32 *results, const u8 *x, tf_record at, const tf_panel *panel, tf_ahead *ahead, i64 next) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  for (i64 block = 0; block < panel->blocks; block++) {
    i32v dots[TF_ROWS][TF_VECTORS], halves[TF_ROWS][TF_VECTORS];
    if (ahead) tf_fetch_ahead(ahead);
    else TF_EACH(g, TF_WIDTH / 16)
      __builtin_prefetch(panel->scales[g * 16 / TF_LANES] + block * 16 * (TF_BYTES_OF(TF_SCALES) + TF_BYTES_OF(TF_ZEROS)) + next);
    TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) dots[r][v] = tf_first_dot(x + r * at.bytes, at, block), halves[r][v] = (i32v){0};
    _Pragma("GCC unroll 8") for (int w = 0; w < TF_WORDS; w++) {
      u32r words[TF_VECTORS];
      TF_EACH(v, TF_VECTORS) words[v] = tf_word(panel, v, block * TF_WORDS + w);
      if (!ahead) TF_EACH(g, TF_WIDTH / 16) __builtin_prefetch(panel->words[g * 16 / TF_LANES] + (block * TF_WORDS + w) * 64 + next);
      TF_EACH(n, TF_FIELDS) TF_EACH(r, rows) {
        const i32v bytes = tf_splat_i32v(TF_AT(i32, x + r * at.bytes + block * TF_BLOCK + (w * TF_FIELDS + n) * 4));
        TF_EACH(v, TF_VECTORS) {
#ifdef TF_IN_HALVES
          halves[r][v] = tf_add_fields(halves[r][v], tf_fields(words[v], n), bytes);
          if (n == TF_FIELDS - 1 && ((w + 1) % TF_BITS == 0 || w == TF_WORDS - 1))
            dots[r][v] += tf_dot_pairs(halves[r][v], tf_splat_i32v(0x10001)), halves[r][v] = (i32v){0};
#else
          dots[r][v] = tf_add_fields(dots[r][v], tf_fields(words[v], n), bytes);
#endif
        }
      }
    }
    TF_EACH(v, TF_VECTORS) {
      const f32v scales = tf_of_block(TF_SCALES, panel->scales[v], block), zeros = tf_of_block(TF_ZEROS, panel->zeros[v], block);
      TF_EACH(r, rows) totals[r][v] = tf_add_block(totals[r][v], dots[r][v], x + r * at.bytes, at, block, scales, zeros);
    }
  }
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

#if TF_TILES
/* The dots of 16 rows at a time on Intel's tiles, for a piece of the depth that is unpacked once.
 * They are exact, so the results are those of `tf_tile`, bit for bit. */
#define TF_STEP (TF_BLOCK % 64 ? TF_BLOCK % 32 ? 16 : 32 : 64)
#define TF_PIECE (TF_BLOCK < 256 ? 256 / TF_BLOCK : 1) /* blocks */

static void tf_on_tiles(f32 *results, const u8 *records, i64 rows, tf_record at, const tf_panel *panel, const u8 *next) {
  i32v bytes[TF_PIECE * TF_BLOCK / 4][TF_VECTORS], dots[TF_PIECE][16][TF_VECTORS];
  tf_ahead ahead = tf_plan_ahead(next, TF_WORDS * 128 + 128, rows / 16);
  tf_shape_tiles(TF_STEP);
  for (i64 first = 0; first < panel->blocks; first += TF_PIECE) {
    const i64 count = tf_imin(TF_PIECE, panel->blocks - first);
    for (i64 w = 0; w < count * TF_WORDS; w++)
      TF_EACH(v, TF_VECTORS) TF_EACH(n, TF_FIELDS) bytes[w * TF_FIELDS + n][v] = tf_fields(tf_word(panel, v, first * TF_WORDS + w), n);
    for (i64 row = 0; row < rows; row += 16) {
      const u8 *const x = records + row * at.bytes;
      for (i64 block = 0; block < count; block++) {
        tf_fetch_ahead(&ahead);
        TF_ZERO_TILE(0);
        TF_ZERO_TILE(1);
        for (i64 k = block * TF_BLOCK; k < (block + 1) * TF_BLOCK; k += TF_STEP) {
          TF_LOAD_TILE(4, x + first * TF_BLOCK + k, at.bytes);
          TF_LOAD_TILE(6, bytes[k / 4], 128);
          TF_LOAD_TILE(7, (u8 *)bytes[k / 4] + 64, 128);
          TF_TILE_PRODUCT(tdpbsud, 0, 4, 6);
          TF_TILE_PRODUCT(tdpbsud, 1, 4, 7);
        }
        TF_STORE_TILE(0, dots[block], 128);
        TF_STORE_TILE(1, (u8 *)dots[block] + 64, 128);
      }
      TF_EACH(v, TF_VECTORS) {
        f32v totals[16];
        TF_EACH(r, 16) totals[r] = first ? tf_load_f32v(results + (row + r) * 32 + v * TF_LANES) : (f32v){0};
        for (i64 block = first; block < first + count; block++) {
          const f32v scales = tf_of_block(TF_SCALES, panel->scales[v], block), zeros = tf_of_block(TF_ZEROS, panel->zeros[v], block);
          TF_EACH(r, 16) {
            const i32v dot = dots[block - first][r][v] + tf_first_dot(x + r * at.bytes, at, block);
            totals[r] = tf_add_block(totals[r], dot, x + r * at.bytes, at, block, scales, zeros);
          }
        }
        TF_EACH(r, 16) tf_store_f32v(results + (row + r) * 32 + v * TF_LANES, totals[r]);
      }
    }
  }
}
#endif

TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *start, i64 columns, i64 depth) {
  const tf_panel panel = tf_find_panel(start, columns, depth);
  const tf_record at = tf_find_record(panel.blocks);
  const i64 panel_bytes = (panel.words[0] - (const u8 *)start + panel.blocks * TF_WORDS * 64) * (TF_WIDTH / 16);
  if (rows == 1 && panel_bytes <= TF_NEAR_BYTES) return tf_tile(1, results, records, at, &panel, 0, panel_bytes);
  tf_ahead ahead = tf_plan_ahead((const u8 *)start + panel_bytes, panel_bytes / panel.blocks, (rows + TF_ROWS - 1) / TF_ROWS);
  i64 r = 0;
#if TF_TILES
  if ((r = rows & -16)) tf_on_tiles(results, records, r, at, &panel, ahead.at);
#endif
  for (; r < rows; r += TF_ROWS)
    TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, (f32 *)results + r * TF_WIDTH, (const u8 *)records + r * at.bytes, at, &panel, &ahead, 0)
}
