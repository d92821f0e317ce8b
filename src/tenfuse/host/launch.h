/* What a kernel is given, and what it calls to check and follow an index that is data. */
#define TF_SHARED __attribute__((visibility("hidden")))

typedef struct {
  tf_call *call;
  const int64_t *sizes;
  void *const *buffers;
  char *scratch;
  const int32_t *faults;
  int64_t *keys; /* for each thread, of what its scratch holds from its last tile. At first -1 */
} tf_launch;

/* A task that is given no range runs nothing, and leaves its count of tiles in the first key. */
#define TF_TILES(count) if (end < 0) { launch->keys[0] = (count); return; }
static inline __attribute__((always_inline, unused)) int64_t tf_count_tiles(tf_task task, const tf_launch *launch) {
  task(launch, 0, -1, 0);
  const int64_t count = launch->keys[0];
  return launch->keys[0] = -1, count;
}

/* What an inline loop is given. `bound` has the buffers of each launch in it, and then its scratch. */
typedef struct {
  tf_call *call;
  const int64_t *symbols;
  char *const *values;
  void *const *bound;
  const int32_t *faults;
  int *status;
} tf_loop;

static __attribute__((unused)) void tf_idle(const void *arguments, int64_t begin, int64_t end,
                                            int64_t thread) {}

/* Lets the caller interrupt a loop even if its iterations launch nothing. */
static inline __attribute__((unused)) int tf_poll(tf_call *call, int64_t *steps, int64_t more) {
  if ((*steps += more) < 1 << 16) return 0;
  return *steps = 0, call->parallel_for(call, tf_idle, 0, 0);
}

/* After the keys come counters, also -1 at first. Whether this is the last of `count` to arrive at one. */
#define TF_COUNTERS 64
#define tf_is_last(counter, count) \
  ((count) == 1 || __atomic_add_fetch(launch->keys + threads + (counter), 1, __ATOMIC_ACQ_REL) == (count) - 1)

static inline __attribute__((unused)) int tf_is_new(const tf_launch *launch, int64_t thread, int64_t key) {
  if (launch->keys[thread] == key) return 0;
  launch->keys[thread] = key;
  return 1;
}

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
