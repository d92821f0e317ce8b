/* How a host runs a model on the thread pool. Saved files carry a built pool, so this layout is
 * part of their format. */
#ifndef TENFUSE_POOL_H
#define TENFUSE_POOL_H
#include "interface.h"

/* The lock of an interpreter. The caller holds it, and the model runs without it. */
typedef struct {
  void *(*unlock)(void);
  void (*lock)(void *state);
  int (*interrupted)(void); /* called with the lock held; other than 0 ends the run */
} tf_host;

typedef struct {
  int (*run)(tf_call *call);
  const tf_host *host; /* may be null */
  const int64_t *dims;
  const void *const *weights;
  int64_t threads;
  int64_t cores; /* workers help only while fewer threads than this are busy */
  int64_t input_count;
  int64_t interruptible; /* whether to ask the host now and then, between launches */
  double *seconds; /* receives the time of each of the first `timed` launches */
  int64_t timed;
  void *workspace;
  void *tensors[]; /* the inputs, then the outputs */
} tf_request;

typedef struct {
  int64_t detail[2], launches;
} tf_outcome;

/* A bit for each core that new workers may run on. With none set they have those of the thread that
 * starts them, which an OpenMP library may have bound to one. */
extern uint64_t tf_pool_cores[16];

/* Returns the status of `run`, or -1 if interrupted. Any number of threads may call at once. */
int tf_pool_run(const tf_request *request, tf_outcome *outcome);

#endif
