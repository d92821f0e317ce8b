/* One stream of an exported model. It reads each state's first value, and then commands:
 *
 *   'r', each input      runs, and answers with the status, the message and each output
 *   't', a length        truncates, and answers with the status and the message
 *   's'                  answers with each state
 *
 * A tensor is its dims and its elements. Every buffer has just the bytes that were asked for,
 * starts as NaN, and ends at a page that cannot be touched. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

enum { PAGE = 1 << 16, BROKEN = 99 };

static void *guarded(size_t bytes) {
  const size_t whole = (bytes + PAGE - 1) / PAGE * PAGE;
  char *start = mmap(0, whole + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + whole, PAGE, PROT_NONE)) exit(BROKEN);
  return memset(start + whole - bytes, 0xff, bytes);
}

static size_t bytes_of(const model_port *port, const int64_t *shape) {
  size_t bytes = port->element_bytes;
  for (int axis = 0; axis < port->rank; axis++) bytes *= shape[axis];
  return bytes;
}

static void *receive(void *to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) exit(BROKEN);
  return to;
}

static void *receive_tensor(const model_port *port, int64_t *shape) {
  receive(shape, 8 * port->rank);
  return receive(guarded(bytes_of(port, shape)), bytes_of(port, shape));
}

static void send_tensor(const model_port *port, const int64_t *shape, const void *data) {
  fwrite(shape, 8, port->rank, stdout);
  fwrite(data, 1, bytes_of(port, shape), stdout);
}

static model_status answer(const model_call *call, model_status status) {
  putchar(status);
  fwrite(call->message, 1, sizeof call->message, stdout);
  return status;
}

static model_status run(model_call *call) {
  model_status status = model_sizes(call);
  if (status) return status;
  do {
    call->workspace.data = guarded(call->workspace.capacity = call->workspace.bytes);
    for (int i = 0; i < MODEL_OUTPUTS; i++)
      call->outputs[i].data = guarded(call->outputs[i].capacity = call->outputs[i].bytes);
    for (model_state *state = call->states; state < call->states + MODEL_STATES; state++)
      if (state->capacity < state->bytes) {
        state->data = memcpy(guarded(state->bytes), state->data, state->capacity);
        state->capacity = state->bytes;
      }
  } while ((status = model_run(call)) == MODEL_TOO_SMALL);
  return status;
}

int main(void) {
  model_call call = {.threads = 2};
  for (int i = 0; i < MODEL_STATES; i++) {
    call.states[i].data = receive_tensor(model_states + i, call.states[i].shape);
    call.states[i].capacity = bytes_of(model_states + i, call.states[i].shape);
  }
  for (int command; (command = getchar()) != EOF; fflush(stdout)) {
    int64_t length;
    if (command == 't') answer(&call, model_truncate(&call, *(int64_t *)receive(&length, 8)));
    for (int i = 0; command == 's' && i < MODEL_STATES; i++) {
      void *copy = guarded(bytes_of(model_states + i, call.states[i].shape));
      model_copy_state(&call, i, copy);
      send_tensor(model_states + i, call.states[i].shape, copy);
    }
    if (command != 'r') continue;
    for (int i = 0; i < MODEL_INPUTS; i++)
      call.inputs[i].data = receive_tensor(model_inputs + i, call.inputs[i].shape);
    if (answer(&call, run(&call))) continue;
    for (int i = 0; i < MODEL_OUTPUTS; i++)
      send_tensor(model_outputs + i, call.outputs[i].shape, call.outputs[i].data);
  }
  return 0;
}
