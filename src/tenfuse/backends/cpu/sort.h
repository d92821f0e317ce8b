/* tf_sort_T finds the positions that sort a row of keys. It is stable, and NaN is the largest key.
 *
 * A key becomes an unsigned rank, and the rank and position together one word. Words all differ,
 * so any way to sort them is stable, and they are sorted in place in the result. Each has
 * TF_WORD_BITS bits under a set one, which makes it a normal float64 in the same order: every
 * processor has a vector minimum and maximum for those.
 */
#define TF_WORD_BITS 61
#define TF_WORDS (TF_LANES / 2)
/* So many registers of words, at most 16 KiB of stack, go through the network at once. */
#define TF_NETWORK_REGISTERS (16 * TF_LANES)
/* For so few keys, or so few positions of a short row, the network takes too long to start. */
#define TF_FEW 8

/* Order each lane with the one whose number differs in `bits`, of which `top` is the highest. */
#define TF_INDEX_LARGER(l, top) (l & (top) ? TF_WORDS + l : l)
#define TF_FLIP_WORDS(a, bits) \
  TF_SHUFFLE(64, a, a, TF_LOW_LANES(TF_INDEX_FLIP, (bits) % TF_WORDS))
#define TF_EXCHANGE(a, top, bits) \
  if (top < TF_WORDS) { \
    f64r other = TF_FLIP_WORDS(a, bits); \
    f64r least = tf_min_bound_f64r(a, other), most = tf_max_bound_f64r(a, other); \
    a = TF_SHUFFLE(64, least, most, TF_LOW_LANES(TF_INDEX_LARGER, top)); \
  }
TF_INLINE f64r tf_sort_register(f64r a) {
  TF_EXCHANGE(a, 1, 1)
  if (TF_WORDS > 2) { TF_EXCHANGE(a, 2, 3) TF_EXCHANGE(a, 1, 1) }
  if (TF_WORDS > 4) { TF_EXCHANGE(a, 4, 7) TF_EXCHANGE(a, 2, 2) TF_EXCHANGE(a, 1, 1) }
  return a;
}
TF_INLINE f64r tf_sort_bitonic_register(f64r a) {
  TF_EXCHANGE(a, 4, 4) TF_EXCHANGE(a, 2, 2) TF_EXCHANGE(a, 1, 1)
  return a;
}

#define TF_WORD_OR_INFINITY(l, count) (l < count ? last[l] : __builtin_inf())

/* A bitonic network in which the smaller word always goes first. Words past the end would be
 * infinite and never move, so the count need not be a power of two. */
static void tf_sort_by_network(u64 *words, i64 count) {
  f64r v[TF_NETWORK_REGISTERS];
  i64 whole = count / TF_WORDS, rest = count % TF_WORDS, n = whole + (rest > 0);
  f64 *last = (f64 *)words + whole * TF_WORDS;
  for (i64 i = 0; i < whole; i++) v[i] = tf_sort_register(TF_AT(f64r, words + i * TF_WORDS));
  if (rest) v[whole] = tf_sort_register((f64r){TF_LOW_LANES(TF_WORD_OR_INFINITY, rest)});
  for (i64 run = 1; run < n; run *= 2) {
    for (i64 j = run; j < n; j = (j + 1) | run) {
      i64 i = j ^ (2 * run - 1);
      f64r a = v[i], b = TF_FLIP_WORDS(v[j], TF_WORDS - 1), most = tf_max_bound_f64r(a, b);
      v[i] = tf_min_bound_f64r(a, b), v[j] = TF_FLIP_WORDS(most, TF_WORDS - 1);
    }
    for (i64 step = run / 2; step; step /= 2)
      for (i64 j = step; j < n; j = (j + 1) | step) {
        f64r a = v[j - step], b = v[j];
        v[j - step] = tf_min_bound_f64r(a, b), v[j] = tf_max_bound_f64r(a, b);
      }
    for (i64 i = 0; i < n; i++) v[i] = tf_sort_bitonic_register(v[i]);
  }
  for (i64 i = 0; i < whole; i++) {
    TF_AT(f64r, words + i * TF_WORDS) = v[i];
    __asm__("" ::: "memory"); /* or gcc makes this a string move, which is slow to start */
  }
#pragma GCC unroll 8
  for (int l = 0; l < TF_WORDS; l++)
    if (l < rest) last[l] = v[whole][l];
}

/* Quicksort without branches, of words from `least` to `most`. After a lopsided split the pivot
 * is the middle of that range, which can be halved only so often, so no input is quadratic. */
static void tf_sort_words(u64 *words, i64 count, u64 least, u64 most) {
  for (int lopsided = 0; count > TF_NETWORK_REGISTERS * TF_WORDS;) {
    u64 sample[15];
    for (int k = 0; k < 15; k++) sample[k] = words[count / 16 * (k + 1)];
    tf_sort_by_network(sample, 15);
    u64 pivot = lopsided ? least + (most - least) / 2 : sample[7];
    i64 below = 0;
    for (i64 i = 0; i < count; i++) {
      u64 word = words[i];
      words[i] = words[below], words[below] = word;
      below += word <= pivot;
    }
    i64 above = count - below;
    lopsided = !lopsided && tf_imin(below, above) < count / 8;
    if (below < above) {
      tf_sort_words(words, below, least, pivot);
      words += below, count = above, least = pivot + 1;
    } else {
      tf_sort_words(words + below, above, pivot + 1, most);
      count = below, most = pivot;
    }
  }
  if (count > 1) tf_sort_by_network(words, count);
}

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
    tf_sort_words(words, count, one, one + ((((most - least) >> lost) + 1) << bits)); \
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
