/* The part of the host program that is the same for every model. Offsets are worked out when they are
 * first needed, and again only after a size that they depend on has changed. */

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
static __attribute__((unused)) int tf_read(tf_call *call, void *to, const void *from, int64_t bytes);

static inline int tf_fits(tf_frame *frame, int64_t bytes) {
  if (frame->top + bytes <= frame->room) return 0;
  return tf_fail(frame->call, TF_NO_ROOM, frame->top + bytes, 0), TF_NO_ROOM;
}

static inline __attribute__((unused)) int tf_push(tf_frame *frame, int64_t bytes, char **place) {
  TF_TRY(tf_fits(frame, bytes = (tf_imax(bytes, 0) + 63) & -64));
  *place = (char *)frame->call->workspace + frame->top;
  frame->top += bytes;
  return 0;
}

static int64_t tf_arrange(const tf_arrangement *plan, const int64_t *sizes, int64_t *offsets) {
  int64_t height = 0;
  for (int i = 0; i < plan->count; i++) {
    const tf_slot slot = plan->slots[i];
    int64_t start = 0;
    for (int j = 0; j < slot.below_count; j++) {
      const int32_t other = plan->below[slot.first_below + j];
      start = tf_imax(start, offsets[other] + sizes[plan->slots[other].size]);
    }
    offsets[i] = start;
    height = tf_imax(height, start + sizes[slot.size]);
  }
  return height;
}

/* Takes the first of the lowest arrangements. */
static int tf_plan(tf_frame *frame, int number) {
  const tf_layout *layout = layouts + number;
  tf_planned *planned = frame->planned + number;
  if (planned->plan) return 0;
  if (layout->measure(frame->symbols, frame->call->threads, frame->bytes)) return TF_TOO_LARGE;
  int64_t *offsets = frame->offsets + layout->first_offset;
  const tf_arrangement *const last = layout->plans + layout->plan_count - 1;
  for (const tf_arrangement *plan = layout->plans; plan <= last; plan++) {
    const int64_t height = tf_arrange(plan, frame->bytes, offsets);
    if (!planned->plan || height < planned->height) *planned = (tf_planned){plan, height};
  }
  if (planned->plan != last) tf_arrange(planned->plan, frame->bytes, offsets);
  return 0;
}

/* What is too large never runs, so it needs nothing. */
static __attribute__((unused)) int64_t tf_height(tf_frame *frame, int number) {
  return tf_plan(frame, number) ? 0 : frame->planned[number].height;
}

static inline char *tf_block(const tf_frame *frame, int number, int block) {
  const int slot = frame->planned[number].plan->slot_of_block[block];
  return (char *)frame->call->workspace + frame->top + frame->offsets[layouts[number].first_offset + slot];
}

static __attribute__((unused)) int tf_place_values(tf_frame *frame, int number) {
  TF_TRY(tf_plan(frame, number));
  TF_TRY(tf_fits(frame, frame->planned[number].height));
  for (int i = 0; i < layouts[number].listed_count; i++)
    frame->values[listed[layouts[number].first_listed + i]] = tf_block(frame, number, i);
  frame->top += frame->planned[number].height;
  return 0;
}

/* Returns the step's scratch. */
static inline char *tf_bind(const tf_frame *frame, int number, const tf_step *step, void **bound) {
  for (int i = 0; i < step->buffer_count; i++) {
    const tf_buffer buffer = buffers[step->first_buffer + i];
    bound[i] = buffer.kind == TF_VALUE    ? frame->values[buffer.number]
               : buffer.kind == TF_WEIGHT ? (void *)frame->call->weights[buffer.number]
                                          : tf_block(frame, number, buffer.number);
  }
  return step->scratch_block < 0 ? 0 : tf_block(frame, number, step->scratch_block);
}

static __attribute__((unused)) int tf_run_part(tf_frame *frame, int number) {
  const tf_layout *part = layouts + number;
  tf_call *call = frame->call;
  int64_t keys[call->threads + TF_COUNTERS];
  TF_TRY(tf_plan(frame, number));
  TF_TRY(tf_fits(frame, frame->planned[number].height));
  for (int i = 0; i < part->listed_count; i++) frame->sizes[i] = frame->symbols[listed[part->first_listed + i]];
  for (const tf_step *step = steps + part->first_step, *end = step + part->step_count; step < end; step++) {
    char *scratch = tf_bind(frame, number, step, frame->bound);
    for (int64_t i = 0; i < call->threads + TF_COUNTERS; i++) keys[i] = -1;
    const tf_launch launch = {call, frame->sizes, frame->bound, scratch, faults + step->first_fault, keys};
    call->detail[0] = step - steps + 1;
    TF_TRY(call->parallel_for(call, step->task, &launch, tf_count_tiles(step->task, &launch)));
    if (call->fault) return call->fault;
  }
  return 0;
}

/* For an inline loop: where the part's launches will find their blocks and weights. */
static __attribute__((unused)) int tf_bind_part(tf_frame *frame, int number, void **bound) {
  const tf_layout *part = layouts + number;
  TF_TRY(tf_plan(frame, number));
  TF_TRY(tf_fits(frame, frame->planned[number].height));
  for (int n = part->first_step; n < part->first_step + part->step_count; n++) {
    void **own = bound + steps[n].first_buffer + n;
    own[steps[n].buffer_count] = tf_bind(frame, number, steps + n, own);
  }
  return 0;
}
