"""A model written by hand against `interface.h`, to test the runtime apart from the compiler.

From x[n] it makes y = x + weight[0] + steps, in steps + 2 launches of n tiles through the
workspace, and `seats`, the thread of each tile in the last step. Each tile of a step naps for
`nap` microseconds.
"""

from functools import cache

import numpy as np

from tenfuse.runtime.artifact import Artifact, Fault, TensorInfo, aligned_empty, interface_header
from tenfuse.runtime.executable import Executable, Resources
from tenfuse.system.toolchain import build_library

SOURCE = r"""
#include <unistd.h>
#include "interface.h"

static void first(const void *arguments, int64_t begin, int64_t end, int64_t thread) {
  const tf_call *call = arguments;
  const float *x = call->inputs[0], *weight = call->weights[0];
  for (int64_t i = begin; i < end; i++) ((float *)call->workspace)[i] = x[i] + *weight;
}

static void step(const void *arguments, int64_t begin, int64_t end, int64_t thread) {
  const tf_call *call = arguments;
  int64_t nap = ((const int64_t *)call->inputs[1])[1];
  for (int64_t i = begin; i < end; i++) {
    ((float *)call->workspace)[i] += 1;
    ((int32_t *)call->outputs[1])[i] = thread;
    if (nap) usleep(nap);
  }
}

static void last(const void *arguments, int64_t begin, int64_t end, int64_t thread) {
  const tf_call *call = arguments;
  for (int64_t i = begin; i < end; i++) {
    int64_t other = call->dims[0] - 1 - i; /* which another thread is likely to have written */
    ((float *)call->outputs[0])[other] = ((float *)call->workspace)[other];
  }
}

int tf_sizes(tf_call *call, int64_t *workspace_bytes, int64_t *output_dims) {
  output_dims[0] = output_dims[1] = call->detail[0] = call->dims[0];
  *workspace_bytes = 4 * call->dims[0];
  return call->dims[0] == 13 ? 1 : 0;
}

int tf_run(tf_call *call) {
  int64_t steps = call->detail[1] = *(const int64_t *)call->inputs[1];
  if (steps < 0) return 2;
  for (int64_t i = -1; i <= steps; i++) {
    tf_task task = i < 0 ? first : i < steps ? step : last;
    int status = call->parallel_for(call, task, call, call->dims[0]);
    if (status) return status;
  }
  return 0;
}
"""


@cache
def artifact():
    float32 = np.dtype("float32")
    weight = aligned_empty((1,), float32)
    weight[0] = 0
    return Artifact(
        build_library({"model.c": SOURCE, "interface.h": interface_header()}, []),
        (TensorInfo("x", float32, ("n",)), TensorInfo("settings", np.dtype("int64"), (2,))),
        (TensorInfo("y", float32, ("n",)), TensorInfo("seats", np.dtype("int32"), ("n",))),
        {"x": (8,), "settings": (2,)},
        (weight,),
        (Fault("n is \0", assumption=True), Fault("cannot take \1 steps")),
    )


def executable(threads=2, workspace_limit=None, cores=None):
    resources = Resources(threads, workspace_limit)
    resources.cores = cores or max(resources.cores, resources.threads)
    return Executable(artifact(), resources), resources


def feeds(n, steps=1, nap=0):
    return {"x": np.arange(n, dtype=np.float32), "settings": np.array([steps, nap])}
