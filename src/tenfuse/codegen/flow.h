/* The part of the host program that branches, loops and computed sizes add. A part is planned when
 * it first runs, and again only after a size that its plan depends on has changed. */

typedef struct {
  /* Fills in the part's sizes and the bytes of its blocks, or returns 1 if those are too many. */
  int (*measure)(const int64_t *symbols, int64_t threads, int64_t *bytes);
  const tf_arrangement *plans;
  int32_t plan_count, first_step, step_count, first_symbol, symbol_count, first_offset;
} tf_part;

typedef struct { const tf_arrangement *plan; int64_t height; } tf_planned;

/* The workspace is a stack, in use up to `top`, with `room` in all. */
typedef struct {
  tf_call *call;
  int64_t *symbols, *sizes, *bytes, *offsets;
  char **values;
  void **bound;
  tf_planned *planned;
  int64_t top, room;
} tf_frame;

#define TF_TRY(action) do { const int status = (action); if (status) return status; } while (0)

/* From where the kernels write. */
static int tf_read(tf_call *call, void *to, const void *from, int64_t bytes);

static inline int64_t tf_aligned(int64_t bytes) { return (tf_imax(bytes, 0) + 63) & -64; }

static inline int tf_fits(tf_frame *frame, int64_t bytes) {
  if (frame->top + bytes <= frame->room) return 0;
  return tf_fail(frame->call, TF_NO_ROOM, frame->top + bytes, 0), TF_NO_ROOM;
}

static inline __attribute__((unused)) int tf_push(tf_frame *frame, int64_t bytes, char **place) {
  TF_TRY(tf_fits(frame, bytes = tf_aligned(bytes)));
  *place = (char *)frame->call->workspace + frame->top;
  frame->top += bytes;
  return 0;
}

static inline int tf_plan_part(tf_frame *frame, const tf_part *part, tf_planned *planned) {
  if (part->measure(frame->symbols, frame->call->threads, frame->bytes)) return TF_TOO_LARGE;
  int64_t *offsets = frame->offsets + part->first_offset;
  planned->plan = tf_choose(part->plans, part->plan_count, frame->bytes, offsets, &planned->height);
  return 0;
}

/* A part that is too large never runs, so it needs nothing. */
static int64_t tf_part_needs(tf_frame *frame, const tf_part *part) {
  tf_planned planned;
  return tf_plan_part(frame, part, &planned) ? 0 : planned.height;
}

static int tf_run_part(tf_frame *frame, const tf_part *part, tf_planned *planned) {
  if (!planned->plan) TF_TRY(tf_plan_part(frame, part, planned));
  TF_TRY(tf_fits(frame, planned->height));
  for (int i = 0; i < part->symbol_count; i++)
    frame->sizes[i] = frame->symbols[part_symbols[part->first_symbol + i]];
  const tf_state state = {frame->call, frame->sizes, frame->offsets + part->first_offset,
                          planned->plan, buffers, faults, frame->bound,
                          (char *)frame->call->workspace + frame->top, frame->values};
  for (int i = part->first_step; i < part->first_step + part->step_count; i++) {
    frame->call->detail[0] = i + 1;
    TF_TRY(tf_launch_steps(&state, steps + i, 1));
  }
  return 0;
}

static __attribute__((unused)) void tf_idle(const void *arguments, int64_t begin, int64_t end,
                                            int64_t thread) {}

/* Lets the caller interrupt a loop even if its iterations launch nothing. */
static inline __attribute__((unused)) int tf_poll(tf_call *call, int64_t iteration) {
  return ~iteration & 0xffff ? 0 : call->parallel_for(call, tf_idle, 0, 0);
}
