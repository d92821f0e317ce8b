/* tf_sort_T finds the positions that sort a row of keys. It is stable, and NaN is the largest key.
 *
 * A key becomes an unsigned rank, and the rank and position together one word. Words all differ,
 * so any way to sort them is stable, and they are sorted in place in the result. Each has
 * TF_WORD_BITS bits under a set one, which makes it a normal float64 in the same order: every
 * processor has a vector minimum and maximum for those.
 */
#define TF_WORD_BITS 61
/* For so few keys, or so few positions of a short row, the network takes too long to start. */
#define TF_FEW 8

/* Adding zero makes the two zeros one. An integer is its own rank, but for an offset. */
#define TF_FLOAT_RANK(W) \
  TF_INLINE u64 tf_float_rank_##W(f##W key) { \
    i##W bits = ((union { f##W key; i##W bits; }){key + 0}).bits; \
    return (u##W)((bits ^ (bits >> (W - 1) | INT##W##_MIN)) | -(i##W)(key != key)); \
  }
TF_FLOAT_RANK(32) TF_FLOAT_RANK(64)
#define TF_RANK(T, key) \
  _Generic(key, f32: tf_float_rank_32(key), f64: tf_float_rank_64(key), \
           default: (u64)key + ((u64)TF_IS_SIGNED(T) << (8 * sizeof(T) - 1)))

/* `flip` has every bit of a rank set for a descending order, and `bits` hold any position. */
#define TF_SORT(T) \
  TF_INLINE u64 tf_rank_##T(T key, u64 flip) { return (TF_RANK(T, key)) ^ flip; } \
\
  /* Where a word lacks room for the end of a rank, those that agree so far are sorted again. */ \
  static void tf_sort_positions_##T(u64 *words, i64 count, const T *keys, u64 flip, int bits) { \
    u64 least = 0, most = ~0ull >> (64 - 8 * sizeof(T)), one = 1ull << TF_WORD_BITS; \
    if (8 * sizeof(T) + bits > TF_WORD_BITS) { \
      least = most, most = 0; \
      for (i64 i = 0; i < count; i++) { \
        u64 rank = tf_rank_##T(keys[words[i]], flip); \
        least = rank < least ? rank : least, most = rank > most ? rank : most; \
      } \
    } \
    int lost = tf_imax(64 - __builtin_clzll((most - least) | 1) + bits - TF_WORD_BITS, 0); \
    for (i64 i = 0; i < count; i++) \
      words[i] |= one | (tf_rank_##T(keys[words[i]], flip) - least) >> lost << bits; \
    tf_quicksort_f64((f64 *)words, count, 0, count, TF_PATIENCE); \
    u64 position = (1ull << bits) - 1; \
    if (!lost) \
      for (i64 i = 0; i < count; i++) words[i] &= position; \
    else \
      for (i64 i = 0, end; i < count; i = end) { \
        u64 last = words[i] | position; \
        for (end = i; end < count && words[end] <= last; end++) words[end] &= position; \
        if (end - i > 1) tf_sort_positions_##T(words + i, end - i, keys, flip, bits); \
      } \
  } \
\
  /* Keeps the positions whose keys beat the last of the `wanted` best so far, and now and then \
   * sorts them to raise that bar. Most vectors of a long row hold no such key. */ \
  static void tf_select_first_##T(u64 *words, const T *keys, i64 count, i64 wanted, i64 room, \
                                  u64 flip, int bits) { \
    for (i64 next = room, held = room;;) { \
      tf_sort_positions_##T(words, held, keys, flip, bits); \
      if (next == count) return; \
      T bar = keys[words[wanted - 1]]; \
      T##v bars = tf_splat_##T##v(bar); \
      u64 rank = tf_rank_##T(bar, flip); \
      for (held = wanted; held + TF_LANES <= room && next < count;) { \
        i64 width = tf_imin(TF_LANES, count - next); \
        u32 lanes = (1u << width) - 1; \
        if (width == TF_LANES) { \
          T##v x = tf_load_##T##v(keys + next); \
          lanes &= ~tf_mask_bits(flip ? tf_le_##T##v(x, bars) : tf_le_##T##v(bars, x)); \
        } \
        for (; lanes; lanes &= lanes - 1) { \
          i64 at = words[held] = next + __builtin_ctz(lanes); \
          held += tf_rank_##T(keys[at], flip) < rank; \
        } \
        next += width; \
      } \
    } \
  } \
\
  TF_INLINE void tf_sort_by_counting_##T(i64 *order, const T *keys, i64 count, u64 flip) { \
    u64 ranks[TF_FEW]; \
    for (i64 i = 0; i < count; i++) ranks[i] = tf_rank_##T(keys[i], flip); \
    for (i64 i = 0; i < count; i++) { \
      i64 before = 0; \
      for (i64 j = 0; j < i; j++) before += ranks[j] <= ranks[i]; \
      for (i64 j = i + 1; j < count; j++) before += ranks[j] < ranks[i]; \
      order[before] = i; \
    } \
  } \
\
  TF_INLINE void tf_select_by_insertion_##T(i64 *order, const T *keys, i64 count, i64 wanted, \
                                            u64 flip) { \
    u64 best[TF_FEW] = {0}; \
    for (i64 i = 0; i < count; i++) { \
      u64 rank = tf_rank_##T(keys[i], flip); \
      i64 at = tf_imin(i, wanted - 1); \
      if (i >= wanted && rank >= best[at]) continue; \
      for (; at && rank < best[at - 1]; at--) best[at] = best[at - 1], order[at] = order[at - 1]; \
      best[at] = rank, order[at] = i; \
    } \
  } \
\
  /* Only the first `wanted` of the `count` places in `order` are sure to be right. */ \
  static void tf_sort_##T(i64 *order, const T *keys, i64 count, i64 wanted, int descending) { \
    u64 *words = (u64 *)order, flip = descending ? ~0ull >> (64 - 8 * sizeof(T)) : 0; \
    if (wanted <= 0) return; \
    if (count <= TF_FEW) return tf_sort_by_counting_##T(order, keys, count, flip); \
    if (wanted <= TF_FEW && count <= 16 * TF_FEW) \
      return tf_select_by_insertion_##T(order, keys, count, wanted, flip); \
    int bits = 64 - __builtin_clzll(count); \
    i64 room = 2 * wanted + 2 * TF_LANES; \
    if (2 * room > count) room = count; \
    for (i64 i = 0; i < room; i++) words[i] = i; \
    tf_select_first_##T(words, keys, count, wanted, room, flip, bits); \
  }
