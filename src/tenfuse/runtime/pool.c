/* The one thread pool of a process.
 *
 * A call hires idle workers while cores are free, and keeps them from launch to launch, so that a
 * thread meets the same rows again. A launch gives each thread a contiguous share of the tiles; a
 * thread that runs out steals half of another's.
 *
 * A launch spreads down a tree, so its cost grows with the logarithm of the threads: each offers it
 * to a few others, with the tiles of all below them. When its tiles are gone it withdraws the offers
 * not taken and runs those tiles too. So it waits only for tiles in progress, never for a worker
 * that is asleep or has lost its core.
 */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

enum {
  MOST_WORKERS = 511,
  BRANCHES = 8, /* of the tree */
  LINE = 128, /* processors fetch cache lines in pairs */
  /* In nanoseconds. */
  SPIN_BEFORE_SLEEP = 200000,
  SPIN_BEFORE_YIELD = 100000,
  YIELD_BEFORE_NAP = 5000000,
  NAP = 50000,
  BETWEEN_POLLS = 100000000,
};

typedef struct worker worker;

/* For the thread at `seat`, and those after it up to `end`. */
typedef struct {
  tf_task task;
  const void *arguments;
  worker *const *team;
  int64_t count;
  int16_t seat, end, seats;
  int16_t shift; /* a unit is 1 << shift tiles, so that units can be counted in 32 bits */
} launch;

enum { IDLE, OFFERED, WORKING };

struct worker {
  _Alignas(LINE) atomic_int state;
  /* The units from the low half up to the high half: one word, so both ends move by one exchange.
   * It is empty between launches. */
  _Atomic uint64_t share;
  launch offer;
  _Alignas(LINE) atomic_bool hired, asleep;
  bool started; /* belongs to whoever has hired the worker */
  pthread_mutex_t mutex;
  pthread_cond_t alarm;
};

typedef struct {
  tf_call call; /* first, since parallel_for is given its address */
  const tf_request *request;
  void *host_state;
  int64_t launches, next_poll, team_size;
  worker *team[1 + MOST_WORKERS]; /* first the caller, which has just a share */
} caller;

static worker workers[MOST_WORKERS];
static _Atomic int64_t busy; /* callers and hired workers */
static atomic_bool used;
uint64_t tf_pool_cores[16];

#if defined(__x86_64__)
enum { IEEE_MODE = 0x1f80 };
static void relax(void) { __builtin_ia32_pause(); }
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#else
enum { IEEE_MODE = 0 };
static void relax(void) { __asm__ volatile("isb"); }
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static uint64_t span(uint64_t begin, uint64_t end) { return end << 32 | begin; }

/* A quarter at a time: few calls of the task, yet most of a slow thread's share can be stolen. */
static void work_off(const launch *job) {
  _Atomic uint64_t *own = &job->team[job->seat]->share;
  uint64_t range = atomic_load_explicit(own, memory_order_relaxed);
  for (int64_t begin, end; (begin = (uint32_t)range) < (end = range >> 32);) {
    int64_t stop = begin + (end - begin + 3) / 4;
    if (!atomic_compare_exchange_weak(own, &range, span(stop, end))) continue;
    job->task(job->arguments, begin << job->shift, least(stop << job->shift, job->count), job->seat);
    range = atomic_load_explicit(own, memory_order_relaxed);
  }
}

/* Takes all but the first `kept` of every `among` units that are left in a share. */
static uint64_t take(worker *other, int64_t kept, int64_t among) {
  uint64_t range = atomic_load_explicit(&other->share, memory_order_relaxed);
  for (int64_t begin, end; (begin = (uint32_t)range) < (end = range >> 32);) {
    int64_t middle = begin + (end - begin) * kept / among;
    if (atomic_compare_exchange_weak(&other->share, &range, span(begin, middle))) return span(middle, end);
  }
  return 0;
}

/* The loot becomes the thief's share, where others can steal from it in turn. */
static bool run_loot(const launch *job, uint64_t loot) {
  if (!loot) return false;
  atomic_store_explicit(&job->team[job->seat]->share, loot, memory_order_relaxed);
  work_off(job);
  return true;
}

/* Looks at seats 1, 2, 4, ... further on. */
static void steal(const launch *job) {
  for (int64_t step = 1; step < job->seats;)
    step = run_loot(job, take(job->team[(job->seat + step) % job->seats], 1, 2)) ? 1 : 2 * step;
}

static void sleep_until_woken(worker *self) {
  pthread_mutex_lock(&self->mutex);
  atomic_store(&self->asleep, true);
  while (atomic_load(&self->asleep) && atomic_load(&self->state) != OFFERED)
    pthread_cond_wait(&self->alarm, &self->mutex);
  atomic_store(&self->asleep, false);
  pthread_mutex_unlock(&self->mutex);
}

/* Gives up on a worker that lost its core while it held the mutex. The next launch tries again. */
static void wake(worker *other) {
  for (int tries = 0; tries < 256 && atomic_load(&other->asleep); tries++, relax()) {
    if (pthread_mutex_trylock(&other->mutex)) continue;
    atomic_store(&other->asleep, false);
    pthread_mutex_unlock(&other->mutex);
    pthread_cond_signal(&other->alarm);
    return;
  }
}

static void wait_for(worker *other) {
  int64_t since = 0;
  for (unsigned turn = 1; atomic_load_explicit(&other->state, memory_order_acquire); turn++) {
    relax();
    if (turn % 32) continue;
    int64_t time = now();
    if (!since) since = time;
    if (time - since > YIELD_BEFORE_NAP) nanosleep(&(struct timespec){.tv_nsec = NAP}, NULL);
    else if (time - since > SPIN_BEFORE_YIELD) sched_yield();
  }
}

static void take_part(const launch *job) {
  const int64_t below = job->end - job->seat - 1, branches = least(below, BRANCHES);
  worker *children[BRANCHES];
  uint64_t range = below ? take(job->team[job->seat], 1, below + 1) : 0;
  for (int64_t n = 0, begin = (uint32_t)range, units = (range >> 32) - begin; n < branches; n++) {
    const int64_t first = below * n / branches, end = below * (n + 1) / branches;
    worker *child = children[n] = job->team[job->seat + 1 + first];
    child->offer = *job;
    child->offer.seat += 1 + first, child->offer.end = job->seat + 1 + end;
    atomic_store_explicit(&child->share, span(begin + units * first / below, begin + units * end / below),
                          memory_order_relaxed);
    atomic_store_explicit(&child->state, OFFERED, memory_order_release);
  }
  /* Either a worker on its way to sleep sees the offer, or this one sees that it sleeps. */
  if (below) atomic_thread_fence(memory_order_seq_cst);
  for (int64_t n = 0; n < branches; n++) wake(children[n]);
  work_off(job);
  steal(job);
  for (int64_t n = 0; n < branches; n++) {
    int state = atomic_load_explicit(&children[n]->state, memory_order_relaxed);
    if (state == OFFERED && atomic_compare_exchange_strong(&children[n]->state, &state, IDLE))
      run_loot(job, take(children[n], 0, 1));
  }
  for (int64_t n = 0; n < branches; n++) wait_for(children[n]);
}

static void accept_offer(worker *self) {
  int64_t since = now();
  for (unsigned turn = 1;; turn++, relax()) {
    int state = atomic_load_explicit(&self->state, memory_order_relaxed);
    if (state == OFFERED && atomic_compare_exchange_strong(&self->state, &state, WORKING)) return;
    if (turn % 32 == 0 && now() - since > SPIN_BEFORE_SLEEP) {
      sleep_until_woken(self);
      since = now();
    }
  }
}

static void *serve(void *argument) {
  worker *self = argument;
#ifdef __linux__
  pthread_setname_np(pthread_self(), "tenfuse");
  sched_setaffinity(0, sizeof tf_pool_cores, (const cpu_set_t *)tf_pool_cores); /* fails if empty */
#endif
  set_float_mode(IEEE_MODE);
  for (;;) {
    accept_offer(self);
    const launch job = self->offer;
    take_part(&job);
    atomic_store_explicit(&self->state, IDLE, memory_order_release);
  }
  return NULL;
}

/* Signals are for the program's own threads, and a new thread inherits the mask. */
static bool start(worker *fresh) {
  sigset_t all, before;
  pthread_t thread;
  pthread_mutex_init(&fresh->mutex, NULL);
  pthread_cond_init(&fresh->alarm, NULL);
  atomic_store(&used, true);
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  fresh->started = pthread_create(&thread, NULL, serve, fresh) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (fresh->started) pthread_detach(thread);
  return fresh->started;
}

static bool hire(caller *self) {
  for (worker *other = workers; other < workers + MOST_WORKERS; other++) {
    if (atomic_load(&other->hired) || atomic_exchange(&other->hired, true)) continue;
    if (!other->started && !start(other)) {
      atomic_store(&other->hired, false);
      return false;
    }
    atomic_fetch_add(&busy, 1);
    self->team[++self->team_size] = other;
    return true;
  }
  return false;
}

static void dismiss(caller *self) {
  atomic_store(&self->team[self->team_size--]->hired, false);
  atomic_fetch_sub(&busy, 1);
}

/* Returns how many threads take part. Where callers fill the cores, each works alone. */
static int64_t staff(caller *self, int64_t count) {
  const tf_request *request = self->request;
  int64_t room = request->cores, wanted = least(request->threads, count);
  while (self->team_size && atomic_load(&busy) > room) dismiss(self);
  while (self->team_size + 1 < wanted && atomic_load(&busy) < room && hire(self)) continue;
  return least(self->team_size + 1, wanted);
}

static void spread(caller *self, tf_task task, const void *arguments, int64_t count, int64_t seats) {
  launch job = {task, arguments, self->team, count, 0, seats, seats, 0};
  while (count >> job.shift > INT32_MAX) job.shift++;
  atomic_store_explicit(&self->team[0]->share, span(0, ((count - 1) >> job.shift) + 1), memory_order_relaxed);
  take_part(&job);
}

static void enter(caller *self) {
  const tf_host *host = self->request->host;
  if (host) self->host_state = host->unlock();
  atomic_fetch_add(&busy, 1);
}

static void leave(caller *self) {
  const tf_host *host = self->request->host;
  while (self->team_size) dismiss(self);
  atomic_fetch_sub(&busy, 1);
  if (host) host->lock(self->host_state);
}

/* A signal handler may block, fork or run a model, so the caller holds no worker meanwhile. */
static bool interrupted(caller *self) {
  if (!self->request->interruptible || now() < self->next_poll) return false;
  leave(self);
  bool stop = self->request->host->interrupted();
  enter(self);
  self->next_poll = now() + BETWEEN_POLLS;
  return stop;
}

static int parallel_for(tf_call *call, tf_task task, const void *arguments, int64_t count) {
  caller *self = (caller *)call;
  if (interrupted(self)) return -1;
  int64_t number = call->detail[0] ? call->detail[0] - 1 : self->launches;
  bool timed = number < self->request->timed;
  int64_t began = timed ? now() : 0, seats = staff(self, count);
  if (seats > 1) spread(self, task, arguments, count, seats);
  else if (count > 0) task(arguments, 0, count, 0);
  for (; self->launches <= number; self->launches++)
    if (self->launches < self->request->timed) self->request->seconds[self->launches] = 0;
  if (timed) self->request->seconds[number] += (now() - began) * 1e-9;
  return 0;
}

int tf_pool_run(const tf_request *request, tf_outcome *outcome) {
  caller self;
  worker own;
  self.team[0] = &own;
  self.call = (tf_call){
      .dims = request->dims,
      .inputs = (const void *const *)request->tensors,
      .outputs = request->tensors + request->input_count,
      .weights = request->weights,
      .workspace = request->workspace,
      .threads = request->threads,
      .parallel_for = parallel_for,
  };
  self.request = request;
  self.launches = self.team_size = 0;
  self.next_poll = request->interruptible ? now() + BETWEEN_POLLS : 0;
  /* Every thread rounds alike, whatever mode another library has left the caller in. */
  uint64_t mode = float_mode();
  enter(&self);
  set_float_mode(IEEE_MODE);
  int status = request->run(&self.call);
  set_float_mode(mode);
  leave(&self);
  *outcome = (tf_outcome){{self.call.detail[0], self.call.detail[1]}, self.launches};
  return status;
}

/* Only the thread that forked lives on in the child. */
static void forget_threads(void) {
  if (atomic_exchange(&used, false)) memset(workers, 0, sizeof workers);
  atomic_store(&busy, 0);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_threads);
}
