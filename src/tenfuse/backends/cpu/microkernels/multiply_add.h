/* The register tile of a float32 product, for all kernels whose operands lie at fixed strides. */
#define TF_GROUP 3 /* rows that share a pointer, since there are too few registers for one each */

TF_INLINE void tf_tile(const int rows, f32 *results, i64 width, const f32 *x, i64 stride, i64 step, const f32 *w, i64 w_step,
                       i64 depth, i64 resumed, const f32 *ahead, i64 pace) {
  f32v totals[TF_ROWS][TF_VECTORS];
  const f32 *groups[(TF_ROWS + TF_GROUP - 1) / TF_GROUP];
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] = (f32v){0};
  TF_EACH(g, (rows + TF_GROUP - 1) / TF_GROUP) groups[g] = x + g * TF_GROUP * stride;
  for (; depth > 0; depth--, w += w_step) {
    f32v weights[TF_VECTORS];
    TF_EACH(line, TF_WIDTH > 16 ? 2 : 1) tf_prefetch(ahead), ahead += pace;
    TF_EACH(v, TF_VECTORS) weights[v] = tf_load_f32v(w + v * TF_LANES);
    TF_EACH(r, rows) {
      const f32v term = tf_splat_f32v(groups[r / TF_GROUP][r % TF_GROUP * stride]);
      TF_EACH(v, TF_VECTORS) totals[r][v] = tf_fma_f32v(term, weights[v], totals[r][v]);
    }
    TF_EACH(g, (rows + TF_GROUP - 1) / TF_GROUP) {
      groups[g] += step;
      __asm__("" : "+r"(groups[g])); /* or the compiler would give each row a pointer */
    }
  }
  if (resumed) TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) totals[r][v] += tf_load_f32v(results + r * width + v * TF_LANES);
  TF_EACH(r, rows) TF_EACH(v, TF_VECTORS) tf_store_f32v(results + r * width + v * TF_LANES, totals[r][v]);
}

/* Term k of row r is x[r * stride + k * step]. Each step fetches from `ahead` on, at `pace`. */
TF_SHARED void $_tile(void *results, i64 width, const void *x, i64 stride, i64 step, const void *w, i64 w_step, i64 depth,
                      i64 rows, i64 resumed, const void *ahead, i64 pace) {
  TF_FOR_ROWS(rows, TF_ROWS, tf_tile, results, width, x, stride, step, w, w_step, depth, resumed, ahead, pace)
}
