// The part of the CUDA driver API that cuda-core calls for us, on two devices that do not exist.
#include <dlfcn.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <map>
#include <string>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
       INVALID_CONTEXT, NOT_FOUND = 500, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };
enum { DEVICES = 2, WARP = 32, MOST_THREADS = 1024, SHARED_BYTES = 48 << 10, STACK_BYTES = 64 << 10 };

extern "C" {
int64_t mock_capacity = 1LL << 32, mock_allocated, mock_allocations, mock_launches, mock_last_device;
int64_t mock_bytes_to_device, mock_bytes_to_host, mock_failing_launch;
int64_t mock_pooled;  // freed, but not given back to the system
}

struct Library {
  unsigned *thread, *block;
  char *shared;
  void *handle;
};
struct Kernel {
  Library *library;
  void (*entry)(void **);
};
struct Launch {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
};

// Threads. A warp runs as far as it can before the next one starts, so a missing barrier shows.
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
static struct Thread {
  jmp_buf place;
  State state;
  long long offered, got;
  int origin;
  bool started;
} threads[MOST_THREADS], *running;
static jmp_buf scheduler;
static Kernel *kernel;
static void **words;

static void pause_in(State state) {
  running->state = state;
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}
static void meet_block() { pause_in(AT_BARRIER); }
static long long shuffle(long long value, int origin) {
  running->offered = value, running->origin = origin;
  pause_in(AT_SHUFFLE);
  return running->got;
}
static void serve() {
  for (;;) kernel->entry(words), pause_in(DONE);
}

static void resume(unsigned number) {
  running = threads + number, *kernel->library->thread = number;
  if (_setjmp(scheduler)) return;
  if (running->started) _longjmp(running->place, 1);
  static ucontext_t fresh;
  running->started = true;
  getcontext(&fresh);
  fresh.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&fresh, serve, 0);
  setcontext(&fresh);
}

// False if threads part ways at a barrier or a shuffle.
static bool run_block(unsigned count) {
  do {
    for (unsigned first = 0; first < count; first += WARP) {
      Thread *warp = threads + first;
      do {
        for (int lane = 0; lane < WARP; lane++) resume(first + lane);
        for (int lane = 0; lane < WARP; lane++) {
          if (warp[lane].state != warp->state) return false;
          warp[lane].got = warp[warp[lane].origin].offered;
        }
      } while (warp->state == AT_SHUFFLE);
      if (warp->state != threads->state) return false;
    }
  } while (threads->state == AT_BARRIER);
  return true;
}

static int contexts[DEVICES] = {0, 1};
static thread_local int *current, *pushed[8], depth;
static std::string offered;
struct Allocation { size_t size; int device; };
static std::map<char *, Allocation> allocations;

static Allocation *allocation_of(const void *pointer, size_t size, bool *fits) {
  auto after = allocations.upper_bound((char *)pointer);
  if (after == allocations.begin()) return nullptr;
  auto &[start, found] = *--after;
  *fits = (char *)pointer + size <= start + found.size;
  return (char *)pointer < start + found.size ? &found : nullptr;
}

extern "C" void mock_offer_kernels(const char *path) { offered = path; }

static int launch(const Launch *how, Kernel *which, void **arguments, void **) {
  if (!current) return INVALID_CONTEXT;
  const unsigned count = how->block[0];
  if (!how->grid[0] || how->grid[0] >> 31 || count % WARP || count > MOST_THREADS ||
      how->shared_bytes > SHARED_BYTES)
    return INVALID_VALUE;
  if (++mock_launches == mock_failing_launch) return LAUNCH_FAILED;
  kernel = which, words = arguments, mock_last_device = *current;
  char *shared = kernel->library->shared;
  memset(shared, 0xFF, SHARED_BYTES);
  for (unsigned block = how->grid[0]; block--;) {
    *kernel->library->block = block;
    memset(shared, 0xFF, how->shared_bytes);
    if (!run_block(count)) return LAUNCH_FAILED;
  }
  for (int at = how->shared_bytes; at < SHARED_BYTES; at++)
    if (shared[at] != (char)0xFF) return LAUNCH_FAILED;
  return OK;
}

static int allocate(char **pointer, size_t size) {
  if (!current) return INVALID_CONTEXT;
  if (mock_allocated + (int64_t)size > mock_capacity) return OUT_OF_MEMORY;
  if (!size || posix_memalign((void **)pointer, 256, size)) return INVALID_VALUE;
  allocations[*pointer] = {size, *current};
  mock_allocated += size, mock_allocations++;
  return OK;
}

static int release(char *pointer) {
  if (!allocations.count(pointer)) return INVALID_VALUE;
  mock_allocated -= allocations[pointer].size, mock_pooled += allocations[pointer].size;
  allocations.erase(pointer);
  free(pointer);
  return OK;
}

static int copy(void *to, const void *from, size_t size) {
  if (!current) return INVALID_CONTEXT;
  bool fits = false;
  const bool to_device = allocation_of(to, size, &fits);
  if (!(to_device || allocation_of(from, size, &fits)) || !fits) return INVALID_VALUE;
  (to_device ? mock_bytes_to_device : mock_bytes_to_host) += size;
  memcpy(to, from, size);
  return OK;
}

static int load_library(Library **result, const char *image) {
  if (memcmp(image, "\177ELF", 4)) return INVALID_IMAGE;
  void *twin = dlopen(offered.c_str(), RTLD_NOW);
  *(void **)dlsym(twin, "mock_meet_block") = (void *)meet_block;
  *(void **)dlsym(twin, "mock_shuffle") = (void *)shuffle;
  *result = new Library{(unsigned *)dlsym(twin, "threadIdx"), (unsigned *)dlsym(twin, "blockIdx"),
                        (char *)dlsym(twin, "tf_shared"), twin};
  return OK;
}

static int get_kernel(Kernel **result, Library *library, const char *name) {
  void *entry = dlsym(library->handle, (std::string(name) + "_entry").c_str());
  *result = new Kernel{library, (void (*)(void **))entry};
  return entry ? OK : NOT_FOUND;
}

// By the numbers of CUdevice_attribute. The second device is of a later architecture.
static int attribute(int *value, int which, int device) {
  const std::map<int, int> known = {{1, MOST_THREADS}, {8, SHARED_BYTES}, {10, WARP}, {16, 4},
                                    {75, 8 + device},  {76, 0},           {115, 1}};
  *value = known.count(which) ? known.at(which) : 0;
  return device < DEVICES ? OK : INVALID_DEVICE;
}

static int error_name(int error, const char **name) {
  *name = error == OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
          : error == LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
          : error == NOT_SUPPORTED ? "CUDA_ERROR_NOT_SUPPORTED"
                                   : "CUDA_ERROR_INVALID_VALUE";
  return OK;
}

static int nothing() { return OK; }
static int in_context() { return current ? OK : INVALID_CONTEXT; }
static int unsupported() { return NOT_SUPPORTED; }

#define AS(...) (void *)+[] __VA_ARGS__
static const std::map<std::string, void *> functions = {
    {"cuInit", (void *)nothing},
    {"cuDriverGetVersion", AS((int *version) { return *version = 12090, 0; })},
    {"cuGetErrorName", (void *)error_name},
    {"cuGetErrorString", (void *)error_name},
    {"cuDeviceGetCount", AS((int *count) { return *count = DEVICES, 0; })},
    {"cuDeviceGet", AS((int *device, int number) { return *device = number, 0; })},
    {"cuDeviceGetAttribute", (void *)attribute},
    {"cuDevicePrimaryCtxRetain", AS((int **context, int n) { return *context = contexts + n, 0; })},
    {"cuDevicePrimaryCtxRelease", (void *)nothing},
    {"cuCtxGetCurrent", AS((int **context) { return *context = current, 0; })},
    {"cuCtxSetCurrent", AS((int *context) { return current = context, 0; })},
    {"cuCtxPushCurrent", AS((int *context) { return pushed[depth++] = current, current = context, 0; })},
    {"cuCtxPopCurrent", AS((int **old) { return (old && (*old = current)), current = pushed[--depth], 0; })},
    {"cuCtxGetDevice", AS((int *device) { return current ? *device = *current, 0 : +INVALID_CONTEXT; })},
    {"cuStreamGetCtx", AS((void *, int **context) { return *context = current, in_context(); })},
    {"cuStreamSynchronize", (void *)in_context},
    {"cuDeviceGetMemPool", AS((int **pool, int device) { return *pool = contexts + device, 0; })},
    {"cuMemPoolGetAttribute", AS((void *, int, uint64_t *value) { return *value = 0, 0; })},
    {"cuMemPoolSetAttribute", (void *)nothing},
    {"cuMemPoolTrimTo", AS(() { return mock_pooled = 0, 0; })},
    {"cuThreadExchangeStreamCaptureMode", (void *)nothing},
    {"cuStreamIsCapturing", AS((void *, int *status) { return *status = 0, 0; })},
    {"cuMemAllocFromPoolAsync", (void *)allocate},
    {"cuMemFreeAsync", (void *)release},
    {"cuMemcpyAsync", (void *)copy},
    {"cuLibraryLoadData", (void *)load_library},
    {"cuLibraryUnload", (void *)nothing},
    {"cuLibraryGetKernel", (void *)get_kernel},
    {"cuLaunchKernelEx", (void *)launch},
};

extern "C" int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *found) {
  *function = functions.count(name) ? functions.at(name) : (void *)unsupported;
  if (found) *found = 0;
  return OK;
}
