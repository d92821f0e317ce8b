/* Serves a `tf_device_call` from NVIDIA's driver, with no interpreter between launches.
 *
 *     first call:  cuLaunchKernel for each;   second:  build a graph;   then:  one cuGraphLaunch
 *
 * Launches are gathered into a trace until the host reads a value, the trace is full or the call ends.
 * A trace with the kernels and grids of an earlier one replays its graph, once the nodes whose arguments
 * differ are updated. So the arms of a branch and the body of a loop get graphs too.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TF_TRACE_WORDS = 1 << 13, TF_GRAPHS = 32, TF_POLL_MILLISECONDS = 50 };
/* A CUresult r other than 0 gives the status TF_INTERRUPTED - r. */
enum { TF_INTERRUPTED = -1, TF_OUT_OF_MEMORY = 2 };

/* The driver's CUDA_KERNEL_NODE_PARAMS_v2, and its functions as of CUDA 12.0. */
typedef struct {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **arguments, **extra, *kernel, *context;
} tf_node;
typedef struct {
  int (*cuLaunchKernel)(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                        void **, void **);
  int (*cuMemcpyDtoHAsync)(void *, unsigned long long, size_t, void *);
  int (*cuStreamSynchronize)(void *);
  int (*cuGraphCreate)(void **, unsigned);
  int (*cuGraphAddKernelNode)(void **, void *, void *const *, size_t, const tf_node *);
  int (*cuGraphInstantiateWithFlags)(void **, void *, unsigned long long);
  int (*cuGraphExecKernelNodeSetParams)(void *, void *, const tf_node *);
  int (*cuGraphLaunch)(void *, void *);
  int (*cuGraphExecDestroy)(void *);
  int (*cuGraphDestroy)(void *);
} tf_driver;

/* A trace is such launches end to end. */
typedef struct { int64_t kernel, groups, shared_bytes, count, words[]; } tf_traced;
#define TF_TRACED_WORDS(count) (sizeof(tf_traced) / sizeof(int64_t) + (count))
#define TF_EACH(x, trace, length) \
  for (tf_traced *x = (tf_traced *)(trace); (int64_t *)x < (trace) + (length); x = (tf_traced *)(x->words + x->count))

/* A trace that has been seen. From the second time on it has an `executable`, with those arguments. */
typedef struct { int64_t *trace, length, last_used; void **nodes, *graph, *executable; } tf_graph;
typedef struct {
  int64_t length, launches, flushes, next_poll, trace[TF_TRACE_WORDS];
  tf_graph graphs[TF_GRAPHS];
  void *interpreter;
  int (*timer)(tf_device_call *device);
} tf_recorder;

/* It lasts from call to call, until `tf_close_cuda`. The device's context must be current. */
typedef struct {
  tf_device_call device;
  const tf_driver *driver;
  const struct { void *function; int64_t threads; } *kernels;
  const struct { void *(*unlock)(void); void (*lock)(void *); int (*interrupted)(void); } *host; /* a tf_host */
  void *stream;
  tf_recorder *recorder; /* at first null */
} tf_cuda_call;

#define TF_DRIVER(name, ...) \
  do { const int result = cuda->driver->name(__VA_ARGS__); if (result) return TF_INTERRUPTED - result; } while (0)

static tf_node tf_node_of(const tf_cuda_call *cuda, tf_traced *launch, void **arguments) {
  for (int i = 0; i < launch->count; i++) arguments[i] = launch->words + i;
  const unsigned threads = cuda->kernels[launch->kernel].threads;
  return (tf_node){cuda->kernels[launch->kernel].function, {launch->groups, 1, 1}, {threads, 1, 1},
                   launch->shared_bytes, arguments};
}

static void tf_forget(const tf_cuda_call *cuda, tf_graph *graph) {
  if (graph->executable) cuda->driver->cuGraphExecDestroy(graph->executable);
  if (graph->graph) cuda->driver->cuGraphDestroy(graph->graph);
  free(graph->trace), free(graph->nodes);
  *graph = (tf_graph){0};
}

static int tf_alike(const tf_recorder *recorder, const tf_graph *graph) {
  if (graph->length != recorder->length) return 0;
  TF_EACH(x, graph->trace, graph->length)
    if (memcmp(x, recorder->trace + ((int64_t *)x - graph->trace), sizeof *x)) return 0;
  return 1;
}

/* The graph of the trace, if that was seen before. If not, it takes the place of the least recent. */
static tf_graph *tf_recall(const tf_cuda_call *cuda) {
  tf_recorder *recorder = cuda->recorder;
  tf_graph *oldest = recorder->graphs;
  for (tf_graph *graph = recorder->graphs; graph < recorder->graphs + TF_GRAPHS; graph++) {
    if (tf_alike(recorder, graph)) return graph->last_used = ++recorder->flushes, graph;
    if (graph->last_used < oldest->last_used) oldest = graph;
  }
  tf_forget(cuda, oldest);
  const size_t bytes = recorder->length * sizeof(int64_t);
  *oldest = (tf_graph){malloc(bytes), 0, ++recorder->flushes, malloc(recorder->launches * sizeof(void *))};
  if (oldest->trace && oldest->nodes) memcpy(oldest->trace, recorder->trace, bytes), oldest->length = recorder->length;
  return 0;
}

static int tf_launch_each(const tf_cuda_call *cuda) {
  TF_EACH(x, cuda->recorder->trace, cuda->recorder->length) {
    void *arguments[x->count];
    const tf_node node = tf_node_of(cuda, x, arguments);
    TF_DRIVER(cuLaunchKernel, node.function, node.grid[0], 1, 1, node.block[0], 1, 1, node.shared_bytes,
              cuda->stream, arguments, 0);
  }
  return 0;
}

/* The nodes are a chain, since the workspace's plan holds only for that order. */
static int tf_replay(const tf_cuda_call *cuda, tf_graph *graph) {
  tf_recorder *recorder = cuda->recorder;
  int number = 0;
  if (!graph->executable) TF_DRIVER(cuGraphCreate, &graph->graph, 0);
  TF_EACH(x, recorder->trace, recorder->length) {
    int64_t *const known = graph->trace + (x->words - recorder->trace);
    void *arguments[x->count], **const handle = graph->nodes + number++;
    if (graph->executable && !memcmp(known, x->words, x->count * sizeof *known)) continue;
    const tf_node node = tf_node_of(cuda, x, arguments);
    if (graph->executable) TF_DRIVER(cuGraphExecKernelNodeSetParams, graph->executable, *handle, &node);
    else TF_DRIVER(cuGraphAddKernelNode, handle, graph->graph, number > 1 ? handle - 1 : 0, number > 1, &node);
    memcpy(known, x->words, x->count * sizeof *known);
  }
  if (!graph->executable) TF_DRIVER(cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
  TF_DRIVER(cuGraphLaunch, graph->executable, cuda->stream);
  return 0;
}

/* A single launch gains nothing from a graph. */
static int tf_flush(const tf_cuda_call *cuda) {
  tf_graph *graph = cuda->recorder->launches > 1 ? tf_recall(cuda) : 0;
  const int status = graph ? tf_replay(cuda, graph) : tf_launch_each(cuda);
  if (graph && status) tf_forget(cuda, graph);
  cuda->recorder->length = cuda->recorder->launches = 0;
  return status;
}

static int tf_cuda_enqueue(int64_t kernel, int64_t groups, int64_t shared_bytes, const int64_t *words,
                           int64_t count, tf_device_call *device) {
  const tf_cuda_call *cuda = (tf_cuda_call *)device;
  tf_recorder *recorder = cuda->recorder;
  if (recorder->length + TF_TRACED_WORDS(count) > TF_TRACE_WORDS) TF_TRY(tf_flush(cuda));
  tf_traced *launch = (tf_traced *)(recorder->trace + recorder->length);
  *launch = (tf_traced){kernel, groups, shared_bytes, count};
  memcpy(launch->words, words, count * sizeof *words);
  recorder->length += TF_TRACED_WORDS(count), recorder->launches++;
  return 0;
}

static int tf_cuda_read(void *to, int64_t address, int64_t bytes, tf_device_call *device) {
  const tf_cuda_call *cuda = (tf_cuda_call *)device;
  TF_TRY(tf_flush(cuda));
  TF_DRIVER(cuMemcpyDtoHAsync, to, address, bytes, cuda->stream);
  TF_DRIVER(cuStreamSynchronize, cuda->stream);
  return 0;
}

/* Now and then the interpreter gets its lock back, to run the handlers of signals. */
static int tf_cuda_launched(tf_device_call *device) {
  const tf_cuda_call *cuda = (tf_cuda_call *)device;
  tf_recorder *recorder = cuda->recorder;
  if (recorder->timer) {
    TF_TRY(tf_flush(cuda));
    return recorder->timer(device);
  }
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (!recorder->next_poll) recorder->next_poll = now + TF_POLL_MILLISECONDS;
  if (now < recorder->next_poll) return 0;
  cuda->host->lock(recorder->interpreter);
  const int interrupted = cuda->host->interrupted();
  recorder->interpreter = cuda->host->unlock(), recorder->next_poll = 0;
  return interrupted ? TF_INTERRUPTED : 0;
}

/* Like `tf_run_on_device`, but the caller gives no `enqueue` or `read`, and holds the interpreter's lock. */
int tf_run_on_cuda(tf_cuda_call *cuda) {
  if (!cuda->recorder && !(cuda->recorder = calloc(1, sizeof(tf_recorder))))
    return TF_INTERRUPTED - TF_OUT_OF_MEMORY;
  tf_recorder *recorder = cuda->recorder;
  tf_device_call *device = &cuda->device;
  recorder->length = recorder->launches = recorder->next_poll = 0;
  recorder->timer = device->launched;
  device->enqueue = tf_cuda_enqueue, device->read = tf_cuda_read, device->launched = tf_cuda_launched;
  device->failure = 0;
  recorder->interpreter = cuda->host->unlock();
  int status = tf_run_on_device(device);
  if (!status) status = tf_flush(cuda);
  cuda->host->lock(recorder->interpreter);
  device->launched = 0;
  return status;
}

void tf_close_cuda(tf_cuda_call *cuda) {
  for (int i = 0; cuda->recorder && i < TF_GRAPHS; i++) tf_forget(cuda, cuda->recorder->graphs + i);
  free(cuda->recorder);
  cuda->recorder = 0;
}
