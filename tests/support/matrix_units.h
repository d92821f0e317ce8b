/* AMX and vdpbf16ps in plain C, by Intel's descriptions, for processors that lack them. Included
 * before each file, it takes the place of their assembly. */
#include <stdint.h>
#define TF_STAND_IN
#define STAND_IN static inline __attribute__((unused))

static __thread __attribute__((unused)) struct {
  struct { uint8_t palette, start_row, reserved[14]; uint16_t row_bytes[16]; uint8_t rows[16]; } shapes;
  union { uint8_t u8[16][64]; int8_t i8[16][64]; uint32_t u32[16][16]; float f32[16][16]; } tiles[8];
} unit;

STAND_IN float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
STAND_IN float half(uint32_t pair, int high) {
  return flushed(((union { uint32_t bits; float value; }){high ? pair & 0xffff0000 : pair << 16}).value);
}
STAND_IN float add_pair(float total, uint32_t a, uint32_t b) {
  for (int high = 1; high >= 0; high--) total = flushed(flushed(total) + (double)half(a, high) * half(b, high));
  return total;
}
#define TF_DOT_BFLOAT16(total, a, b) \
  for (int lane = 0; lane < TF_LANES; lane++) total[lane] = add_pair(total[lane], a[lane], b[lane])

/* The processor refuses a tile that has no shape, and a product whose shapes do not match. */
STAND_IN void require(int holds) {
  if (!holds || unit.shapes.palette != 1) __builtin_trap();
}
STAND_IN void move_tile(int t, char *at, int64_t stride, int stores) {
  require(unit.shapes.rows[t] && unit.shapes.rows[t] <= 16 && unit.shapes.row_bytes[t] <= 64);
  for (int r = 0; r < unit.shapes.rows[t]; r++, at += stride)
    __builtin_memcpy(stores ? (void *)at : unit.tiles[t].u8[r], stores ? (void *)unit.tiles[t].u8[r] : at,
                     unit.shapes.row_bytes[t]);
}
STAND_IN void multiply_tiles(const char *name, int c, int a, int b) {
  require(c != a && a != b && b != c && unit.shapes.rows[c] == unit.shapes.rows[a] &&
          unit.shapes.row_bytes[c] == unit.shapes.row_bytes[b] && unit.shapes.row_bytes[a] == 4 * unit.shapes.rows[b]);
  for (int m = 0; m < unit.shapes.rows[c]; m++)
    for (int k = 0; k < unit.shapes.rows[b]; k++)
      for (int n = 0; n < unit.shapes.row_bytes[c] / 4; n++)
        if (name[4] == 'f')
          unit.tiles[c].f32[m][n] = add_pair(unit.tiles[c].f32[m][n], unit.tiles[a].u32[m][k], unit.tiles[b].u32[k][n]);
        else
          for (int i = 0; i < 4; i++)
            unit.tiles[c].u32[m][n] += (name[4] == 's' ? unit.tiles[a].i8[m][4 * k + i] : unit.tiles[a].u8[m][4 * k + i]) *
                                       (name[5] == 's' ? unit.tiles[b].i8[k][4 * n + i] : unit.tiles[b].u8[k][4 * n + i]);
}
#define TF_GET_SHAPES(to) __builtin_memcpy(&to, &unit.shapes, 64)
#define TF_SET_SHAPES(from) __builtin_memcpy(&unit.shapes, &from, 64)
#define TF_ZERO_TILE(t) (require(1), __builtin_memset(&unit.tiles[t], 0, 1024))
#define TF_LOAD_TILE(t, at, stride) move_tile(t, (char *)(at), stride, 0)
#define TF_STREAM_TILE TF_LOAD_TILE
#define TF_STORE_TILE(t, at, stride) move_tile(t, (char *)(at), stride, 1)
#define TF_TILE_PRODUCT(name, total, rows, columns) multiply_tiles(#name, total, rows, columns)
