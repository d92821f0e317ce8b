// The part of the CUDA driver API that we and cuda-core call, on three devices that do not exist.
//
// Each function must have the type that cudaTypedefs.h gives it, and refuses what cuda.h forbids.
// Work in a stream runs as late as it may: when something waits for it, or for a later free. So a
// missing wait gives wrong values or an illegal address. The host cannot follow a device's address.
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "threads.h"

extern "C" {
int64_t mock_capacity = 1LL << 32, mock_allocated, mock_allocations, mock_last_device;
int64_t mock_bytes_to_device, mock_bytes_to_host;
int64_t mock_pooled;  // freed, but not given back to the system
int64_t mock_launches, mock_failing_launch, mock_last_shared_bytes;  // of kernels, in graphs too
int64_t mock_graph_launches, mock_graphs, mock_node_updates, mock_modules;
int64_t mock_last_stream, mock_host_waits, mock_event_waits, mock_driver_calls;
int64_t mock_misuses;  // refusals that a correct program never meets, which it may have ignored
int64_t mock_idle;  // if set, kernels and copies do nothing, which leaves the host's time
int64_t mock_torch_stream;
}

// An A100, an H100, and a T4 without memory pools.
static const struct { int major, minor, shared_bytes, pools; } devices[] = {
    {8, 0, 163 << 10, 1}, {9, 0, 227 << 10, 1}, {7, 5, 64 << 10, 0}};
enum { DEVICES = 3, SHARED_BYTES = 227 << 10 };
static const CUdeviceptr ON_DEVICE = 1ULL << 52;  // set in the host's address of device memory

struct CUstream_st {
  int device;
  std::deque<std::function<CUresult()>> work;
  size_t done = 0;
  bool capturing = false, destroyed = false;
};
struct CUctx_st { int device; CUstream_st legacy; CUresult error; };
struct CUevent_st { int device; CUstream_st *stream = nullptr; size_t position = 0; };
struct CUmemPoolHandle_st { int device; };
struct Launch { CUfunc_st *function; unsigned groups, threads, shared_bytes; std::vector<CUdeviceptr> words; };
struct CUgraphNode_st { CUgraph_st *graph; size_t number; std::vector<CUgraphNode> after; Launch launch; };
struct CUgraph_st { std::deque<CUgraphNode_st> nodes; bool destroyed = false; };
struct CUgraphExec_st { CUgraph_st *graph; std::vector<size_t> order; std::vector<Launch> launches; };
struct Allocation { size_t size; int device; bool pooled, ready; };

static CUctx_st contexts[DEVICES] = {{0, {0}}, {1, {1}}, {2, {2}}};
static thread_local std::vector<CUcontext> stack;
static std::recursive_mutex mutex;
static std::set<CUstream> streams;
static std::map<CUdeviceptr, Allocation> allocations;
static std::string offered;
static bool initialized;

#define OK CUDA_SUCCESS
#define REQUIRE(test, error) \
  if (!(test)) return fprintf(stderr, "mock CUDA driver: not %s\n", #test), mock_misuses++, CUDA_ERROR_##error
#define TRY(action) if (const CUresult result = (action)) return result
#define IN_CONTEXT REQUIRE(!stack.empty(), INVALID_CONTEXT); const int device = stack.back()->device
// Work goes to a stream of the current context, where the null stream is the legacy one.
#define IN_STREAM \
  IN_CONTEXT; \
  if (!stream || stream == CU_STREAM_LEGACY) stream = &contexts[device].legacy; \
  else REQUIRE(streams.count(stream) && !stream->destroyed, INVALID_HANDLE); \
  REQUIRE(stream->device == device, INVALID_HANDLE); \
  REQUIRE(!stream->capturing, STREAM_CAPTURE_UNSUPPORTED)

static void drain(CUstream stream, size_t position = -1) {
  while (stream->done < position && !stream->work.empty()) {
    const auto step = std::move(stream->work.front());
    stream->work.pop_front(), stream->done++;
    if (const CUresult error = step()) contexts[stream->device].error = error;
  }
}

// A real context never recovers from such an error. This one does, so that tests can go on.
static CUresult waited(int device) { return mock_host_waits++, std::exchange(contexts[device].error, OK); }

static CUresult wait_for_device(int device) {
  drain(&contexts[device].legacy);
  for (CUstream stream : streams)
    if (stream->device == device) drain(stream);
  return waited(device);
}

static Allocation *allocation_of(CUdeviceptr address, size_t size) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto &[start, found] = *--after;
  return address + size <= start + found.size ? &found : nullptr;
}

static bool usable(CUdeviceptr address, size_t size, int device) {
  const Allocation *found = allocation_of(address, size);
  return found && found->ready && found->device == device;
}

static char *on_host(CUdeviceptr address) { return (char *)(address & ~ON_DEVICE); }

static CUresult allocate(CUdeviceptr *address, size_t size, int device, bool pooled) {
  REQUIRE(size, INVALID_VALUE);
  void *bytes;
  if (mock_allocated + (int64_t)size > mock_capacity || posix_memalign(&bytes, 256, size))
    return CUDA_ERROR_OUT_OF_MEMORY;
  allocations[*address = (CUdeviceptr)bytes | ON_DEVICE] = {size, device, pooled, !pooled};
  mock_allocated += size, mock_allocations++;
  return OK;
}

static void release(CUdeviceptr address) {
  const Allocation old = allocations.extract(address).mapped();
  if (!mock_idle) memset(on_host(address), 0xFF, old.size);
  mock_allocated -= old.size, mock_pooled += old.size * old.pooled;
  free(on_host(address));
}

// `action` gets the bytes once the stream has come to it.
static CUresult touch(CUstream stream, CUdeviceptr address, size_t size, std::function<CUresult(char *)> action) {
  IN_STREAM;
  REQUIRE(allocation_of(address, size), INVALID_VALUE);
  stream->work.push_back([=] {
    REQUIRE(usable(address, size, device), ILLEGAL_ADDRESS);
    return mock_idle ? OK : action(on_host(address));
  });
  return OK;
}

static CUresult describe(Launch *launch, const CUDA_KERNEL_NODE_PARAMS &node) {
  REQUIRE(node.func && node.func->module->loaded, INVALID_HANDLE);
  REQUIRE(node.kernelParams && !node.extra && node.gridDimX && !(node.gridDimX >> 31), INVALID_VALUE);
  REQUIRE(node.gridDimY * node.gridDimZ * node.blockDimY * node.blockDimZ == 1, INVALID_VALUE);
  REQUIRE(node.blockDimX && node.blockDimX % WARP == 0, INVALID_VALUE);
  REQUIRE(node.blockDimX <= node.func->most_threads && node.blockDimX <= MOST_THREADS, INVALID_VALUE);
  if (node.sharedMemBytes > node.func->most_shared) return CUDA_ERROR_INVALID_VALUE;
  *launch = {node.func, node.gridDimX, node.blockDimX, node.sharedMemBytes};
  for (size_t i = 0; node.func->arguments[i]; i++) launch->words.push_back(*(CUdeviceptr *)node.kernelParams[i]);
  return OK;
}

static CUresult run(Launch launch) {
  CUmod_st *module = launch.function->module;
  REQUIRE(module->loaded, ILLEGAL_ADDRESS);
  if (mock_idle) return OK;
  std::vector<void *> pointers;
  for (CUdeviceptr &word : launch.words) {
    if (word >> 52 == 1 || (word && launch.function->arguments[pointers.size()] == 'p')) {
      REQUIRE(usable(word, 0, module->device), ILLEGAL_ADDRESS);
      word = (CUdeviceptr)on_host(word);
    }
    pointers.push_back(&word);
  }
  kernel = launch.function, words = pointers.data();
  memset(module->shared, 0xFF, SHARED_BYTES);
  for (unsigned block = launch.groups; block--;) {
    *module->block = block;
    memset(module->shared, 0xFF, launch.shared_bytes);
    REQUIRE(run_block(launch.threads), LAUNCH_FAILED);
  }
  for (int at = launch.shared_bytes; at < SHARED_BYTES; at++) REQUIRE(module->shared[at] == (char)0xFF, ILLEGAL_ADDRESS);
  return OK;
}

static CUresult enqueue(const Launch &launch, CUstream stream) {
  mock_last_stream = (int64_t)stream;
  IN_STREAM;
  REQUIRE(launch.function->module->device == device, INVALID_HANDLE);
  if (++mock_launches == mock_failing_launch) return CUDA_ERROR_LAUNCH_FAILED;
  mock_last_device = device, mock_last_shared_bytes = launch.shared_bytes;
  if (!mock_idle) stream->work.push_back([=] { return run(launch); });
  if (stream->work.size() > 1024) drain(stream, stream->done + 1);  // A full queue blocks the host.
  return OK;
}

// For each name, the version of the API that gave the function this form.
static std::map<std::string, std::map<int, void *>> functions;
template <auto function> struct Locked;
template <class... A, CUresult (*function)(A...)> struct Locked<function> {
  static CUresult call(A... arguments) {
    std::lock_guard lock(mutex);
    return mock_driver_calls++, function(arguments...);
  }
};
#define API(name, version, ...) \
  static CUresult name##_at_##version(__VA_ARGS__); \
  static const bool name##_has_##version = \
      functions[#name][version] = (void *)(PFN_##name##_v##version){Locked<name##_at_##version>::call}; \
  static CUresult name##_at_##version(__VA_ARGS__)

API(cuInit, 2000, unsigned) { return initialized = true, OK; }
API(cuDriverGetVersion, 2020, int *version) { return *version = MOCK_VERSION, OK; }
API(cuGetErrorName, 6000, CUresult error, const char **name) {
#define NAME(x) error == x ? #x:
  *name = NAME(CUDA_ERROR_OUT_OF_MEMORY) NAME(CUDA_ERROR_LAUNCH_FAILED) NAME(CUDA_ERROR_NOT_SUPPORTED)
      NAME(CUDA_ERROR_ILLEGAL_ADDRESS) NAME(CUDA_ERROR_INVALID_CONTEXT) NAME(CUDA_ERROR_INVALID_HANDLE)
      NAME(CUDA_ERROR_INVALID_VALUE) NAME(CUDA_ERROR_NO_BINARY_FOR_GPU) "CUDA_ERROR_UNKNOWN";
  return OK;
}
API(cuGetErrorString, 6000, CUresult error, const char **name) { return cuGetErrorName_at_6000(error, name); }
API(cuDeviceGetCount, 2000, int *count) {
  REQUIRE(initialized, NOT_INITIALIZED);
  return *count = DEVICES, OK;
}
API(cuDeviceGet, 2000, CUdevice *device, int number) {
  return *device = number, number < DEVICES ? OK : CUDA_ERROR_INVALID_DEVICE;
}
API(cuDeviceGetAttribute, 2000, int *value, CUdevice_attribute which, CUdevice device) {
  REQUIRE(device < DEVICES, INVALID_DEVICE);
#define FACT(name, fact) which == CU_DEVICE_ATTRIBUTE_##name ? fact:
  *value = FACT(MAX_THREADS_PER_BLOCK, MOST_THREADS) FACT(WARP_SIZE, WARP) FACT(MULTIPROCESSOR_COUNT, 4)
      FACT(MAX_SHARED_MEMORY_PER_BLOCK, 48 << 10) FACT(MEMORY_POOLS_SUPPORTED, devices[device].pools)
      FACT(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, devices[device].shared_bytes)
      FACT(COMPUTE_CAPABILITY_MAJOR, devices[device].major) FACT(COMPUTE_CAPABILITY_MINOR, devices[device].minor) 0;
  return OK;
}

API(cuDevicePrimaryCtxRetain, 7000, CUcontext *context, CUdevice device) { return *context = contexts + device, OK; }
API(cuDevicePrimaryCtxRelease, 11000, CUdevice) { return OK; }
API(cuCtxGetCurrent, 4000, CUcontext *context) { return *context = stack.empty() ? nullptr : stack.back(), OK; }
API(cuCtxSetCurrent, 4000, CUcontext context) {
  if (!stack.empty()) stack.pop_back();
  if (context) stack.push_back(context);
  return OK;
}
API(cuCtxPushCurrent, 4000, CUcontext context) {
  REQUIRE(context, INVALID_VALUE);
  return stack.push_back(context), OK;
}
API(cuCtxPopCurrent, 4000, CUcontext *old) {
  IN_CONTEXT;
  if (old) *old = stack.back();
  return stack.pop_back(), OK;
}
API(cuCtxGetDevice, 2000, CUdevice *device) {
  return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : (*device = stack.back()->device, OK);
}
API(cuCtxSynchronize, 2000, void) {
  IN_CONTEXT;
  return wait_for_device(device);
}

// Like PyTorch's, a stream here does not wait for the legacy one, nor that one for it.
API(cuStreamCreate, 2000, CUstream *stream, unsigned flags) {
  IN_CONTEXT;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, NOT_SUPPORTED);
  return streams.insert(*stream = new CUstream_st{device}), OK;
}
API(cuStreamDestroy, 4000, CUstream stream) { return stream->destroyed = true, OK; }
API(cuStreamGetCtx, 9020, CUstream stream, CUcontext *context) {
  if (streams.count(stream)) return *context = contexts + stream->device, OK;
  IN_CONTEXT;
  return *context = stack.back(), OK;
}
API(cuStreamSynchronize, 2000, CUstream stream) {
  IN_STREAM;
  return drain(stream), waited(device);
}
API(cuStreamBeginCapture, 10010, CUstream stream, CUstreamCaptureMode) { return stream->capturing = true, OK; }
API(cuStreamEndCapture, 10000, CUstream stream, CUgraph *graph) {
  return stream->capturing = false, *graph = new CUgraph_st, OK;
}
API(cuStreamIsCapturing, 10000, CUstream stream, CUstreamCaptureStatus *status) {
  return *status = CUstreamCaptureStatus(streams.count(stream) && stream->capturing), OK;
}

API(cuEventCreate, 2000, CUevent *event, unsigned) {
  IN_CONTEXT;
  return *event = new CUevent_st{device}, OK;
}
API(cuEventDestroy, 4000, CUevent event) { return delete event, OK; }
API(cuEventRecord, 2000, CUevent event, CUstream stream) {
  IN_STREAM;
  REQUIRE(event->device == device, INVALID_HANDLE);
  return event->stream = stream, event->position = stream->done + stream->work.size(), OK;
}
API(cuStreamWaitEvent, 3020, CUstream stream, CUevent event, unsigned flags) {
  IN_STREAM;
  REQUIRE(event && !flags, INVALID_VALUE);
  mock_event_waits++;
  if (event->stream) stream->work.push_back([then = *event] { return drain(then.stream, then.position), OK; });
  return OK;
}

API(cuMemPoolCreate, 11020, CUmemoryPool *pool, const CUmemPoolProps *kind) {
  REQUIRE(kind->allocType == CU_MEM_ALLOCATION_TYPE_PINNED && !kind->handleTypes, INVALID_VALUE);
  REQUIRE(kind->location.type == CU_MEM_LOCATION_TYPE_DEVICE && devices[kind->location.id].pools, NOT_SUPPORTED);
  return *pool = new CUmemPoolHandle_st{kind->location.id}, OK;
}
API(cuMemPoolSetAttribute, 11020, CUmemoryPool, CUmemPool_attribute, void *) { return OK; }
API(cuMemPoolTrimTo, 11020, CUmemoryPool, size_t) { return mock_pooled = 0, OK; }
API(cuMemAllocFromPoolAsync, 11020, CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
  IN_STREAM;
  TRY(allocate(address, size, pool->device, true));
  return stream->work.push_back([start = *address] { return allocations.at(start).ready = true, OK; }), OK;
}
// The stream runs on to the free at once, and so overtakes any other that nothing orders it after.
API(cuMemFreeAsync, 11020, CUdeviceptr address, CUstream stream) {
  IN_STREAM;
  REQUIRE(allocations.count(address) && allocations[address].pooled, INVALID_VALUE);
  drain(stream);
  REQUIRE(allocations[address].ready, INVALID_VALUE);
  return release(address), OK;
}
API(cuMemAlloc, 3020, CUdeviceptr *address, size_t size) {
  IN_CONTEXT;
  return allocate(address, size, device, false);
}
API(cuMemFree, 3020, CUdeviceptr address) {  // which need not wait
  IN_CONTEXT;
  REQUIRE(allocations.count(address), INVALID_VALUE);
  return release(address), OK;
}
API(cuPointerGetAttributes, 7000, unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr address) {
  const Allocation *found = allocation_of(address, 0);
  for (unsigned i = 0; i < count; i++) {
    if (which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *(int *)values[i] = found ? CU_MEMORYTYPE_DEVICE : 0;
    else if (which[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int *)values[i] = found ? found->device : -2;
    else if (which[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) *(int *)values[i] = 0;
    else return CUDA_ERROR_NOT_SUPPORTED;
  }
  return OK;
}

// The host's side is taken to be pinned, so it too is touched late.
API(cuMemcpyHtoDAsync, 3020, CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  mock_bytes_to_device += size;
  return touch(stream, to, size, [=](char *bytes) { return memcpy(bytes, from, size), OK; });
}
API(cuMemcpyDtoHAsync, 3020, void *to, CUdeviceptr from, size_t size, CUstream stream) {
  mock_bytes_to_host += size;
  if (mock_idle && size <= 32) memset(to, 0, size);  // a status that shows no fault
  return touch(stream, from, size, [=](char *bytes) { return memcpy(to, bytes, size), OK; });
}
API(cuMemcpyDtoDAsync, 3020, CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  IN_CONTEXT;
  return touch(stream, to, size, [=](char *bytes) {
    REQUIRE(usable(from, size, device) && (from + size <= to || to + size <= from), ILLEGAL_ADDRESS);
    return memcpy(bytes, on_host(from), size), OK;
  });
}
API(cuMemsetD8Async, 3020, CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  return touch(stream, to, size, [=](char *bytes) { return memset(bytes, byte, size), OK; });
}

// The next module that is loaded runs the kernels of this library.
extern "C" void mock_offer_kernels(const char *path) { offered = path; }

API(cuModuleLoadData, 2000, CUmodule *module, const void *image) {
  IN_CONTEXT;
  const unsigned char *header = (const unsigned char *)image;
  REQUIRE(!memcmp(header, "\177ELF", 4), INVALID_IMAGE);
  // The architecture is a byte of the ELF flags: the first up to version 7 of the ABI, and then the second.
  REQUIRE(header[48 + (header[8] > 7)] == 10 * devices[device].major + devices[device].minor, NO_BINARY_FOR_GPU);
  void *twin = dlopen(offered.c_str(), RTLD_NOW);
  *(void **)dlsym(twin, "mock_meet_block") = (void *)meet_block;
  *(void **)dlsym(twin, "mock_shuffle") = (void *)shuffle;
  *module = new CUmod_st{(unsigned *)dlsym(twin, "threadIdx"), (unsigned *)dlsym(twin, "blockIdx"),
                         (char *)dlsym(twin, "tf_shared"), twin, device};
  return mock_modules++, OK;
}
API(cuModuleUnload, 2000, CUmodule module) {
  IN_CONTEXT;
  REQUIRE(module->loaded && module->device == device, INVALID_VALUE);
  return module->loaded = false, mock_modules--, OK;
}
API(cuModuleGetFunction, 2000, CUfunction *function, CUmodule module, const char *name) {
  IN_CONTEXT;
  const auto find = [=](const char *part) { return dlsym(module->handle, (std::string(name) + part).c_str()); };
  REQUIRE(find("_entry"), NOT_FOUND);
  *function = new CUfunc_st{module, (void (*)(void **))find("_entry"), *(const char **)find("_arguments"),
                            *(unsigned *)find("_threads")};
  return OK;
}
API(cuFuncSetAttribute, 9000, CUfunction function, CUfunction_attribute which, int value) {
  IN_CONTEXT;
  REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, INVALID_VALUE);
  REQUIRE(value <= devices[function->module->device].shared_bytes, INVALID_VALUE);
  return function->most_shared = value, OK;
}
API(cuLaunchKernel, 4000, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
    unsigned bz, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
  Launch launch;
  TRY(describe(&launch, {function, gx, gy, gz, bx, by, bz, shared_bytes, arguments, extra}));
  return enqueue(launch, stream);
}

API(cuGraphCreate, 10000, CUgraph *graph, unsigned flags) {
  REQUIRE(!flags, INVALID_VALUE);
  return *graph = new CUgraph_st, mock_graphs++, OK;
}
API(cuGraphDestroy, 10000, CUgraph graph) {
  REQUIRE(!graph->destroyed, INVALID_VALUE);
  return graph->destroyed = true, mock_graphs--, OK;
}
API(cuGraphAddKernelNode, 12000, CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
    const CUDA_KERNEL_NODE_PARAMS *parameters) {
  Launch launch;
  TRY(describe(&launch, *parameters));
  for (size_t i = 0; i < count; i++) REQUIRE(after[i]->graph == graph, INVALID_VALUE);
  *node = &graph->nodes.emplace_back(CUgraphNode_st{graph, graph->nodes.size(), {after, after + count}, launch});
  return OK;
}
// Of the nodes that may run, the last goes first.
API(cuGraphInstantiateWithFlags, 11040, CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  IN_CONTEXT;
  REQUIRE(!flags && !graph->destroyed, INVALID_VALUE);
  CUgraphExec made = *executable = new CUgraphExec_st{graph};
  std::set<size_t> seen;
  const std::function<void(CUgraphNode)> visit = [&](CUgraphNode node) {
    if (!seen.insert(node->number).second) return;
    for (CUgraphNode earlier : node->after) visit(earlier);
    made->order.push_back(node->number);
  };
  for (size_t i = graph->nodes.size(); i--;) visit(&graph->nodes[i]);
  for (const auto &node : graph->nodes) made->launches.push_back(node.launch);
  return mock_graphs++, OK;
}
API(cuGraphExecDestroy, 10000, CUgraphExec executable) { return delete executable, mock_graphs--, OK; }
API(cuGraphExecKernelNodeSetParams, 12000, CUgraphExec executable, CUgraphNode node,
    const CUDA_KERNEL_NODE_PARAMS *parameters) {
  REQUIRE(node->graph == executable->graph && !node->graph->destroyed, INVALID_VALUE);
  return mock_node_updates++, describe(&executable->launches[node->number], *parameters);
}
API(cuGraphLaunch, 10000, CUgraphExec executable, CUstream stream) {
  mock_graph_launches++;
  for (size_t number : executable->order) TRY(enqueue(executable->launches[number], stream));
  return OK;
}

// PyTorch's CUDA library has this, and cuda-core's bridge for its tensors looks for it.
extern "C" int aoti_torch_get_current_cuda_stream(int, int64_t *stream) { return *stream = mock_torch_stream, 0; }

static CUresult unsupported() { REQUIRE(!"a function of the mock", NOT_SUPPORTED); }

// cuda-core wants to find many functions that it never calls for us.
extern "C" CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                        CUdriverProcAddressQueryResult *found) {
  REQUIRE(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NOT_SUPPORTED);
  *function = name == std::string("cuGetProcAddress") ? (void *)cuGetProcAddress_v2 : (void *)unsupported;
  for (const auto &[since, address] : functions[name])
    if (since <= version) *function = address;
  if (found) *found = CU_GET_PROC_ADDRESS_SUCCESS;
  return OK;
}
