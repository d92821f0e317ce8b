// Runs one block of a kernel that kernels.h has built, with each thread as a coroutine.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 << 10 };

struct CUmod_st {
  unsigned *thread, *block;
  char *shared;
  void *handle;
  int device;
  bool loaded = true;
};
struct CUfunc_st {
  CUmod_st *module;
  void (*entry)(void **);
  const char *arguments;  // for each, 'p' if it is a pointer
  unsigned most_threads, most_shared = 48 << 10;
};

// A warp runs as far as it can before the next one starts, so a missing barrier shows.
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
static struct Thread {
  jmp_buf place;
  State state;
  long long offered, got;
  int origin;
  bool started;
} threads[MOST_THREADS], *running;
static jmp_buf scheduler;
static const CUfunc_st *kernel;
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
  running = threads + number, *kernel->module->thread = number;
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
