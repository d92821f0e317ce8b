/* The one thread pool of a process.
 *
 * A call hires idle workers while cores are free, and keeps them from launch to launch, so that a
 * thread meets the same rows again. A launch gives each thread a contiguous share of the tiles; a
 * thread that runs out steals half of another's. The caller offers the launch to each worker and
 * withdraws the offers not taken when the tiles are gone, so it waits only for tiles in progress,
 * never for a worker that is asleep or has lost its core.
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
  LINE = 128, /* processors fetch cache lines in pairs */
  /* In nanoseconds. */
  SPIN_BEFORE_SLEEP = 200000,
  SPIN_BEFORE_YIELD = 100000,
  YIELD_BEFORE_NAP = 5000000,
  NAP = 50000,
  BETWEEN_POLLS = 100000000,
};

/* The units from the low half up to the high half. One word, so both ends move by one exchange. */
typedef struct {
  _Alignas(LINE) _Atomic uint64_t range;
} share;

typedef struct {
  tf_task task;
  const void *arguments;
  int64_t count, seats;
  int shift; /* a unit is 1 << shift tiles, so that units can be counted in 32 bits */
  share *shares;
} launch;

enum { IDLE, OFFERED, WORKING };

typedef struct {
  _Alignas(LINE) atomic_int state;
  int64_t seat;
  launch offer;
  _Alignas(LINE) atomic_bool hired, asleep;
  bool started; /* belongs to whoever has hired the worker */
  pthread_mutex_t mutex;
  pthread_cond_t alarm;
} worker;

typedef struct {
  tf_call call; /* first, since parallel_for is given its address */
  const tf_request *request;
  void *host_state;
  int64_t launches, next_poll, team_size;
  worker *team[MOST_WORKERS];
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
static void work_off(const launch *job, int64_t seat) {
  _Atomic uint64_t *own = &job->shares[seat].range;
  uint64_t range = atomic_load_explicit(own, memory_order_relaxed);
  for (int64_t begin, end; (begin = (uint32_t)range) < (end = range >> 32);) {
    int64_t stop = begin + (end - begin + 3) / 4;
    if (!atomic_compare_exchange_weak(own, &range, span(stop, end))) continue;
    job->task(job->arguments, begin << job->shift, least(stop << job->shift, job->count), seat);
    range = atomic_load_explicit(own, memory_order_relaxed);
  }
}

/* The loot becomes the thief's share, where others can steal from it in turn. */
static bool steal(const launch *job, int64_t seat) {
  for (int64_t step = 1; step < job->seats; step++) {
    _Atomic uint64_t *other = &job->shares[(seat + step) % job->seats].range;
    uint64_t range = atomic_load_explicit(other, memory_order_relaxed);
    for (int64_t begin, end; (begin = (uint32_t)range) < (end = range >> 32);) {
      int64_t middle = begin + (end - begin) / 2;
      if (!atomic_compare_exchange_weak(other, &range, span(begin, middle))) continue;
      atomic_store_explicit(&job->shares[seat].range, span(middle, end), memory_order_relaxed);
      return true;
    }
  }
  return false;
}

static void take_part(const launch *job, int64_t seat) {
  do work_off(job, seat);
  while (steal(job, seat));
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
    take_part(&self->offer, self->seat);
    atomic_store_explicit(&self->state, IDLE, memory_order_release);
  }
  return NULL;
}

static void withdraw_offer(worker *other) {
  int state = atomic_load_explicit(&other->state, memory_order_acquire);
  if (state == OFFERED && atomic_compare_exchange_strong(&other->state, &state, IDLE)) return;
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
    self->team[self->team_size++] = other;
    return true;
  }
  return false;
}

static void dismiss(caller *self) {
  atomic_store(&self->team[--self->team_size]->hired, false);
  atomic_fetch_sub(&busy, 1);
}

/* Returns how many threads take part. Where callers fill the cores, each works alone. */
static int64_t staff(caller *self, int64_t count) {
  const tf_request *request = self->request;
  int64_t room = request->cores > request->threads ? request->cores : request->threads;
  int64_t wanted = least(request->threads, count);
  while (self->team_size && atomic_load(&busy) > room) dismiss(self);
  while (self->team_size + 1 < wanted && atomic_load(&busy) < room && hire(self)) continue;
  return least(self->team_size + 1, wanted);
}

static void spread(caller *self, tf_task task, const void *arguments, int64_t count, int64_t seats) {
  share shares[seats];
  launch job = {task, arguments, count, seats, 0, shares};
  while (count >> job.shift > INT32_MAX) job.shift++;
  int64_t units = ((count - 1) >> job.shift) + 1;
  for (int64_t seat = 0; seat < seats; seat++)
    atomic_init(&shares[seat].range, span(units * seat / seats, units * (seat + 1) / seats));
  for (int64_t seat = 1; seat < seats; seat++) {
    worker *other = self->team[seat - 1];
    other->offer = job;
    other->seat = seat;
    atomic_store_explicit(&other->state, OFFERED, memory_order_release);
  }
  /* Either a worker on its way to sleep sees the offer, or the caller sees that it sleeps. */
  atomic_thread_fence(memory_order_seq_cst);
  for (int64_t seat = 1; seat < seats; seat++) wake(self->team[seat - 1]);
  take_part(&job, 0);
  for (int64_t seat = 1; seat < seats; seat++) withdraw_offer(self->team[seat - 1]);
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
