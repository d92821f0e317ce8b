/* Writes the first output of four calls of `drawing()`, each of which starts with no room and
 * is given just what it asks for. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void provide(void **data, size_t *capacity, size_t bytes) {
  *data = realloc(*data, (*capacity = bytes) + 1);
}

int main(void) {
  const int64_t steps = 5;
  const char wanted = 1;
  for (int turn = 0; turn < 4; turn++) {
    model_call call = {.inputs = {{&steps}, {&wanted}}, .key = turn == 2 ? 77 : 0};
    model_status status = model_sizes(&call);
    do {
      provide(&call.workspace.data, &call.workspace.capacity, call.workspace.bytes);
      for (int i = 0; i < MODEL_OUTPUTS; i++)
        provide(&call.outputs[i].data, &call.outputs[i].capacity, call.outputs[i].bytes);
    } while ((status = model_run(&call)) == MODEL_TOO_SMALL);
    if (status || call.key) return 1;
    fwrite(call.outputs[0].data, 1, call.outputs[0].bytes, stdout);
  }
}
