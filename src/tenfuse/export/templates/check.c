/* Run the stored input and compare the result with the one that tenfuse gave.
 *
 *   check [-t THREADS] [-e TOLERANCE] [-n CALLS] FILE
 *
 * The file holds whether the call must fail, each input and state and, unless it must, each output
 * and next state. A tensor is its dims and its elements. The flag and the dims have 64 bits.
 */
#include "../@name@.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void stop(const char *subject, const char *problem) {
  fprintf(stderr, "check: %s: %s\n", subject, problem);
  exit(1);
}

/* Filled with NaN, so that what is read unwritten shows. */
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, 64, bytes + 1)) stop("allocating", "out of memory");
  return memset(memory, 0xff, bytes);
}

static void read_bytes(FILE *file, void *memory, size_t bytes) {
  if (fread(memory, 1, bytes, file) != bytes) stop("the stored file", "it is cut short");
}

static size_t bytes_of(const @name@_port *port, const int64_t *shape) {
  size_t bytes = port->element_bytes;
  for (int axis = 0; axis < port->rank; axis++) bytes *= shape[axis];
  return bytes;
}

static void *read_tensor(FILE *file, const @name@_port *port, int64_t *shape) {
  read_bytes(file, shape, port->rank * sizeof *shape);
  void *data = allocate(bytes_of(port, shape));
  read_bytes(file, data, bytes_of(port, shape));
  return data;
}

static double float64(const void *data, size_t i) { return ((const double *)data)[i]; }
static double float32(const void *data, size_t i) { return ((const float *)data)[i]; }
static double bfloat16(const void *data, size_t i) {
  return (union { uint32_t bits; float value; }){(uint32_t)((const uint16_t *)data)[i] << 16}.value;
}
static double float16(const void *data, size_t i) {
  const int bits = ((const uint16_t *)data)[i], exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                     : ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

/* A tolerance is a share of the largest finite value. Other types must be equal. */
static const struct {
  const char *type;
  double (*element)(const void *, size_t), tolerance;
} floats[] = {
    {"float64", float64, 1e-6}, {"float32", float32, 1e-4},
    {"float16", float16, 1e-2}, {"bfloat16", bfloat16, 5e-2},
};

static bool agrees(const @name@_port *port, const void *found, const void *wanted, size_t bytes,
                   double tolerance) {
  for (size_t kind = 0; kind < sizeof floats / sizeof *floats; kind++) {
    if (strcmp(port->type, floats[kind].type)) continue;
    double largest = 0, difference = 0;
    for (size_t i = 0; i < bytes / port->element_bytes; i++) {
      const double a = floats[kind].element(found, i), b = floats[kind].element(wanted, i);
      if (isfinite(a) && isfinite(b))
        largest = fmax(largest, fabs(b)), difference = fmax(difference, fabs(a - b));
      else if (a != b && !(isnan(a) && isnan(b))) difference = INFINITY;
    }
    const double error = difference / (largest ? largest : 1);
    if (tolerance < 0) tolerance = floats[kind].tolerance;
    printf("%s differs by %.2g of its largest value (tolerance %g)\n", port->name, error, tolerance);
    return error <= tolerance;
  }
  const bool equal = !memcmp(found, wanted, bytes);
  printf("%s %s\n", port->name, equal ? "is equal" : "differs");
  return equal;
}

static void provide(void **data, size_t *capacity, size_t bytes) {
  if (*data && *capacity >= bytes) return;
  void *old = *data;
  *data = allocate(bytes);
  if (old) memcpy(*data, old, *capacity);
  free(old), *capacity = bytes;
}

/* Compares it with the next tensor in the file. */
static bool is_stored(FILE *file, const @name@_port *port, const void *found, const int64_t *shape,
                      double tolerance) {
  int64_t stored[@NAME@_MOST_DIMS];
  void *wanted = read_tensor(file, port, stored);
  if (memcmp(stored, shape, port->rank * sizeof *shape))
    stop(port->name, "it has another shape than the stored one");
  const bool passed = agrees(port, found, wanted, bytes_of(port, shape), tolerance);
  return free(wanted), passed;
}

#if @state@
static @name@_state first_states[@NAME@_STATES];

static void start_states(@name@_call *call, FILE *file) {
  for (int i = 0; i < @NAME@_STATES; i++) {
    @name@_state *state = call->states + i, *first = first_states + i;
    if (file) first->data = read_tensor(file, @name@_states + i, first->shape);
    const size_t bytes = bytes_of(@name@_states + i, first->shape);
    provide(&state->data, &state->capacity, bytes);
    *state = (@name@_state){memcpy(state->data, first->data, bytes), state->capacity};
    memcpy(state->shape, first->shape, sizeof state->shape);
  }
}

static void provide_states(@name@_call *call) {
  for (@name@_state *state = call->states; state < call->states + @NAME@_STATES; state++)
    provide(&state->data, &state->capacity, state->bytes);
}

static bool are_states_stored(const @name@_call *call, FILE *file, double tolerance) {
  bool passed = true;
  for (int i = 0; i < @NAME@_STATES; i++) {
    void *found = allocate(bytes_of(@name@_states + i, call->states[i].shape));
    @name@_copy_state(call, i, found);
    passed &= is_stored(file, @name@_states + i, found, call->states[i].shape, tolerance);
    free(found);
  }
  return passed;
}
#else
#define start_states(call, file) (void)0
#define provide_states(call) (void)0
#define are_states_stored(call, file, tolerance) true
#endif

/* A size that depends on values and has no declared maximum shows only as the model runs. */
static @name@_status run_with_room(@name@_call *call) {
  @name@_status status = @name@_sizes(call);
  if (status) return status;
  do {
    provide(&call->workspace.data, &call->workspace.capacity, call->workspace.bytes);
    for (int i = 0; i < @NAME@_OUTPUTS; i++)
      provide(&call->outputs[i].data, &call->outputs[i].capacity, call->outputs[i].bytes);
    provide_states(call);
  } while ((status = @name@_run(call)) == @NAME@_TOO_SMALL);
  return status;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
  return (float64(a, 0) > float64(b, 0)) - (float64(a, 0) < float64(b, 0));
}

static void time_calls(@name@_call *call, int count) {
  double *seconds = allocate(count * sizeof *seconds);
  for (int i = 0; i < count; i++) {
    start_states(call, 0);
    const double start = now();
    call->key = @key@; /* other draws may need more room */
    if (@name@_run(call)) stop("a later call failed", call->message);
    seconds[i] = now() - start;
  }
  qsort(seconds, count, sizeof *seconds, ascending);
  printf("a call takes %.4g ms (median of %d)\n", seconds[count / 2] * 1e3, count);
  free(seconds);
}

int main(int count, char **words) {
  static @name@_call call = {.threads = 2, .key = @key@};
  const char *usage = "check [-t THREADS] [-e TOLERANCE] [-n CALLS] FILE";
  double tolerance = -1;
  int calls = 0;
  for (int flag; (flag = getopt(count, words, "t:e:n:")) != -1;) {
    if (flag == 't') call.threads = atoi(optarg);
    else if (flag == 'e') tolerance = atof(optarg);
    else if (flag == 'n') calls = atoi(optarg);
    else stop("usage", usage);
  }
  if (optind != count - 1) stop("usage", usage);
  FILE *file = fopen(words[optind], "rb");
  if (!file) stop(words[optind], "it cannot be opened");

  int64_t must_fail;
  read_bytes(file, &must_fail, sizeof must_fail);
  for (int i = 0; i < @NAME@_INPUTS; i++)
    call.inputs[i].data = read_tensor(file, @name@_inputs + i, call.inputs[i].shape);
  start_states(&call, file);
  const @name@_status status = run_with_room(&call);
  if (status && !must_fail) stop("the call failed", call.message);
  if (must_fail && status != @NAME@_BAD_VALUE) stop("FAILED", "the stored input must be refused");
  if (must_fail) printf("the stored input is refused, as by tenfuse: %s\n", call.message);

  bool passed = true;
  for (int i = 0; i < @NAME@_OUTPUTS && !must_fail; i++)
    passed &= is_stored(file, @name@_outputs + i, call.outputs[i].data, call.outputs[i].shape, tolerance);
  passed &= must_fail || are_states_stored(&call, file, tolerance);
  if (calls > 0) time_calls(&call, calls);
  puts(passed ? "passed" : "FAILED");
  return !passed;
}
