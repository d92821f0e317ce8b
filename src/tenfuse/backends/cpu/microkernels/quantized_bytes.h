/* Rows in int8 times a quantized matrix: `quantized_bytes.py` has the method. */
#define TF_ROWS (TF_LANES == 16 ? 6 : 3)
#define TF_LEAD_WORDS 32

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
TF_INLINE f32v tf_add_block(f32v total, i32v dot, const f32 *scale, const f32 *sum, f32v scales, f32v zeros) {
  f32v real = __builtin_convertvector(dot, f32r);
  if (TF_ZEROS != TF_NONE) real = tf_fma_f32v(zeros, tf_splat_f32v(*sum), real);
  return tf_fma_f32v(real, scales * *scale, total);
}

/* Without `ahead`, each group fetches its words a little early, and at last those of the panel that
 * lies `next` bytes on. Several such streams come from memory faster than one does. */
TF_INLINE void tf_tile(const int rows, f32 *results, const u8 *x, tf_record at, const tf_panel *panel, tf_ahead *ahead, i64 next) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  const i64 all = panel->blocks * TF_WORDS, lead = tf_imin(TF_LEAD_WORDS, all);
  for (i64 block = 0; block < panel->blocks; block++) {
    const i64 soon = lead * 64 + (block * TF_WORDS + lead < all ? 0 : next - all * 64);
    i32v dots[TF_ROWS][TF_VECTORS], halves[TF_ROWS][TF_VECTORS];
    if (ahead) tf_fetch_ahead(ahead);
    else TF_EACH(g, TF_WIDTH / 16)
      __builtin_prefetch(panel->scales[g * 16 / TF_LANES] + block * 16 * (TF_BYTES_OF(TF_SCALES) + TF_BYTES_OF(TF_ZEROS)) + next);
    TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) dots[r][v] = tf_first_dot(x + r * at.bytes, at, block), halves[r][v] = (i32v){0};
    _Pragma("GCC unroll 8") for (int w = 0; w < TF_WORDS; w++) {
      u32r words[TF_VECTORS];
      TF_EACH(v, TF_VECTORS) words[v] = tf_word(panel, v, block * TF_WORDS + w);
      if (!ahead) TF_EACH(g, TF_WIDTH / 16) __builtin_prefetch(panel->words[g * 16 / TF_LANES] + (block * TF_WORDS + w) * 64 + soon);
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
      TF_EACH(r, rows) {
        const u8 *const own = x + r * at.bytes + block * 4;
        totals[r][v] = tf_add_block(totals[r][v], dots[r][v], (const f32 *)(own + at.scales), (const f32 *)(own + at.sums), scales, zeros);
      }
    }
  }
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

#if TF_TILES
/* The dots of 16 rows and 16 columns at a time on Intel's tiles, for a piece of the depth that is
 * unpacked once. They are exact, so the results are those of `tf_tile`, bit for bit. */
#define TF_STEP (TF_BLOCK % 64 ? TF_BLOCK % 32 ? 16 : 32 : 64)
#define TF_PIECE (TF_BLOCK < 768 ? 768 / TF_BLOCK : 1) /* blocks */
#define TF_ACROSS (16 / TF_LANES)

/* Fields become signed if their zero point is the middle. */
#if TF_ZEROS
#define TF_CENTERED(fields) (fields)
#define TF_FIELD_PRODUCT(...) TF_TILE_PRODUCT(tdpbsud, __VA_ARGS__)
#else
#define TF_CENTERED(fields) (i32r)(((u32r)(fields) + 0x01010101u * (128 - (1 << (TF_BITS - 1)))) ^ 0x80808080u)
#define TF_FIELD_PRODUCT(...) TF_TILE_PRODUCT(tdpbssd, __VA_ARGS__)
#endif

/* A tile takes long to multiply and to store. So the tiles run two blocks ahead of the vectors, in
 * two sets of registers, and the dots wait in a ring. */
typedef struct { const u8 *x; i64 block, made, wanted; } tf_lead;
typedef i32v tf_dots[16][TF_ACROSS];

#define TF_LEAD_ON(dots, rows, columns, last) do { \
    if (lead->made < lead->wanted) { \
      TF_ZERO_TILE(dots); \
      for (i64 k = lead->block * TF_BLOCK; k < (lead->block + 1) * TF_BLOCK; k += TF_STEP) { \
        TF_LOAD_TILE(rows, lead->x + k, stride); \
        TF_LOAD_TILE(columns, bytes + k / 4 * TF_ACROSS, 64); \
        TF_FIELD_PRODUCT(dots, rows, columns); \
      } \
    } \
    TF_STORE_TILE(last, ring[(lead->made - 1) & 3], 64); \
  } while (0)

TF_INLINE void tf_advance(tf_lead *lead, tf_dots *ring, const i32v *bytes, i64 blocks, i64 stride) {
  if (lead->made & 1) TF_LEAD_ON(1, 5, 7, 0);
  else TF_LEAD_ON(0, 4, 6, 1);
  lead->made++;
  if (++lead->block == blocks) lead->block = 0, lead->x += 16 * stride;
}

static void tf_on_tiles(f32 *results, const u8 *records, i64 rows, tf_record at, const tf_panel *panel, const u8 *next) {
  i32v bytes[TF_PIECE * TF_BLOCK / 4][TF_ACROSS] __attribute__((aligned(64)));
  tf_dots ring[4] __attribute__((aligned(64)));
  f32 of_rows[2][16][(TF_PIECE + 15) & -16]; /* scales and sums, at distances that need no register */
  tf_ahead ahead = tf_plan_ahead(next, TF_WORDS * 64 + 64, rows / 16);
  tf_shape_tiles(TF_STEP);
  for (int side = 0; side < TF_VECTORS; side += TF_ACROSS)
    for (i64 first = 0; first < panel->blocks; first += TF_PIECE) {
      const i64 count = tf_imin(TF_PIECE, panel->blocks - first);
      for (i64 w = 0; w < count * TF_WORDS; w++)
        TF_EACH(v, TF_ACROSS) TF_EACH(n, TF_FIELDS)
          bytes[w * TF_FIELDS + n][v] = TF_CENTERED(tf_fields(tf_word(panel, side + v, first * TF_WORDS + w), n));
      tf_lead lead = {records + first * TF_BLOCK, 0, 0, rows / 16 * count};
      TF_EACH(n, 2) tf_advance(&lead, ring, *bytes, count, at.bytes);
      for (i64 row = 0; row < rows; row += 16) {
        f32 *const own = results + row * TF_WIDTH + side * TF_LANES;
        f32v totals[16][TF_ACROSS];
        for (i64 k = 0; k < count; k += TF_LANES)
          TF_EACH(kind, 1 + !!TF_ZEROS) TF_EACH(r, 16) {
            const f32 *const from = (const f32 *)(records + (row + r) * at.bytes + (kind ? at.sums : at.scales));
            tf_store_f32v(of_rows[kind][r] + k, tf_load_below(from + first, k, count));
          }
        TF_EACH(r, 16) TF_EACH(v, TF_ACROSS) totals[r][v] = first ? tf_load_f32v(own + r * TF_WIDTH + v * TF_LANES) : (f32v){0};
        for (i64 block = 0; block < count; block++) {
          tf_fetch_ahead(&ahead);
          tf_advance(&lead, ring, *bytes, count, at.bytes);
          TF_EACH(v, TF_ACROSS) {
            const f32v scales = tf_of_block(TF_SCALES, panel->scales[side + v], first + block);
            const f32v zeros = tf_of_block(TF_ZEROS, panel->zeros[side + v], first + block);
            TF_EACH(r, 16)
              totals[r][v] = tf_add_block(totals[r][v], ring[(lead.made - 3) & 3][r][v], &of_rows[0][r][block], &of_rows[1][r][block], scales, zeros);
          }
        }
        TF_EACH(r, 16) TF_EACH(v, TF_ACROSS) tf_store_f32v(own + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
      }
    }
}
#endif

TF_SHARED void $_multiply(void *results, const void *records, i64 rows, const void *start, i64 columns, i64 depth) {
  const tf_panel panel = tf_find_panel(start, columns, depth);
  const tf_record at = tf_find_record(panel.blocks);
  const i64 panel_bytes = (panel.words[0] - (const u8 *)start + panel.blocks * TF_WORDS * 64) * (TF_WIDTH / 16);
  if (rows == 1) return tf_tile(1, results, records, at, &panel, 0, panel_bytes);
  tf_ahead ahead = tf_plan_ahead((const u8 *)start + panel_bytes, panel_bytes / panel.blocks, (rows + TF_ROWS - 1) / TF_ROWS);
  i64 r = 0;
#if TF_TILES
  if ((r = rows & -16)) tf_on_tiles(results, records, r, at, &panel, ahead.at);
#endif
  for (; r < rows; r += TF_ROWS)
    TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, (f32 *)results + r * TF_WIDTH, (const u8 *)records + r * at.bytes, at, &panel, &ahead, 0)
}
