/* @marker@
 *
 * The state of a call. Each lies in the caller's one buffer for it, as [outer][extent][inner].
 * Rows that a call overwrites, and a next value that cannot go in place, are put aside at the start
 * of the workspace. tenfuse's base/state.py describes the ports and sizes that the program has.
 */
enum { STATES = @NAME@_STATES, MEASURED = @measured@, STATE_DIMS = STATES * DIMS };

const @name@_port @name@_states[] = {
@state_ports@
};

/* For each state, the axis along which it grows, or else ONCE or CHANGING. */
enum { ONCE = -1, CHANGING = -2 };
static const int growing[] = {@growing@};

/* What a dim that is still 0 starts as, or -1 if the feeds' dims do not tell. */
static int64_t first_dim(int state, int axis, const int64_t *dims) {
  switch (state * DIMS + axis) {
@first_dims@
  }
  return 0;
}

typedef struct {
  int64_t shape[DIMS], following[DIMS], start, stop, end;
  bool is_apart; /* the next value does not go in place */
  size_t aside;
} state_step;

typedef struct {
  state_step steps[STATES];
  int64_t *sizes, measured[MEASURED + 1]; /* `sizes` are the dims of the last input */
  size_t aside_bytes;
  const program *measured_by;
} state_plan;

typedef struct { size_t outer, inner; } rows_layout;

static rows_layout along(const @name@_port *port, const int64_t *shape, int axis) {
  rows_layout layout = {1, port->element_bytes};
  for (int other = 0; other < port->rank; other++)
    if (other != axis) *(other < axis ? &layout.outer : &layout.inner) *= shape[other];
  return layout;
}

/* Without `from`, writes zeros. The two may overlap, as when a buffer gets another extent. */
static void copy_rows(rows_layout layout, char *to, int64_t to_extent, const char *from,
                      int64_t from_extent, int64_t count) {
  for (size_t n = 0; count > 0 && layout.inner && n < layout.outer; n++) {
    const size_t i = to_extent > from_extent ? layout.outer - 1 - n : n, bytes = count * layout.inner;
    if (from) memmove(to + i * to_extent * layout.inner, from + i * from_extent * layout.inner, bytes);
    else memset(to + i * to_extent * layout.inner, 0, bytes);
  }
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t extent_of(const @name@_state *state) {
  return state->extent ? state->extent : state->shape[state->axis];
}

static char *row_of(const @name@_state *state, rows_layout layout, int64_t row) {
  return (char *)state->data + row * layout.inner;
}

/* With an extent of 0 it becomes dense. */
static void lay_out(const @name@_port *port, @name@_state *state, int axis, int64_t extent) {
  const int64_t length = state->shape[state->axis];
  if (state->extent && (state->axis != axis || !extent)) {
    copy_rows(along(port, state->shape, state->axis), state->data, length, state->data, state->extent, length);
    state->extent = 0;
  }
  if (state->axis != axis) state->axis = axis, state->zero_rows = 0;
  if (extent && extent != extent_of(state))
    copy_rows(along(port, state->shape, axis), state->data, extent, state->data, extent_of(state),
              state->shape[axis]);
  state->extent = extent;
}

static size_t bytes_with(const @name@_port *port, const int64_t *shape, int axis, int64_t extent) {
  const rows_layout layout = along(port, shape, axis);
  return extent ? layout.outer * extent * layout.inner : bytes_of(port, shape);
}

static @name@_status check_state(@name@_call *call, int i) {
  const @name@_state *state = call->states + i;
  const @name@_port *port = @name@_states + i;
  const @name@_status status = check_dims(call, port, state->shape);
  if (status) return status;
  if (state->axis < 0 || state->axis >= most(port->rank, 1) || state->zero_rows < 0 ||
      (state->extent && (!port->rank || state->extent < state->shape[state->axis])))
    return fail(call, @NAME@_BAD_ARGUMENT, "the layout of the state '%s' has been changed", port->name);
  return @NAME@_OK;
}

/* Adds the states' dims to the feeds' `dims`, from `next` on. */
static @name@_status begin_states(@name@_call *call, state_plan *self, const int64_t *dims, int64_t *next) {
  if (call->rows < 0 || call->rows > INT32_MAX)
    return fail(call, @NAME@_BAD_ARGUMENT, "rows cannot be %" PRId64, call->rows);
  for (int i = 0; i < STATES; i++) {
    const @name@_port *port = @name@_states + i;
    const @name@_status status = check_state(call, i);
    if (status) return status;
    for (int axis = 0; axis < port->rank; axis++) {
      const int64_t given = call->states[i].shape[axis];
      if ((*next++ = self->steps[i].shape[axis] = given ? given : first_dim(i, axis, dims)) < 0)
        return fail(call, @NAME@_BAD_SHAPE, "the inputs do not tell axis %d of the state '%s', so set it",
                    axis, port->name);
    }
  }
  self->sizes = next, self->measured_by = 0;
  return @NAME@_OK;
}

static void give_sizes(const @name@_call *call, const program *chosen, state_plan *self) {
  self->sizes[0] = 0, self->sizes[1] = call->rows, self->sizes[2] = chosen->measured && self->measured_by != chosen;
  for (int i = 0; i < chosen->measured; i++)
    self->sizes[3 + i] = self->sizes[2] ? 0 : least(most(self->measured[i], 0), MOST_ELEMENTS);
}

static int64_t wanted_extent(const @name@_call *call, const slot *own) { return own->spare ? call->rows : 0; }

/* Takes what `tf_sizes` gives after the results' dims. `rows` may grow, on which no size depends. */
static @name@_status size_states(@name@_call *call, const program *chosen, state_plan *self,
                                 const int64_t *found) {
  int dims = 0;
  for (int i = 0; i < STATES; i++) dims += @name@_states[i].rank;
  const int64_t *starts = found + dims + !!chosen->measured, *ends = starts + STATES + 1 + dims;
  const int64_t *stops = ends + STATES + 1 + dims, *following = stops + STATES;
  int64_t rows = 0;
  for (int i = 0; i < STATES; following += @name@_states[i++].rank) {
    state_step *step = self->steps + i;
    const slot *own = chosen->slots + i;
    memcpy(step->following, following, @name@_states[i].rank * sizeof *following);
    step->start = starts[i], step->stop = stops[i], step->end = ends[i];
    if (own->spare) rows = most(rows, most(step->shape[own->axis], following[own->axis]));
  }
  if (rows > call->rows) self->sizes[1] = call->rows = call->rows ? rows + rows / 2 : rows;
  self->aside_bytes = 0;
  for (int i = 0; i < STATES; i++) {
    const @name@_port *port = @name@_states + i;
    const slot *own = chosen->slots + i;
    @name@_state *state = call->states + i;
    state_step *step = self->steps + i;
    const int64_t extent = wanted_extent(call, own);
    const size_t after = bytes_with(port, step->following, own->axis, extent);
    step->is_apart = own->axis < 0;
    for (int axis = 0; axis < port->rank; axis++) {
      const int64_t dim = step->following[axis], fixed = port->shape[axis];
      step->is_apart |= dim != step->shape[axis] && !(own->spare && axis == own->axis);
      if (fixed >= 0 && dim != fixed && bytes_of(port, step->following) && !self->sizes[2])
        return fail(call, @NAME@_BAD_SHAPE, "axis %d of the state '%s' would be %" PRId64
                    ", but must be %" PRId64, axis, port->name, dim, fixed);
    }
    state->bytes = most(most(after, bytes_with(port, step->shape, own->axis, extent)),
                        bytes_with(port, state->shape, state->axis, state->extent));
    size_t aside = step->is_apart && bytes_of(port, step->shape) ? after : 0;
    if (!step->is_apart && step->stop > step->start && (own->reads_saved || step->start < step->shape[own->axis]))
      aside = bytes_with(port, step->shape, own->axis, step->stop - step->start);
    step->aside = aside ? self->aside_bytes : SIZE_MAX;
    self->aside_bytes += aside + -aside % ALIGNMENT;
  }
  return @NAME@_OK;
}

static @name@_status check_state_room(@name@_call *call) {
  for (int i = 0; i < STATES; i++)
    if (call->states[i].capacity < call->states[i].bytes)
      return fail(call, @NAME@_TOO_SMALL, "the state '%s' needs %zu bytes, but its capacity is %zu",
                  @name@_states[i].name, call->states[i].bytes, call->states[i].capacity);
  return @NAME@_OK;
}

static region *state_regions(const @name@_call *call, region *end) {
  for (int i = 0; i < STATES; i++)
    *end++ = (region){"state", @name@_states[i].name, (uintptr_t)call->states[i].data,
                      call->states[i].capacity, @name@_states[i].element_bytes};
  return end;
}

/* As the run sees it: one that has no elements yet has its first dims. */
static @name@_state as_started(const @name@_call *call, const state_plan *self, int i) {
  @name@_state state = call->states[i];
  memcpy(state.shape, self->steps[i].shape, @name@_states[i].rank * sizeof *state.shape);
  return state;
}

/* Lays the states out, saves what the run overwrites, and lists them as the next inputs. */
static void **state_inputs(@name@_call *call, const program *chosen, state_plan *self, char *aside, void **tensor) {
  void **saved = tensor + STATES;
  for (int i = 0; i < STATES; i++) {
    const @name@_port *port = @name@_states + i;
    const slot *own = chosen->slots + i;
    const state_step *step = self->steps + i;
    const int axis = own->axis < 0 ? 0 : own->axis;
    const int64_t length = port->rank ? step->shape[axis] : 1, extent = wanted_extent(call, own);
    const rows_layout layout = along(port, step->shape, axis);
    @name@_state *state = call->states + i;
    if (bytes_of(port, state->shape)) lay_out(port, state, axis, extent);
    else {
      state->axis = axis, state->extent = extent, state->zero_rows = length;
      copy_rows(layout, state->data, extent ? extent : length, 0, 0, length);
    }
    *tensor++ = state->data;
    if (own->reads_saved) *saved++ = step->aside == SIZE_MAX ? 0 : aside + step->aside;
    if (step->is_apart || step->aside == SIZE_MAX || self->sizes[2]) continue;
    const int64_t count = step->stop - step->start, held = most(least(step->stop, length) - step->start, 0);
    const @name@_state started = as_started(call, self, i);
    copy_rows(layout, aside + step->aside, count, row_of(state, layout, step->start), extent_of(&started), held);
    copy_rows(layout, aside + step->aside + held * layout.inner, count, 0, 0, count - held);
  }
  *saved++ = 0;
  return saved;
}

static void **state_outputs(const @name@_call *call, const program *chosen, state_plan *self, char *aside,
                            void **tensor) {
  for (int i = 0; i < STATES; i++) {
    const state_step *step = self->steps + i;
    *tensor++ = step->is_apart && step->aside != SIZE_MAX ? aside + step->aside : call->states[i].data;
  }
  if (chosen->measured) *tensor++ = self->measured;
  return tensor;
}

/* Whether the run has only measured, and is now to be done in earnest. */
static bool has_measured(const program *chosen, state_plan *self, int status) {
  return self->sizes[2] && status == chosen->measured_status && (self->measured_by = chosen);
}

static void restore_states(@name@_call *call, const state_plan *self, const char *aside) {
  for (int i = 0; i < STATES && !self->sizes[2]; i++) {
    const state_step *step = self->steps + i;
    const @name@_state state = as_started(call, self, i);
    if (step->is_apart || step->aside == SIZE_MAX) continue;
    const rows_layout layout = along(@name@_states + i, state.shape, state.axis);
    copy_rows(layout, row_of(&state, layout, step->start), extent_of(&state), aside + step->aside,
              step->stop - step->start, least(step->stop, state.shape[state.axis]) - step->start);
  }
}

/* `entry` is the ledger's, after those of the results. Only this changes what the states hold. */
static @name@_status replace_states(@name@_call *call, const program *chosen, state_plan *self,
                                    const char *aside, const char *workspace, const int64_t *entry) {
  const char *found[STATES];
  for (int i = 0; i < STATES; i++) {
    const @name@_port *port = @name@_states + i;
    state_step *step = self->steps + i;
    found[i] = step->is_apart && step->aside != SIZE_MAX ? aside + step->aside : 0;
    if (!chosen->open[OUTPUTS + i]) continue;
    found[i] = workspace + *entry++;
    memcpy(step->following, entry, port->rank * sizeof *entry), entry += port->rank;
    call->states[i].bytes = most(call->states[i].bytes, bytes_of(port, step->following));
  }
  const @name@_status status = check_state_room(call);
  for (int i = 0; i < STATES && !status; i++) {
    const @name@_port *port = @name@_states + i;
    const state_step *step = self->steps + i;
    @name@_state *state = call->states + i;
    *state = as_started(call, self, i);
    if (!bytes_of(port, step->following)) continue;
    const int64_t length = state->shape[state->axis], filled = length - state->zero_rows;
    memcpy(state->shape, step->following, port->rank * sizeof *state->shape);
    if (found[i]) memcpy(state->data, found[i], bytes_with(port, state->shape, state->axis, state->extent));
    state->zero_rows = chosen->slots[i].axis < 0 ? 0 : state->shape[state->axis] - step->end;
    if (!state->zero_rows) continue;
    /* Of the rows after the end, those that had a value, and those that are new. */
    const rows_layout layout = along(port, state->shape, state->axis);
    const int64_t stop = state->shape[state->axis], fresh = step->is_apart ? step->end : most(step->end, length);
    copy_rows(layout, row_of(state, layout, step->end), extent_of(state), 0, 0, least(filled, stop) - step->end);
    copy_rows(layout, row_of(state, layout, fresh), extent_of(state), 0, 0, stop - fresh);
  }
  return status;
}

void @name@_copy_state(const @name@_call *call, int position, void *to) {
  const @name@_state *state = call->states + position;
  const @name@_port *port = @name@_states + position;
  const int64_t length = port->rank ? state->shape[state->axis] : 1;
  if (bytes_of(port, state->shape))
    copy_rows(along(port, state->shape, state->axis), to, length, state->data,
              state->extent ? state->extent : length, length);
}

@name@_status @name@_truncate(@name@_call *call, int64_t length) {
  if (!call) return @NAME@_BAD_ARGUMENT;
  call->message[0] = 0;
  for (int i = 0; i < STATES; i++) {
    const char *name = @name@_states[i].name;
    const @name@_status status = check_state(call, i);
    if (status) return status;
    if (growing[i] == CHANGING)
      return fail(call, @NAME@_BAD_ARGUMENT, "the state '%s' changes in each call without growing", name);
    if (length < 0 || (growing[i] != ONCE && call->states[i].shape[growing[i]] < length))
      return fail(call, @NAME@_BAD_SHAPE, "cannot keep %" PRId64 " rows of the state '%s'", length, name);
  }
  for (int i = 0; i < STATES; i++) {
    @name@_state *state = call->states + i;
    if (growing[i] == ONCE || state->shape[growing[i]] == length) continue;
    const bool is_along = state->axis == growing[i];
    lay_out(@name@_states + i, state, growing[i], is_along ? extent_of(state) : state->shape[growing[i]]);
    state->zero_rows = most(state->zero_rows - (state->shape[state->axis] - length), 0);
    state->shape[state->axis] = length;
  }
  return @NAME@_OK;
}
