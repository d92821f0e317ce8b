/* Reads the inputs of an exported model, runs it once, and writes the outputs. A tensor is its dims
 * and its elements. Every buffer starts as NaN and ends at a page that cannot be touched. */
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

int main(int count, char **words) {
  model_call call = {.threads = atoi(words[1])};
  for (int i = 0; i < MODEL_INPUTS; i++) {
    size_t rank = model_inputs[i].rank, bytes = model_inputs[i].element_bytes;
    if (fread(call.inputs[i].shape, 8, rank, stdin) != rank) return BROKEN;
    for (size_t axis = 0; axis < rank; axis++) bytes *= call.inputs[i].shape[axis];
    void *data = guarded(bytes);
    if (fread(data, 1, bytes, stdin) != bytes) return BROKEN;
    call.inputs[i].data = data;
  }
  model_status status = model_sizes(&call);
  if (!status) {
    call.workspace.data = guarded(call.workspace.capacity = call.workspace.bytes);
    for (int i = 0; i < MODEL_OUTPUTS; i++)
      call.outputs[i].data = guarded(call.outputs[i].capacity = call.outputs[i].bytes);
    status = model_run(&call);
  }
  fputs(call.message, stderr);
  for (int i = 0; i < MODEL_OUTPUTS && !status; i++) {
    fwrite(call.outputs[i].shape, 8, model_outputs[i].rank, stdout);
    fwrite(call.outputs[i].data, 1, call.outputs[i].bytes, stdout);
  }
  return status;
}
