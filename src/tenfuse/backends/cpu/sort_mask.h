/* As the tf_sort_T of sort.h, for a mask: the positions of one value, and then of the other.
 * Each position is written, and counts only if it is wanted, so no branch is mispredicted. */
static void tf_sort_b8(i64 *order, const b8 *keys, i64 count, i64 wanted, int descending) {
  i64 found = 0;
  for (int value = descending; found < wanted; value = !value) {
    i64 i = 0;
    for (; i + TF_LANES <= count && found + TF_LANES <= count; i += TF_LANES) {
      const b8v hits = tf_eq_b8v(tf_load_b8v(keys + i), tf_splat_b8v(value));
#if TF_LANES == 16
      i64v places = tf_add_i64v(tf_iota_i64v(), tf_splat_i64v(i));
      __asm__("vpcompressq %0, %0%{%1%}" : "+v"(places.low) : "Yk"(tf_low_mask(hits)));
      __asm__("vpcompressq %0, %0%{%1%}" : "+v"(places.high) : "Yk"(tf_high_mask(hits)));
      TF_AT(i64r, order + found) = places.low;
      TF_AT(i64r, order + found + __builtin_popcount(tf_low_mask(hits))) = places.high;
      found += __builtin_popcount(hits);
#else
      const u32 bits = tf_mask_bits(hits);
      if (!bits) continue;
#pragma GCC unroll 8
      for (int l = 0; l < TF_LANES; l++) order[found] = i + l, found += bits >> l & 1;
#endif
    }
    for (; i < count && found < wanted; i++) order[found] = i, found += (keys[i] != 0) == value;
    if (value != descending) break;
  }
}
