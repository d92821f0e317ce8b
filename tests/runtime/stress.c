/* Callers that come and go on the pool, with pauses long enough for its workers to fall asleep. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "pool.h"

enum { CALLERS = 3, MOST = 40 };

static void *call_often(void *argument) {
  unsigned seed = (unsigned)(intptr_t)argument;
  float x[MOST] = {0}, y[MOST], workspace[MOST], weight = 0;
  int32_t seats[MOST];
  const void *weights[] = {&weight};
  tf_request *request = malloc(sizeof *request + 4 * sizeof(void *));
  for (int turn = 0; turn < 300; turn++) {
    int64_t dims[] = {rand_r(&seed) % MOST, 2}, settings[] = {1 + turn % 5, turn % 4 == 0};
    *request = (tf_request){.run = tf_run, .dims = dims, .weights = weights, .workspace = workspace,
                            .threads = 1 + rand_r(&seed) % (turn % 8 ? 4 : 24), .cores = turn % 8 ? 5 : 30,
                            .input_count = 2};
    void *tensors[] = {x, settings, y, seats};
    for (int i = 0; i < 4; i++) request->tensors[i] = tensors[i];
    tf_outcome outcome;
    if (tf_pool_run(request, &outcome)) abort();
    for (int i = 0; i < dims[0]; i++)
      if (y[i] != settings[0] || seats[i] >= request->threads) abort();
    if (turn % 16 == 0) usleep(1000);
  }
  free(request);
  return NULL;
}

int main(void) {
  pthread_t callers[CALLERS];
  for (intptr_t i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, call_often, (void *)i);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
}
