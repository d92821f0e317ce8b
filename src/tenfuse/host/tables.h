/* The types of the host program's tables. */

/* No buffer is this large, and sums of a few thousand such sizes do not overflow. */
#define TF_TOO_MANY_BYTES 0x1p48

/* A slot starts where the highest of those below it ends. */
typedef struct { int32_t size, first_below, below_count; } tf_slot;
typedef struct { const tf_slot *slots; const int32_t *below, *slot_of_block; int32_t count; } tf_arrangement;

enum { TF_VALUE, TF_WEIGHT, TF_BLOCK };
typedef struct { int32_t kind, number; } tf_buffer;
typedef struct {
  tf_task task;
  int32_t first_buffer, buffer_count, scratch_block, first_fault;
} tf_step;

/* A memory plan: that of a part, with its steps and its symbols in `listed`, or that of a segment's
 * values, which are listed there instead. */
typedef struct {
  /* Fills in the bytes of the slots, or returns 1 if those are too many. */
  int (*measure)(const int64_t *symbols, int64_t threads, int64_t *bytes);
  const tf_arrangement *plans;
  int32_t plan_count, first_offset, first_step, step_count, first_listed, listed_count;
} tf_layout;
