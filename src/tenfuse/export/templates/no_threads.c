/* In place of pool.c for a build without pthreads: the caller computes every tile. */
#include <fenv.h>

#include "pool.h"

static int in_order(tf_call *call, tf_task task, const void *arguments, int64_t count) {
  if (count > 0) task(arguments, 0, count, 0);
  return 0;
}

int tf_pool_run(const tf_request *request, tf_outcome *outcome) {
  tf_call call = {
      .dims = request->dims,
      .inputs = (const void *const *)request->tensors,
      .outputs = request->tensors + request->input_count,
      .weights = request->weights,
      .workspace = request->workspace,
      .threads = 1,
      .parallel_for = in_order,
  };
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  const int status = request->run(&call);
  fesetenv(&callers);
  *outcome = (tf_outcome){.detail = {call.detail[0], call.detail[1]}};
  return status;
}
