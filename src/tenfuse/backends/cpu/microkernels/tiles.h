/* AMX in assembly: gcc 12 miscompiles its intrinsics, and forgets that they touch memory. */
typedef struct { u8 palette, start_row, reserved[14]; u16 row_bytes[16]; u8 rows[16]; } tf_tile_shapes;

#ifndef TF_STAND_IN
#define TF_GET_SHAPES(shapes) __asm__ volatile("sttilecfg %0" : "=m"(shapes))
#define TF_SET_SHAPES(shapes) __asm__ volatile("ldtilecfg %0" : : "m"(shapes) : "memory")
#define TF_ZERO_TILE(t) __asm__ volatile("tilezero %%tmm" #t : :)
#define TF_LOAD_TILE(t, at, stride) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : : "r"(at), "r"((i64)(stride)) : "memory")
#define TF_STREAM_TILE(t, at, stride) __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #t : : "r"(at), "r"((i64)(stride)) : "memory")
#define TF_STORE_TILE(t, at, stride) __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : : "r"(at), "r"((i64)(stride)) : "memory")
#define TF_TILE_PRODUCT(name, total, rows, columns) __asm__ volatile(#name " %%tmm" #columns ", %%tmm" #rows ", %%tmm" #total : :)
#endif

/* Tiles 0 to 3 are totals, 4 and 5 rows, and 6 and 7 columns, each `bytes` deep. Another library
 * may have changed the thread's shapes, and looking costs far less than setting them. */
TF_INLINE void tf_shape_tiles(const int bytes) {
#define TF_SHAPES(n) {1, 0, {0}, {64, 64, 64, 64, n, n, 64, 64}, {16, 16, 16, 16, 16, 16, n / 4, n / 4}}
  static const tf_tile_shapes all[] __attribute__((aligned(64))) = {TF_SHAPES(16), TF_SHAPES(32), TF_SHAPES(48), TF_SHAPES(64)};
  tf_tile_shapes now __attribute__((aligned(64)));
  TF_GET_SHAPES(now);
  if (__builtin_memcmp(&now, &all[bytes / 16 - 1], sizeof now)) TF_SET_SHAPES(all[bytes / 16 - 1]);
}
