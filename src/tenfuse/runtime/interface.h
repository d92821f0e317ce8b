/* The whole contract between a compiled model and whatever runs it. */
#ifndef TENFUSE_INTERFACE_H
#define TENFUSE_INTERFACE_H
#include <stdint.h>

/* Computes the tiles from `begin` up to `end`. No two tasks at once have the same `thread`. */
typedef void (*tf_task)(const void *arguments, int64_t begin, int64_t end, int64_t thread);

typedef struct tf_call tf_call;
struct tf_call {
  const int64_t *dims; /* every dim of every input, in order */
  const void *const *inputs; /* row-major, as are the outputs */
  void *const *outputs;
  const void *const *weights; /* each aligned to 64 bytes, as is the workspace */
  void *workspace;
  int64_t threads;
  /* Called once for each launch, to run `count` tiles on threads numbered below `threads`.
   * A negative result ends the call with that status. */
  int (*parallel_for)(tf_call *call, tf_task task, const void *arguments, int64_t count);
  /* Set by the model: the status so far, and the numbers that a fault's message shows. Until
   * then, the model may keep the number of the launch, from 1, in detail[0]. */
  int64_t fault, detail[2];
};

/* A model that draws random numbers takes one of these after its last input. Equal keys give equal
 * draws. Operators with a seed read only the low 32 bits, where a caller counts its calls. */
typedef uint64_t tf_key;

/* A model whose workspace depends on values takes one of these after its last output. For it,
 * tf_sizes takes each such size at its declared maximum, or else at 0. */
typedef struct {
  /* The size of the workspace. If that is too small, tf_run fails and raises this to what it
   * needs to go on, and sets `likely_bytes` to its guess for the whole call. */
  int64_t workspace_bytes, likely_bytes;
  /* An output whose shape depends on values is left in the workspace: its offset, then its dims. */
  int64_t outputs[];
} tf_ledger;

/* Both return 0, or one more than the position of a fault in the model's list of them.
 * tf_sizes reads only `dims` and `threads`, and must have succeeded before tf_run is called. */
int tf_sizes(tf_call *call, int64_t *workspace_bytes, int64_t *output_dims);
int tf_run(tf_call *call);

#endif
