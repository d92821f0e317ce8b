/* @marker@
 *
 * 1. Zero a @name@_call, and set each input's shape and the number of threads.
 * 2. @name@_sizes tells how many bytes the workspace and each output need.
 * 3. Point them and the inputs at your memory, and call @name@_run as often as you like.
 *
 * Tensors are dense and row-major. Any number of threads may call at once, each with a call and a
 * workspace of its own. The kernels are for @cpus@.
 */
#ifndef TENFUSE_EXPORT_@NAME@_H
#define TENFUSE_EXPORT_@NAME@_H
#include <stddef.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

enum {
@input_positions@
  @NAME@_INPUTS
};
enum {
@output_positions@
  @NAME@_OUTPUTS
};
enum { @NAME@_MOST_DIMS = @most_dims@, @NAME@_MOST_THREADS = 512 };

typedef enum {
  @NAME@_OK,
  @NAME@_BAD_ARGUMENT, /* memory that is missing, misaligned or shared, or too many threads */
  @NAME@_BAD_SHAPE, /* the model does not take inputs of these shapes */
  @NAME@_BAD_VALUE, /* nor these values, such as an index that is out of range */
  @NAME@_TOO_SMALL, /* a `capacity` is below its `bytes` */
  @NAME@_UNSUPPORTED_SHAPE, /* the shapes may be valid, but no code for them was exported */
  @NAME@_UNSUPPORTED_CPU /* this processor lacks the kernels' instructions */
} @name@_status;
@if state@

enum {
@state_positions@
  @NAME@_STATES
};

/* One state. Each run reads it and leaves the next value in it, or if it fails, the same one.
 *
 * Zeroed, it starts as zeros, with no rows if it grows. To start from a value, set `shape` and put
 * that in `data`, dense. One of rank 0 always starts so.
 * After @NAME@_TOO_SMALL, keep its contents: use realloc.
 */
typedef struct {
  void *data;
  size_t capacity, bytes;
  int64_t shape[@NAME@_MOST_DIMS];
  /* Leave these as they are. Unless `extent` is 0, `data` has room for so many rows along `axis`. */
  int axis;
  int64_t extent, zero_rows;
} @name@_state;
@end@

typedef struct {
  /* You set these. */
  struct {
    const void *data;
    int64_t shape[@NAME@_MOST_DIMS];
  } inputs[@input_slots@];
  int threads; /* the most that the call uses; 0 means 1 */
  /* Leave it 0, and random operators draw afresh in each run. Equal other keys give equal draws.
   * A run resets it to 0, but after @NAME@_TOO_SMALL it holds the key to go on with. */
  uint64_t key;

  /* You set `data` and its `capacity` in bytes. Both functions set `bytes` and `shape`. */
  struct {
    void *data;
    size_t capacity, bytes;
    int64_t shape[@NAME@_MOST_DIMS];
  } outputs[@output_slots@];
  struct {
    void *data; /* needs no alignment, and keeps nothing from call to call */
    size_t capacity, bytes;
  } workspace;
@if state@

  /* A call is one stream. `rows` is how many the growing states have room for. If you set it, they
   * need no more bytes until they pass it. Both functions raise it as needed, and set `bytes`. */
  @name@_state states[@NAME@_STATES];
  int64_t rows;
@end@

  char message[256]; /* why the last function failed */
} @name@_call;

/* Reads only the inputs' shapes and `threads`. */
@name@_status @name@_sizes(@name@_call *call);

/* Allocates nothing, though the first calls with several threads start those. After a failure the
 * outputs' contents are unspecified. */
@name@_status @name@_run(@name@_call *call);

/* `type` is NumPy's name for the elements. A dim that is not fixed is -1. */
typedef struct {
  const char *name, *type;
  int element_bytes, rank;
  int64_t shape[@NAME@_MOST_DIMS];
} @name@_port;
extern const @name@_port @name@_inputs[], @name@_outputs[];
@if state@

/* Keeps the first `length` rows of each state that grows. A failure changes nothing. */
@name@_status @name@_truncate(@name@_call *call, int64_t length);

/* Copies the state at that position, dense. */
void @name@_copy_state(const @name@_call *call, int position, void *to);
extern const @name@_port @name@_states[];
@end@

#ifdef __cplusplus
}
#endif
#endif
