/* @marker@
 *
 * The functions of the header: check a call, choose the program that suits it, and run that.
 */
#include "../@name@.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "pool.h"
#include "processors.h"

enum { INPUTS = @NAME@_INPUTS, OUTPUTS = @NAME@_OUTPUTS, DIMS = @NAME@_MOST_DIMS, ALIGNMENT = 64 };
#define MOST_ELEMENTS 0x1p48
#define MOST_GUESSED (64 << 20)

/* `message` shows the call's two details where it has \1 and \2. */
typedef struct {
  const char *message;
  bool assumption;
} fault;

/* How a program updates one state: in place along an axis, or else with -1. */
typedef struct {
  int axis;
  bool spare, reads_saved;
} slot;

/* A call that breaks an assumption goes on to the `general` program, if there is one. */
typedef struct program {
  bool (*runs_here)(void);
  int (*sizes)(tf_call *, int64_t *, int64_t *);
  int (*run)(tf_call *);
  const void *const *weights;
  const fault *faults;
  bool draws, has_ledger, open[@all_outputs@];
  const struct program *general;
  const slot *slots;
  int measured, measured_status;
} program;

const @name@_port @name@_inputs[] = {
@input_ports@
};
const @name@_port @name@_outputs[] = {
@output_ports@
};

@programs@

__attribute__((format(printf, 3, 4)))
static @name@_status fail(@name@_call *call, @name@_status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(call->message, sizeof call->message, format, values);
  va_end(values);
  return status;
}

static @name@_status fail_with(@name@_call *call, @name@_status status, fault cause,
                               const int64_t *details) {
  char *end = call->message, *last = end + sizeof call->message - sizeof "-9223372036854775808";
  for (const char *next = cause.message; *next && end < last; next++) {
    if (*next == 1 || *next == 2) end += sprintf(end, "%" PRId64, details[*next - 1]);
    else *end++ = *next;
  }
  *end = 0;
  return cause.assumption ? @NAME@_UNSUPPORTED_SHAPE : status;
}

static size_t bytes_of(const @name@_port *port, const int64_t *shape) {
  size_t bytes = port->element_bytes;
  for (int axis = 0; axis < port->rank; axis++) bytes *= shape[axis];
  return bytes;
}

/* Returns the end of the dims that it took. */
static const int64_t *set_shape(@name@_call *call, int output, const int64_t *dims) {
  const @name@_port *port = @name@_outputs + output;
  memcpy(call->outputs[output].shape, dims, port->rank * sizeof *dims);
  call->outputs[output].bytes = bytes_of(port, dims);
  return dims + port->rank;
}

static @name@_status check_dims(@name@_call *call, const @name@_port *port, const int64_t *shape) {
  double elements = 1;
  for (int axis = 0; axis < port->rank; axis++)
    if (shape[axis] < 0 || (elements *= shape[axis] ? shape[axis] : 1) > MOST_ELEMENTS)
      return fail(call, @NAME@_BAD_SHAPE, "axis %d of the input '%s' cannot be %" PRId64, axis,
                  port->name, shape[axis]);
  return @NAME@_OK;
}

typedef struct {
  const char *kind, *name;
  uintptr_t start;
  size_t bytes, alignment;
} region;

#include "state.h"

typedef struct {
  const program *chosen;
  int64_t threads, dims[INPUTS * DIMS + STATE_DIMS + 3 + MEASURED];
  state_plan state;
} plan;

static void set_workspace(@name@_call *call, const plan *self, int64_t bytes) {
  bytes += self->state.aside_bytes;
  call->workspace.bytes = bytes ? bytes + ALIGNMENT - 1 : 0;
}

static @name@_status begin(@name@_call *call, plan *self) {
  if (!call) return @NAME@_BAD_ARGUMENT;
  call->message[0] = 0;
  if (call->threads < 0 || call->threads > @NAME@_MOST_THREADS)
    return fail(call, @NAME@_BAD_ARGUMENT, "threads is %d, but must be from 0 to %d", call->threads,
                @NAME@_MOST_THREADS);
#ifdef TF_NO_THREADS
  self->threads = 1;
#else
  self->threads = call->threads ? call->threads : 1;
#endif
  int64_t *next = self->dims;
  @name@_status status;
  for (int i = 0; i < INPUTS; i++) {
    if ((status = check_dims(call, @name@_inputs + i, call->inputs[i].shape))) return status;
    for (int axis = 0; axis < @name@_inputs[i].rank; axis++) *next++ = call->inputs[i].shape[axis];
  }
  if ((status = begin_states(call, &self->state, self->dims, next))) return status;
  for (const program *const *each = programs; (self->chosen = *each); each++)
    if (self->chosen->runs_here()) return @NAME@_OK;
  return fail(call, @NAME@_UNSUPPORTED_CPU,
              "the model is exported for @cpus@, whose instructions this processor lacks");
}

static @name@_status measure(@name@_call *call, plan *self) {
  tf_call inner = {.dims = self->dims, .threads = self->threads};
  int64_t bytes, dims[OUTPUTS * DIMS + 4 * STATE_DIMS + 3 * STATES + 3];
  give_sizes(call, self->chosen, &self->state);
  const int status = self->chosen->sizes(&inner, &bytes, dims);
  if (status) return fail_with(call, @NAME@_BAD_SHAPE, self->chosen->faults[status - 1], inner.detail);
  const int64_t *next = dims;
  for (int i = 0; i < OUTPUTS; i++) next = set_shape(call, i, next);
  const @name@_status refusal = size_states(call, self->chosen, &self->state, next);
  if (!refusal) set_workspace(call, self, bytes);
  return refusal;
}

/* Kernels may write any byte of an output or the workspace before they have read the inputs. */
static @name@_status check_memory(@name@_call *call, const program *chosen) {
  region regions[INPUTS + OUTPUTS + STATES + 1], *end = regions;
  for (int i = 0; i < INPUTS; i++) {
    const @name@_port *port = @name@_inputs + i;
    *end++ = (region){"input", port->name, (uintptr_t)call->inputs[i].data,
                      bytes_of(port, call->inputs[i].shape), port->element_bytes};
  }
  for (int i = 0; i < OUTPUTS; i++) {
    const @name@_port *port = @name@_outputs + i;
    *end++ = (region){"output", port->name, (uintptr_t)call->outputs[i].data,
                      chosen->open[i] ? call->outputs[i].capacity : call->outputs[i].bytes,
                      port->element_bytes};
  }
  end = state_regions(call, end);
  *end++ = (region){"buffer", "workspace", (uintptr_t)call->workspace.data,
                    chosen->has_ledger ? call->workspace.capacity : call->workspace.bytes, 1};
  for (const region *one = regions; one < end; one++) {
    if (!one->bytes) continue;
    if (!one->start || one->start % one->alignment)
      return fail(call, @NAME@_BAD_ARGUMENT, "the data of the %s '%s' is %s", one->kind, one->name,
                  one->start ? "not aligned to its elements" : "null");
    for (const region *other = regions; one >= regions + INPUTS && other < one; other++)
      if (other->bytes && one->start < other->start + other->bytes &&
          other->start < one->start + one->bytes)
        return fail(call, @NAME@_BAD_ARGUMENT, "the %s '%s' overlaps the %s '%s'", one->kind,
                    one->name, other->kind, other->name);
  }
  return @NAME@_OK;
}

/* An open output's size is known only after the run. */
static @name@_status check_room(@name@_call *call, const program *chosen, bool has_run) {
  if (call->workspace.capacity < call->workspace.bytes)
    return fail(call, @NAME@_TOO_SMALL, "the workspace needs %zu bytes, but its capacity is %zu",
                call->workspace.bytes, call->workspace.capacity);
  for (int i = 0; i < OUTPUTS; i++)
    if (chosen->open[i] == has_run && call->outputs[i].capacity < call->outputs[i].bytes)
      return fail(call, @NAME@_TOO_SMALL, "the output '%s' needs %zu bytes, but its capacity is %zu",
                  @name@_outputs[i].name, call->outputs[i].bytes, call->outputs[i].capacity);
  return check_state_room(call);
}

static @name@_status copy_open_outputs(@name@_call *call, plan *self, const char *aside,
                                       const char *workspace, const int64_t *entry) {
  const program *chosen = self->chosen;
  const char *found[OUTPUTS + 1] = {0};
  for (int i = 0; i < OUTPUTS; i++)
    if (chosen->open[i]) found[i] = workspace + entry[0], entry = set_shape(call, i, entry + 1);
  const @name@_status status = check_room(call, chosen, true);
  for (int i = 0; i < OUTPUTS && !status; i++)
    if (found[i] && call->outputs[i].bytes)
      memcpy(call->outputs[i].data, found[i], call->outputs[i].bytes);
  return status ? status : replace_states(call, chosen, &self->state, aside, workspace, entry);
}

/* Never 0. Where the system has no entropy to give, the count still makes the calls differ. */
static tf_key fresh_key(void) {
  static _Atomic uint32_t calls;
  uint32_t chance;
  if (getentropy(&chance, sizeof chance) || !chance) chance = 1;
  return (tf_key)chance << 32 | calls++;
}

static @name@_status execute(@name@_call *call, plan *self) {
  const program *chosen = self->chosen;
  @name@_status refusal;
  if ((refusal = measure(call, self)) || (refusal = check_room(call, chosen, false)) ||
      (refusal = check_memory(call, chosen)))
    return refusal;

  const uintptr_t start = (uintptr_t)call->workspace.data;
  const size_t capacity = call->workspace.capacity;
  const int64_t room = capacity < ALIGNMENT ? 0 : capacity - (ALIGNMENT - 1) - self->state.aside_bytes;
  char *const aside = (char *)(start + -start % ALIGNMENT);
  int64_t ledger_words[2 + (OUTPUTS + STATES) * (1 + DIMS)];
  int64_t request_words[sizeof(tf_request) / 8 + INPUTS + OUTPUTS + 3 * STATES + 4];
  tf_ledger *ledger = (tf_ledger *)ledger_words;
  tf_request *request = (tf_request *)request_words;
  *ledger = (tf_ledger){.workspace_bytes = room};
  *request = (tf_request){
      .run = chosen->run,
      .dims = self->dims,
      .weights = chosen->weights,
      .threads = self->threads,
      .cores = @NAME@_MOST_THREADS, /* the program knows best how many it can afford */
      .workspace = (void *)((uintptr_t)aside + self->state.aside_bytes),
  };
  if (chosen->draws && !call->key) call->key = fresh_key();
  void **tensor = request->tensors;
  for (int i = 0; i < INPUTS; i++) *tensor++ = (void *)call->inputs[i].data;
  tensor = state_inputs(call, chosen, &self->state, aside, tensor);
  if (chosen->draws) *tensor++ = &call->key;
  request->input_count = tensor - request->tensors;
  for (int i = 0; i < OUTPUTS; i++) *tensor++ = call->outputs[i].data;
  tensor = state_outputs(call, chosen, &self->state, aside, tensor);
  *tensor = ledger;

  tf_outcome outcome;
  const int status = tf_pool_run(request, &outcome);
  if (has_measured(chosen, &self->state, status)) return execute(call, self);
  if (!status && !(refusal = copy_open_outputs(call, self, aside, request->workspace, ledger->outputs)))
    return @NAME@_OK;
  restore_states(call, &self->state, aside);
  if (!status) return refusal;
  if (ledger->workspace_bytes <= room)
    return fail_with(call, @NAME@_BAD_VALUE, chosen->faults[status - 1], outcome.detail);
  /* The guess saves attempts, but may count an arm that is not taken. */
  const int64_t needed = ledger->workspace_bytes, more = ledger->likely_bytes - needed;
  set_workspace(call, self, needed + (more < 0 ? 0 : more < MOST_GUESSED ? more : MOST_GUESSED));
  return check_room(call, chosen, false);
}

static @name@_status attempt(@name@_call *call, @name@_status (*action)(@name@_call *, plan *)) {
  plan self;
  @name@_status status = begin(call, &self);
  if (status) return status;
  while ((status = action(call, &self)) == @NAME@_UNSUPPORTED_SHAPE && self.chosen->general)
    self.chosen = self.chosen->general, call->message[0] = 0;
  return status;
}

@name@_status @name@_sizes(@name@_call *call) { return attempt(call, measure); }

@name@_status @name@_run(@name@_call *call) {
  const @name@_status status = attempt(call, execute);
  if (!call) return status;
  if (status != @NAME@_TOO_SMALL) call->key = 0;
  /* The call may have needed all that it had, and a caller who provides `bytes` must get further. */
  else if (call->workspace.bytes < call->workspace.capacity) call->workspace.bytes = call->workspace.capacity;
  return status;
}
