// Lets a C++ compiler build CUDA source, for the driver beside this file to run.
#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>

struct Position { unsigned x; };
extern "C" {
Position threadIdx, blockIdx;
alignas(16) char tf_shared[227 << 10];
void (*mock_meet_block)();
long long (*mock_shuffle)(long long, int);
}

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(threads)
#define __syncthreads() mock_meet_block()

static inline int atomicCAS(int *at, int expected, int value) {
  const int old = *at;
  if (old == expected) *at = value;
  return old;
}

template <class T> static T __shfl_sync(unsigned mask, T value, int lane) {
  long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = mock_shuffle(bits, lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The only assembly converts `from` to `to`, one of which is the bits of a float16.
static inline void convert(float &to, unsigned short from) { to = __builtin_bit_cast(_Float16, from); }
template <class T> static void convert(unsigned short &to, T from) {
  to = __builtin_bit_cast(unsigned short, (_Float16)from);
}
#define asm(...) convert(to, from)

template <class... A, size_t... N>
static void spread(void (*kernel)(A...), void **words, std::index_sequence<N...>) {
  static_assert(((sizeof(A) == 8) && ...) && sizeof...(A) * 8 <= 4096);
  kernel(*(A *)words[N]...);
}
template <class... A> static void enter(void (*kernel)(A...), void **words) {
  spread(kernel, words, std::index_sequence_for<A...>());
}
template <class... A> static const char *kinds(void (*)(A...)) {
  static const char text[] = {(std::is_pointer_v<A> ? 'p' : 'w')..., 0};
  return text;
}
#define MOCK_ENTRY(name, threads) \
  extern "C" { \
  void name##_entry(void **words) { enter(name, words); } \
  const char *name##_arguments = kinds(name); \
  unsigned name##_threads = threads; \
  }
