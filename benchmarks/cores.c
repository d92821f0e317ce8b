/* In place of the pool: one thread runs the share of each in turn, and times it. */
#include <time.h>

#include "pool.h"

/* For each launch a row: its tiles, then the seconds of each thread. */
double *rows;
int64_t launches, room;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static int in_turn(tf_call *call, tf_task task, const void *arguments, int64_t count) {
  if (launches == room) return -1;
  double *row = rows + launches++ * (1 + call->threads);
  const int64_t seats = count < call->threads ? count : call->threads;
  row[0] = count;
  for (int64_t seat = 0; seat < seats; seat++) {
    const double began = now();
    task(arguments, count * seat / seats, count * (seat + 1) / seats, seat);
    row[1 + seat] = now() - began;
  }
  return 0;
}

int run_in_turn(const tf_request *request, tf_outcome *outcome) {
  tf_call call = {
      .dims = request->dims,
      .inputs = (const void *const *)request->tensors,
      .outputs = request->tensors + request->input_count,
      .weights = request->weights,
      .workspace = request->workspace,
      .threads = request->threads,
      .parallel_for = in_turn,
  };
  launches = 0;
  const int status = request->run(&call);
  *outcome = (tf_outcome){{call.detail[0], call.detail[1]}, launches};
  return status;
}

/* Each tile waits until all have begun, so a launch takes a full trip to the workers and back. */
static void meet(const void *arguments, int64_t begin, int64_t end, int64_t thread) {
  int64_t *missing = (int64_t *)arguments;
  __atomic_fetch_sub(missing, end - begin, __ATOMIC_RELAXED);
  for (int turn = 0; turn < 100000 && __atomic_load_n(missing, __ATOMIC_RELAXED); turn++) continue;
}

static int launch_often(tf_call *call) {
  for (int64_t n = 0, missing; n < call->dims[0]; n++) {
    missing = call->threads;
    call->parallel_for(call, meet, &missing, call->threads);
  }
  return 0;
}

double launch_seconds(int64_t threads, int64_t times) {
  tf_request request = {.run = launch_often, .dims = &times, .threads = threads, .cores = threads};
  const double began = now();
  tf_pool_run(&request, &(tf_outcome){0});
  return (now() - began) / times;
}
