/* tf_quicksort_$ sorts numbers in place, and tf_sorted_$ a row of keys as a stable sort would.
 * This serves each type of 32 or 64 bits: its name and its width are put in for two placeholders. */
#ifndef TF_RUN
#define TF_LANES_32 TF_EACH_LANE
#define TF_LANES_64 TF_LOW_LANES
#define TF_INDEX_LARGER(l, top) (l & (top) ? TF_RUN + l : l)
#define TF_KEY_OR_LARGEST(l, count) (l < count ? last[l] : largest)
#define TF_KIND_f32(floats, signed, unsigned) floats
#define TF_KIND_f64 TF_KIND_f32
#define TF_KIND_i32(floats, signed, unsigned) signed
#define TF_KIND_i64 TF_KIND_i32
#define TF_KIND_u32(floats, signed, unsigned) unsigned
#define TF_KIND_u64 TF_KIND_u32
#define TF_SUFFIX_32 "d"
#define TF_SUFFIX_64 "q"
/* So many registers go through the network at once, and so many through a step of a partition. */
#define TF_NETWORK_REGISTERS 64
#define TF_AHEAD 8
#define TF_PATIENCE 16
#endif
#undef TF_RUN
#undef TF_FLIP
#undef TF_EXCHANGE
#undef TF_BOUND
#undef TF_LARGEST
/* The elements of one register. */
#define TF_RUN (TF_LANES * 32 / @)
#define TF_LARGEST TF_KIND_$(__builtin_inf(), INT@_MAX, UINT@_MAX)

#if TF_KIND_$(1, 0, 0)
#define TF_BOUND(op, a, b) tf_##op##_bound_$r(a, b)
#else
#define TF_BOUND(op, a, b) tf_##op##_$r(a, b)
#endif

/* Order each lane with the one whose number differs in `bits`, of which `top` is the highest. */
#define TF_FLIP(a, bits) TF_SHUFFLE(@, a, a, TF_LANES_@(TF_INDEX_FLIP, (bits) % TF_RUN))
#define TF_EXCHANGE(a, top, bits) \
  if (top < TF_RUN) { \
    $r other = TF_FLIP(a, bits), least = TF_BOUND(min, a, other), most = TF_BOUND(max, a, other); \
    a = TF_SHUFFLE(@, least, most, TF_LANES_@(TF_INDEX_LARGER, top)); \
  }
TF_INLINE $r tf_sort_register_$($r a) {
  TF_EXCHANGE(a, 1, 1)
  if (TF_RUN > 2) { TF_EXCHANGE(a, 2, 3) TF_EXCHANGE(a, 1, 1) }
  if (TF_RUN > 4) { TF_EXCHANGE(a, 4, 7) TF_EXCHANGE(a, 2, 2) TF_EXCHANGE(a, 1, 1) }
  if (TF_RUN > 8) { TF_EXCHANGE(a, 8, 15) TF_EXCHANGE(a, 4, 4) TF_EXCHANGE(a, 2, 2) TF_EXCHANGE(a, 1, 1) }
  return a;
}
TF_INLINE $r tf_sort_bitonic_register_$($r a) {
  TF_EXCHANGE(a, 8, 8) TF_EXCHANGE(a, 4, 4) TF_EXCHANGE(a, 2, 2) TF_EXCHANGE(a, 1, 1)
  return a;
}

/* A bitonic network in which the smaller number always goes first. Those past the end would be
 * the largest and never move, so the count need not be a power of two. */
TF_RARE void tf_sort_by_network_$($ *numbers, i64 count) {
  $r v[TF_NETWORK_REGISTERS];
  i64 whole = count / TF_RUN, rest = count % TF_RUN, n = whole + (rest > 0);
  $ *last = numbers + whole * TF_RUN, largest = TF_LARGEST;
  for (i64 i = 0; i < whole; i++) v[i] = tf_sort_register_$(TF_AT($r, numbers + i * TF_RUN));
#if TF_LANES == 16
  const b8v live = tf_lanes_below(rest);
  const $v tail = tf_select_$v(live, tf_load_masked_$v(last, live), tf_splat_$v(largest));
  if (rest) v[whole] = tf_sort_register_$(TF_AT($r, &tail));
#else
  if (rest) v[whole] = tf_sort_register_$(($r){TF_LANES_@(TF_KEY_OR_LARGEST, rest)});
#endif
  for (i64 run = 1; run < n; run *= 2) {
    for (i64 j = run; j < n; j = (j + 1) | run) {
      i64 i = j ^ (2 * run - 1);
      $r a = v[i], b = TF_FLIP(v[j], TF_RUN - 1), most = TF_BOUND(max, a, b);
      v[i] = TF_BOUND(min, a, b), v[j] = TF_FLIP(most, TF_RUN - 1);
    }
    for (i64 step = run / 2; step; step /= 2)
      for (i64 j = step; j < n; j = (j + 1) | step) {
        $r a = v[j - step], b = v[j];
        v[j - step] = TF_BOUND(min, a, b), v[j] = TF_BOUND(max, a, b);
      }
    for (i64 i = 0; i < n; i++) v[i] = tf_sort_bitonic_register_$(v[i]);
  }
  for (i64 i = 0; i < whole; i++) {
    TF_AT($r, numbers + i * TF_RUN) = v[i];
    __asm__("" ::: "memory"); /* or gcc makes this a string move, which is slow to start */
  }
#if TF_LANES == 16
  $v sorted = tail;
  if (rest) TF_AT($r, &sorted) = v[whole], tf_store_masked_$v(last, sorted, live);
#else
  for (int l = 0; l < TF_RUN; l++)
    if (l < rest) last[l] = v[whole][l];
#endif
}

/* Moves the numbers below the pivot, and with `equal` those equal to it, to the front. */
TF_INLINE i64 tf_partition_one_by_one_$($ *numbers, i64 count, $ pivot, int equal) {
  i64 below = 0;
  for (i64 i = 0; i < count; i++) {
    $ number = numbers[i];
    numbers[i] = numbers[below], numbers[below] = number;
    below += equal ? number <= pivot : number < pivot;
  }
  return below;
}

#if TF_LANES == 16
/* Adds the lanes below the pivot at `*low`, where a whole register has room, and the others under
 * `*high`. Some processors are very slow to compress straight into memory. */
TF_INLINE void tf_split_$($r a, $r pivots, $ **low, $ **high) {
  const b8v below = TF_COMPARE_$(lt, a, pivots), others = ~below;
  const i64 count = __builtin_popcount(below);
  const b8v kept = (1u << (TF_RUN - count)) - 1;
  $r first = a, second = a;
  __asm__("vpcompress" TF_SUFFIX_@ " %0, %0%{%1%}" : "+v"(first) : "Yk"(below));
  __asm__("vpcompress" TF_SUFFIX_@ " %0, %0%{%1%}" : "+v"(second) : "Yk"(others));
  TF_AT($r, *low) = first;
  *low += count, *high -= TF_RUN - count;
  __asm__("vmovdqu@ %1, %0%{%2%}" : "+m"(TF_AT($r, *high)) : "v"(second), "Yk"(kept));
}

/* Both ends are set aside, which makes room to write. Reading goes on where less room is left. */
TF_INLINE i64 tf_partition_$($ *numbers, i64 count, $ pivot) {
  enum { step = TF_AHEAD * TF_RUN };
  const $r pivots = pivot - ($r){0};
  $ aside[3 * step], *low = numbers, *high = numbers + count, *next = low + step, *end = high - step;
  __builtin_memcpy(aside, low, step * sizeof($));
  __builtin_memcpy(aside + step, end, step * sizeof($));
  while (end - next >= step) {
    const $ *from = next - low <= high - end ? (next += step) - step : (end -= step);
    $r v[TF_AHEAD];
#pragma GCC unroll 8
    for (int k = 0; k < TF_AHEAD; k++) v[k] = TF_AT($r, from + k * TF_RUN);
#pragma GCC unroll 8
    for (int k = 0; k < TF_AHEAD; k++) tf_split_$(v[k], pivots, &low, &high);
  }
  __builtin_memcpy(aside + 2 * step, next, step * sizeof($));
  const $ *from = aside;
  for (; high - low >= TF_RUN; from += TF_RUN) tf_split_$(TF_AT($r, from), pivots, &low, &high);
  for (; low < high; from++) {
    const int is_below = *from < pivot;
    *low = high[-1] = *from, low += is_below, high -= !is_below;
  }
  return low - numbers;
}
#else
TF_INLINE i64 tf_partition_$($ *numbers, i64 count, $ pivot) {
  return tf_partition_one_by_one_$(numbers, count, pivot, 0);
}
#endif

TF_RARE void tf_heapsort_$($ *numbers, i64 count) {
  for (i64 start = count / 2; count > 1;) {
    const int is_built = !start;
    const $ number = numbers[is_built ? --count : --start];
    if (is_built) numbers[count] = numbers[0];
    i64 at = start;
    for (i64 child; (child = 2 * at + 1) < count; at = child) {
      child += child + 1 < count && numbers[child] < numbers[child + 1];
      if (numbers[child] <= number) break;
      numbers[at] = numbers[child];
    }
    numbers[at] = number;
  }
}

/* There must be no NaN. Only the places from `first` up to `last` are sure to be right. After
 * `patience` lopsided splits a heap takes over, so no input is quadratic. */
TF_RARE void tf_quicksort_$($ *numbers, i64 count, i64 first, i64 last, int patience) {
  while (first < count && last > 0) {
    if (count <= TF_NETWORK_REGISTERS * TF_RUN) return tf_sort_by_network_$(numbers, count);
    if (!patience) return tf_heapsort_$(numbers, count);
    $ sample[16];
    for (int k = 0; k < 16; k++) sample[k] = numbers[count / 16 * k + count / 32];
    tf_sort_by_network_$(sample, 16);
    i64 below = tf_partition_$(numbers, count, sample[8]);
    if (below) tf_quicksort_$(numbers, below, first, last, patience - (below > count - count / 8));
    else below = tf_partition_one_by_one_$(numbers, count, sample[8], 1);
    patience -= below < count / 8;
    numbers += below, count -= below, first -= below, last -= below;
  }
}

/* Zeros and NaN have equals with other bits, which are put back in the order that they came in. */
TF_RARE void tf_sorted_$($ *sorted, const $ *keys, i64 count, i64 first, i64 last) {
  b8v odd = tf_splat_b8v(0);
  for (i64 i = 0; i < count; i += TF_LANES) {
    const b8v live = tf_lanes_below(count - i);
    const int whole = count - i >= TF_LANES;
    $v a = whole ? tf_load_$v(keys + i) : tf_load_masked_$v(keys + i, live);
#if TF_KIND_$(1, 0, 0)
    const b8v is_nan = tf_ne_$v(a, a);
    odd |= is_nan | tf_eq_i@v(tf_bitcast_$_i@v(a), tf_splat_i@v(INT@_MIN));
    a = tf_select_$v(is_nan, tf_splat_$v(TF_LARGEST), a);
#endif
    if (whole) tf_store_$v(sorted + i, a);
    else tf_store_masked_$v(sorted + i, a, live);
  }
  tf_quicksort_$(sorted, count, first, last, TF_PATIENCE);
  if (!tf_mask_bits(odd)) return;
#if TF_KIND_$(1, 0, 0)
  i64 zeros = 0, nans = count;
  for (i64 i = 0; i < count; i++) zeros += keys[i] < 0, nans -= keys[i] != keys[i];
  for (i64 i = 0; i < count; i++)
    if (keys[i] == 0) sorted[zeros++] = keys[i];
    else if (keys[i] != keys[i]) sorted[nans++] = keys[i];
#endif
}
