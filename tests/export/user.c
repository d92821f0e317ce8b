/* A program with two models, `dense` and `other`, which makes each mistake once. */
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dense.h"
#include "other.h"

#define EXPECT(test) \
  if (!(test)) fprintf(stderr, "line %d: %s\n", __LINE__, #test), exit(1)

static float x[3][8], bias[3], y[3][5], picked[2][5];
static int64_t pick[2] = {2, 0};
static char workspace[1 << 16];

#define FILL(call, NAME) \
  call.inputs[NAME##_INPUT_x].data = x, call.inputs[NAME##_INPUT_bias].data = bias; \
  call.inputs[NAME##_INPUT_pick].data = pick, call.inputs[NAME##_INPUT_pick].shape[0] = 2; \
  call.inputs[NAME##_INPUT_x].shape[0] = 3, call.inputs[NAME##_INPUT_x].shape[1] = 8; \
  call.inputs[NAME##_INPUT_bias].shape[0] = 3, call.inputs[NAME##_INPUT_bias].shape[1] = 1; \
  call.outputs[0].data = y, call.outputs[0].capacity = sizeof y; \
  call.outputs[1].data = picked, call.outputs[1].capacity = sizeof picked; \
  call.workspace.data = workspace + 1, call.workspace.capacity = sizeof workspace - 1

#define REFUSED(change, status, words) \
  { \
    dense_call call = good; \
    change; \
    EXPECT(dense_run(&call) == status && strstr(call.message, words)); \
  }

static dense_call good = {.threads = 2};

static void *call_often(void *unused) {
  float own_y[3][5], own_picked[2][5];
  char own_workspace[sizeof workspace];
  dense_call call = good;
  call.outputs[0].data = own_y, call.outputs[1].data = own_picked;
  call.workspace.data = own_workspace;
  for (int i = 0; i < 200; i++) {
    memset(own_y, 0xff, sizeof y);
    EXPECT(dense_run(&call) == DENSE_OK && !memcmp(own_y, y, sizeof y));
  }
  return 0;
}

int main(void) {
  other_call second = {0};
  FILL(good, DENSE);
  FILL(second, OTHER);
  x[2][0] = 1, bias[2] = 10;
  EXPECT(other_run(&second) == OTHER_OK && picked[0][0] == -6 && y[2][0] == 4);
  EXPECT(dense_run(&good) == DENSE_OK && picked[0][0] == -3 && y[2][0] == 7);
  EXPECT(good.outputs[DENSE_OUTPUT_picked].shape[0] == 2 && good.outputs[1].bytes == sizeof picked);
  EXPECT(dense_inputs[0].shape[0] == -1 && dense_inputs[0].shape[1] == 8 && good.workspace.bytes);

  EXPECT(dense_run(NULL) == DENSE_BAD_ARGUMENT && dense_sizes(NULL) == DENSE_BAD_ARGUMENT);
  REFUSED(call.threads = -1, DENSE_BAD_ARGUMENT, "threads is -1");
  REFUSED(call.inputs[0].data = NULL, DENSE_BAD_ARGUMENT, "input 'x' is null");
  REFUSED(call.workspace.data = NULL, DENSE_BAD_ARGUMENT, "'workspace' is null");
  REFUSED(call.inputs[0].data = (char *)x + 1, DENSE_BAD_ARGUMENT, "not aligned");
  REFUSED(call.outputs[0].data = x[1], DENSE_BAD_ARGUMENT, "output 'y' overlaps the input 'x'");
  REFUSED(call.outputs[1].data = workspace, DENSE_BAD_ARGUMENT, "overlaps the output 'picked'");
  REFUSED(call.inputs[0].shape[1] = 9, DENSE_BAD_SHAPE, "input 'x' is 9, but must be 8");
  REFUSED(call.inputs[0].shape[0] = -3, DENSE_BAD_SHAPE, "cannot be -3");
  REFUSED(call.inputs[0].shape[0] = INT64_MAX, DENSE_BAD_SHAPE, "cannot be 9223372036854775807");
  REFUSED(call.inputs[1].shape[0] = 2, DENSE_BAD_SHAPE, "2");
  REFUSED(call.outputs[0].capacity--, DENSE_TOO_SMALL, "'y' needs 60 bytes");
  REFUSED(call.workspace.capacity = good.workspace.bytes - 1, DENSE_TOO_SMALL, "workspace needs");
  REFUSED(call.inputs[2].data = ((int64_t[]){0, 7}), DENSE_BAD_VALUE, "index 7 is out of range");

  bias[2] = 1 << 26; /* Less 3, it lies between two floats, and is nearer to the lower. */
  fesetround(FE_UPWARD);
  EXPECT(dense_run(&good) == DENSE_OK && !good.message[0] && fegetround() == FE_UPWARD);
  EXPECT(y[2][0] == (1 << 26) - 4);

  pthread_t callers[3];
  for (int i = 0; i < 3; i++) EXPECT(!pthread_create(callers + i, NULL, call_often, NULL));
  for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
  return 0;
}
