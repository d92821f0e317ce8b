/* Digests of memory, block by block, as a model that the pool runs.
 *
 * The hash is NH, from UMAC: add a key to the words, multiply them in pairs and sum the products.
 * Two different blocks collide for at most one key in 2^32, whatever they hold. Each block is
 * hashed under two keys.
 */
#include "interface.h"

#include <string.h>

enum { LINE = 64, AHEAD = 4096 };

typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES), aligned(1)));
typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

typedef struct {
  const char *start;
  int64_t bytes, first_block;
} span;

typedef struct {
  const span *spans;
  int64_t span_count, records;
  const char *keys;
  uint64_t (*digests)[2];
  volatile char *changed;
} job;

/* The product of the two words of each pair. Compilers do not find the instruction for it. */
static inline pairs products(words x) {
  pairs low = (pairs)x, high = low >> 32;
#if defined(__AVX__)
  __asm__("vpmuludq %1, %0, %0" : "+v"(low) : "v"(high));
#elif defined(__SSE2__)
  __asm__("pmuludq %1, %0" : "+x"(low) : "x"(high));
#else
  __asm__("umull %0.2d, %1.2s, %2.2s" : "=w"(low) : "w"(__builtin_convertvector(low, halves)),
          "w"(__builtin_convertvector(high, halves)));
#endif
  return low;
}

/* `bytes` is a multiple of a line. */
static inline void hash(const char *data, int64_t bytes, const char *keys, uint64_t digest[2]) {
  pairs first = {0}, second = {0};
  for (int64_t line = 0; line < bytes; line += LINE) {
    __builtin_prefetch(data + line + AHEAD);
    for (int64_t at = line; at < line + LINE; at += VECTOR_BYTES) {
      words x = *(const words *)(data + at);
      first += products(x + *(const words *)(keys + at));
      second += products(x + *(const words *)(keys + BLOCK_BYTES + at));
    }
  }
  digest[0] = digest[1] = 0;
  for (int lane = 0; lane < VECTOR_BYTES / 8; lane++)
    digest[0] += first[lane], digest[1] += second[lane];
}

static void hash_blocks(const void *arguments, int64_t begin, int64_t end, int64_t thread) {
  const job *work = arguments;
  int64_t own = 0;
  for (int64_t block = begin; block < end; block++) {
    while (own + 1 < work->span_count && work->spans[own + 1].first_block <= block) own++;
    const span *source = &work->spans[own];
    int64_t offset = (block - source->first_block) * BLOCK_BYTES, left = source->bytes - offset;
    const char *data = source->start + offset;
    uint64_t digest[2];
    if (left >= BLOCK_BYTES) {
      hash(data, BLOCK_BYTES, work->keys, digest);
    } else {
      char padded[BLOCK_BYTES + LINE];
      memset((char *)memcpy(padded, data, left) + left, 0, LINE);
      hash(padded, (left + LINE - 1) / LINE * LINE, work->keys, digest);
    }
    if (work->records) memcpy(work->digests[block], digest, sizeof digest);
    else if (memcmp(work->digests[block], digest, sizeof digest)) work->changed[own] = 1;
  }
}

/* The dims are the numbers of spans and of blocks, and whether to record. */
int tf_run(tf_call *call) {
  job work = {call->inputs[0], call->dims[0], call->dims[2],
              call->inputs[1], call->outputs[0], call->outputs[1]};
  return call->parallel_for(call, hash_blocks, &work, call->dims[1]);
}
