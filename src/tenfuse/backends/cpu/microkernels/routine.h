/* What routines share. Their tiles are inlined for each count of rows, so that loops over rows and
 * vectors unroll and the accumulators stay in registers. */
#define TF_SHARED __attribute__((visibility("hidden")))
#define TF_WIDTH (TF_VECTORS * TF_LANES)
#ifdef __clang__ /* Given a number, clang 14 unrolls before the count is known, and then never again. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define TF_EACH(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define TF_EACH(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#endif

/* Runs `tile(count, ...)`, with a constant count, for the `left` rows or the first `most` of them. */
#define TF_CASE(count, most, tile, ...) \
  case count: if (count < (most)) tile(count < (most) ? count : 1, __VA_ARGS__); break;
#define TF_FOR_ROWS(left, most, tile, ...) \
  switch ((left) < (most) ? (left) : 0) { \
    case 0: tile(most, __VA_ARGS__); break; \
    TF_CASE(1, most, tile, __VA_ARGS__) TF_CASE(2, most, tile, __VA_ARGS__) \
    TF_CASE(3, most, tile, __VA_ARGS__) TF_CASE(4, most, tile, __VA_ARGS__) \
    TF_CASE(5, most, tile, __VA_ARGS__) TF_CASE(6, most, tile, __VA_ARGS__) \
    TF_CASE(7, most, tile, __VA_ARGS__) TF_CASE(8, most, tile, __VA_ARGS__) \
    TF_CASE(9, most, tile, __VA_ARGS__) TF_CASE(10, most, tile, __VA_ARGS__) \
    TF_CASE(11, most, tile, __VA_ARGS__) \
  }

enum { TF_NONE, TF_U8, TF_BF16, TF_F16, TF_F32 };
#define TF_BYTES_OF(type) ((type) == TF_F32 ? 4 : (type) >= TF_BF16 ? 2 : (type))

TF_INLINE f32v tf_load_as(const int type, const void *at) {
  return type == TF_U8     ? __builtin_convertvector((i32r)tf_load_u8v(at), f32r)
         : type == TF_BF16 ? tf_cast_bf16_f32v(tf_load_bf16v(at))
         : type == TF_F16  ? tf_cast_f16_f32v(tf_load_f16v(at))
                           : tf_load_f32v(at);
}

TF_INLINE f32v tf_load_below(const f32 *row, i64 k, i64 end) {
  return k + TF_LANES <= end ? tf_load_f32v(row + k) : tf_load_masked_f32v(row + k, tf_lanes_below(end - k));
}

/* Fetches the weights that come next, spread evenly over the steps that use the present ones. */
typedef struct { const u8 *at; i64 lines, pace; } tf_ahead;

TF_INLINE tf_ahead tf_plan_ahead(const void *from, i64 step_bytes, i64 row_blocks) {
  const i64 share = (step_bytes + row_blocks - 1) / tf_imax(row_blocks, 1), lines = (share + 63) / 64;
  return (tf_ahead){from, lines, (share + lines - 1) / lines};
}
TF_INLINE void tf_fetch_ahead(tf_ahead *ahead) {
  i64 left = ahead->lines;
  do tf_prefetch(ahead->at), ahead->at += ahead->pace; while (--left);
}

/* For a row or two, which take weights as fast as they come. */
TF_INLINE void tf_fetch_soon(const void *now) { __builtin_prefetch((const u8 *)now + 3072, 0, 3); }
