/* Sums in pairs: `pairs.py` has the identity and the layouts. */
#define TF_ROWS ((28 - 2 * TF_VECTORS) / TF_VECTORS < 8 ? (28 - 2 * TF_VECTORS) / TF_VECTORS : 8)
/* Pairs take weights faster than the second-level cache hands them over, so a block stays in the first. */
#define TF_BLOCK_STEPS (2048 / TF_WIDTH)
enum { TF_UNIT, TF_CROSS, TF_PAIRED, TF_ROW = 16 };

/* The tile takes every register, and left to itself the C compiler moves the totals among them. On
 * Zen 4 its vbroadcastss also takes a slot of the units that the pairs fill. */
#if TF_LANES == 16 && !defined(__SANITIZE_ADDRESS__)
TF_INLINE f32v tf_broadcast(const f32 *p) {
  f32v r;
  __asm__("vpbroadcastd %1, %0" : "=v"(r) : "m"(*p));
  return r;
}
TF_INLINE f32v tf_sum(f32v a, f32v b) {
  f32v r;
  __asm__ volatile("vaddps %2, %1, %0" : "=v"(r) : "v"(a), "v"(b));
  return r;
}
TF_INLINE f32v tf_add_product(f32v total, f32v x, f32v w) {
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(total) : "v"(x), "v"(w));
  return total;
}
#else
TF_INLINE f32v tf_broadcast(const f32 *p) { return tf_splat_f32v(*p); }
TF_INLINE f32v tf_sum(f32v a, f32v b) { return a + b; }
TF_INLINE f32v tf_add_product(f32v total, f32v x, f32v w) { return tf_fma_f32v(x, w, total); }
#endif

TF_SHARED void $_prepare(void *record, const void *row, const void *head, i64 depth) {
  f32 *const facts = (f32 *)record, *const scaled = facts + TF_ROW;
  f32v fourths = {0}, masses = {0}, crosses = {0};
  for (i64 k = 0; k < depth; k += TF_LANES) {
    const f32v y = tf_load_below(row, k, depth) * tf_load_f32v((const f32 *)head + k), square = y * y;
    tf_store_f32v(scaled + k, y);
    fourths += square * square;
  }
  const f32 norm = __builtin_sqrtf(__builtin_sqrtf(tf_reduce_add_f32v(fourths)));
  /* For normal draws the norm is their deviation times the fourth root of 3 * depth. Beyond 2^28
   * either way, float32 cannot sum the fourth powers. */
  const f32 size = norm * __builtin_sqrtf(2 / __builtin_sqrtf(3 * depth));
  const f32 within = size > 0x1p-28f ? (size < 0x1p28f ? size : 0x1p28f) : 0x1p-28f;
  const f32 unit = tf_bitcast_i32_f32(tf_bitcast_f32_i32(within) & 0x7f800000), scale = 1 / unit;
  for (i64 k = 0; k < depth; k += TF_LANES) {
    const f32v y = tf_load_f32v(scaled + k) * scale;
    tf_store_f32v(scaled + k, y);
    masses += tf_abs_f32v(y);
  }
  for (i64 k = 0, third = depth / 3; k < third; k += TF_LANES)
    crosses = tf_fma_f32v(tf_load_below(scaled, k, third), tf_load_below(scaled + third, k, third), crosses);
  const f32 mass = tf_reduce_add_f32v(masses);
  facts[TF_UNIT] = mass == 0 ? 0 : unit;
  facts[TF_CROSS] = tf_reduce_add_f32v(crosses);
  facts[TF_PAIRED] = mass == 0 || (2 * norm * scale < mass && size == within);
}

#define TF_WEIGHTS(type, w, k, v) tf_load_as(type, (w) + ((k) * TF_WIDTH + (v) * TF_LANES) * TF_BYTES_OF(type))

TF_INLINE void tf_tile(const int rows, const int type, f32 *results, const f32 *x, i64 stride, i64 third, const u8 *w,
                       i64 steps, int resumed, tf_ahead *ahead) {
  f32v totals[TF_ROWS][TF_VECTORS];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  for (const f32 *end = x + steps; x < end; x++, w += 3 * TF_WIDTH * TF_BYTES_OF(type)) {
    f32v w0[TF_VECTORS], w1[TF_VECTORS];
    tf_fetch_ahead(ahead);
    TF_EACH(v, TF_VECTORS) w0[v] = TF_WEIGHTS(type, w, 0, v), w1[v] = TF_WEIGHTS(type, w, 1, v);
    TF_EACH(r, rows) {
      const f32v x0 = tf_broadcast(x + r * stride), x1 = tf_broadcast(x + third + r * stride);
      TF_EACH(v, TF_VECTORS) totals[r][v] = tf_add_product(totals[r][v], tf_sum(x0, w1[v]), tf_sum(x1, w0[v]));
    }
    TF_EACH(v, TF_VECTORS) w0[v] = TF_WEIGHTS(type, w, 2, v);
    TF_EACH(r, rows) {
      const f32v x2 = tf_broadcast(x + 2 * third + r * stride);
      TF_EACH(v, TF_VECTORS) totals[r][v] = tf_add_product(totals[r][v], x2, w0[v]);
    }
  }
  /* Summed apart, the blocks round less. */
  if (resumed) TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] += tf_load_f32v(results + r * TF_WIDTH + v * TF_LANES);
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * TF_WIDTH + v * TF_LANES, totals[r][v]);
}

TF_SHARED void $_multiply(void *tile, const void *records, i64 rows, const void *panel, i64 columns, i64 depth) {
  f32 *results = tile;
  const i64 third = depth / 3, stride = TF_ROW + (depth + 15) / 16 * 16;
  const i64 blocks = (third + TF_BLOCK_STEPS - 1) / TF_BLOCK_STEPS, row_blocks = (rows + TF_ROWS - 1) / TF_ROWS;
  const f32 *const scales = (const f32 *)panel, *const crosses = scales + TF_WIDTH;
  const u8 *const w = (const u8 *)(crosses + TF_WIDTH);
  const i64 step_bytes = 3 * TF_WIDTH * TF_BYTES_OF(TF_STORED);
  const f32 *const x = (const f32 *)records + TF_ROW;
  for (i64 block = 0, first = 0, last; block < blocks && rows; first = last) {
    last = ++block * third / blocks;
    tf_ahead ahead = tf_plan_ahead(w + last * step_bytes, step_bytes, row_blocks);
    const u8 *weights = w + first * step_bytes;
    f32v wide[TF_STORED == TF_F32 ? 1 : 3 * TF_BLOCK_STEPS * TF_VECTORS];
    if (TF_STORED != TF_F32 && rows <= TF_ROWS) {
      TF_FOR_ROWS(rows, TF_ROWS, tf_tile, TF_STORED, results, x + first, stride, third, weights, last - first, first > 0, &ahead)
      continue;
    }
    if (TF_STORED != TF_F32) {
      for (i64 n = 0; n < (last - first) * 3 * TF_VECTORS; n++) wide[n] = TF_WEIGHTS(TF_STORED, weights, 0, n);
      weights = (const u8 *)wide;
    }
    for (i64 r = 0; r < rows; r += TF_ROWS)
      TF_FOR_ROWS(rows - r, TF_ROWS, tf_tile, TF_F32, results + r * TF_WIDTH, x + r * stride + first, stride, third,
                  weights, last - first, first > 0, &ahead)
  }
  for (i64 r = 0; r < rows; r++, results += TF_WIDTH) {
    const f32 *const row = x + r * stride, *const facts = row - TF_ROW;
    const i64 done = facts[TF_PAIRED] && third ? 3 * third : 0;
    f32v totals[TF_VECTORS];
    TF_EACH(v, TF_VECTORS)
      totals[v] = done ? tf_load_f32v(results + v * TF_LANES) - (facts[TF_CROSS] + tf_load_f32v(crosses + v * TF_LANES)) : (f32v){0};
    for (i64 k = done; k < depth; k++) {
      const f32v element = tf_splat_f32v(row[k < 3 * third ? k / 3 + k % 3 * third : k]);
      TF_EACH(v, TF_VECTORS) totals[v] = tf_fma_f32v(element, TF_WEIGHTS(TF_STORED, w, k, v), totals[v]);
    }
    TF_EACH(v, TF_VECTORS) { /* a row of zeros gives 0, not -0 */
      const f32v total = totals[v] * tf_load_f32v(scales + v * TF_LANES);
      tf_store_f32v(results + v * TF_LANES, tf_fma_f32v(total, tf_splat_f32v(facts[TF_UNIT]), (f32v){0}));
    }
  }
}
