/* How the host program reaches a device. Each step's task hands its tiles to `tf_enqueue`.
 *
 * The pointers in the `tf_call` are then addresses on the device, which the host never follows.
 * Saved files hold this code, so the struct's layout is part of their format.
 */
typedef struct tf_device_call tf_device_call;
/* Its functions return 0, or a negative status that ends the call. */
struct tf_device_call {
  tf_call call;
  /* Starts `groups` work-groups of the kernel with that number, whose arguments are `words`. */
  int (*enqueue)(int64_t kernel, int64_t groups, int64_t shared_bytes, const int64_t *words, int64_t count,
                 tf_device_call *device);
  /* Waits for all that was started, and copies from the device. */
  int (*read)(void *to, int64_t address, int64_t bytes, tf_device_call *device);
  /* If given, called after each launch of the program, which may have been several or none above. */
  int (*launched)(tf_device_call *device);
  int64_t status_address; /* of four words that are zero, if any kernel checks an index */
  int failure;
};

/* So many work-groups of any size stay within 2^32 threads. */
#define TF_MOST_GROUPS ((int64_t)1 << 21)
enum { TF_FIRST_TILE, TF_SCRATCH, TF_STATUS, TF_FIRST_CHECK };

/* With `slices`, scratch lies in the workspace and has room for that many work-groups at a time. */
static __attribute__((unused)) void tf_enqueue(const tf_launch *launch, int64_t kernel, int64_t tiles,
                                               int64_t scratch_bytes, int64_t slices, int64_t *words,
                                               int64_t count) {
  tf_device_call *device = (tf_device_call *)launch->call;
  const int64_t most = slices ? slices : TF_MOST_GROUPS;
  words[TF_SCRATCH] = (int64_t)launch->scratch;
  words[TF_STATUS] = device->status_address;
  words[TF_FIRST_CHECK] = launch->faults - faults;
  for (int64_t first = 0; first < tiles && !device->failure; first += most) {
    words[TF_FIRST_TILE] = first;
    device->failure =
        device->enqueue(kernel, tf_imin(most, tiles - first), slices ? 0 : scratch_bytes, words, count, device);
  }
}

static int tf_on_device(tf_call *call, tf_task task, const void *arguments, int64_t count) {
  tf_device_call *device = (tf_device_call *)call;
  task(arguments, 0, count, 0);
  return device->failure || !device->launched ? device->failure : device->launched(device);
}

/* Kernels go on after a fault, reading zeros, so it is enough to look when the host reads. */
static int tf_device_fault(tf_device_call *device) {
  if (!device->status_address) return 0;
  int64_t words[4];
  const int status = device->read(words, device->status_address, sizeof words, device);
  if (status || !words[0]) return status;
  device->call.detail[0] = words[2], device->call.detail[1] = words[3];
  return faults[words[1]];
}

static __attribute__((unused)) int tf_read(tf_call *call, void *to, const void *from, int64_t bytes) {
  tf_device_call *device = (tf_device_call *)call;
  const int status = tf_device_fault(device);
  return status ? status : device->read(to, (int64_t)from, bytes, device);
}

int tf_run_on_device(tf_device_call *device) {
  device->call.parallel_for = tf_on_device;
  const int status = tf_run(&device->call);
  return status ? status : tf_device_fault(device);
}
