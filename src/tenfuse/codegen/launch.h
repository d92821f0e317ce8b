/* What a kernel is given, and what it calls to check and follow an index that is data. */
#define TF_SHARED __attribute__((visibility("hidden")))

typedef struct {
  tf_call *call;
  const int64_t *sizes;
  void *const *buffers;
  char *scratch;
  const int32_t *faults;
} tf_launch;

static __attribute__((noinline, cold, unused)) int tf_fail(tf_call *call, int64_t fault, int64_t first,
                                                           int64_t second) {
  int64_t none = 0;
  if (__atomic_compare_exchange_n(&call->fault, &none, fault, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    call->detail[0] = first, call->detail[1] = second;
  return 0;
}

static inline __attribute__((unused)) int tf_in_range(const tf_launch *launch, int fault, int64_t index,
                                                      int64_t extent) {
  return (index >= -extent && index < extent) || tf_fail(launch->call, launch->faults[fault], index, extent);
}

static inline __attribute__((unused)) int64_t tf_from_end(int64_t index, int64_t extent) {
  return index < 0 ? index + extent : index;
}

/* A heap sort needs no memory, and ties go by position, so it is stable. NaN is the largest key. */
#define TF_SORT(T) \
  static inline int tf_precedes_##T(const T *keys, int64_t i, int64_t j, int descending) { \
    T a = keys[descending ? j : i], b = keys[descending ? i : j]; \
    if (a == b || (a != a && b != b)) return i < j; \
    return a < b || b != b; \
  } \
  static void tf_sort_##T(int64_t *order, const T *keys, int64_t count, int descending) { \
    for (int64_t i = 0; i < count; i++) order[i] = i; \
    for (int64_t top = count / 2, end = count; end > 1;) { \
      int64_t moved; \
      if (top) moved = order[--top]; \
      else moved = order[--end], order[end] = order[0]; \
      int64_t at = top; \
      for (int64_t child; (child = 2 * at + 1) < end; at = child) { \
        child += child + 1 < end && tf_precedes_##T(keys, order[child], order[child + 1], descending); \
        if (!tf_precedes_##T(keys, moved, order[child], descending)) break; \
        order[at] = order[child]; \
      } \
      order[at] = moved; \
    } \
  }
