#include "gates.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "harness.h"

enum { MOMENT_NS = 20 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

struct test_thread {
  pthread_t id;
  void (*body)(void *argument);
  void *argument;
  bool blocked, ended;
};

// One lock serves every gate and thread, so a gate needs no setting up or tearing down.
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static _Thread_local test_thread *self;

static void set(bool *flag, bool value) {
  pthread_mutex_lock(&mutex);
  *flag = value;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

void gate_meet(test_gate *gate, unsigned count) {
  pthread_mutex_lock(&mutex);
  if (++gate->arrivals == count) gate->open = true;
  pthread_cond_broadcast(&changed);
  while (!gate->open) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

void gate_pass(test_gate *gate) { gate_meet(gate, 0); }

void gate_open(test_gate *gate) { set(&gate->open, true); }

bool gate_is_open(test_gate *gate) {
  pthread_mutex_lock(&mutex);
  bool open = gate->open;
  pthread_mutex_unlock(&mutex);
  return open;
}

void gate_await_arrivals(test_gate *gate, unsigned count) {
  pthread_mutex_lock(&mutex);
  while (gate->arrivals < count) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

static void *before_wait(void *user) {
  (void)user;
  if (self != NULL) set(&self->blocked, true);
  return self;
}

static void after_wait(void *user, void *token) {
  (void)user;
  test_thread *thread = token;
  if (thread != NULL) set(&thread->blocked, false);
}

static void watch_waits(void) {
  static const gpulease_wait_hooks hooks = {
      .struct_size = sizeof hooks, .before = before_wait, .after = after_wait};
  CHECK_OK(gpulease_wait_hooks_add(&hooks));
}

static void *run_body(void *argument) {
  self = argument;
  self->body(self->argument);
  set(&self->ended, true);
  return NULL;
}

test_thread *thread_start(void (*body)(void *argument), void *argument) {
  static pthread_once_t watching = PTHREAD_ONCE_INIT;
  pthread_once(&watching, watch_waits);
  test_thread *thread = calloc(1, sizeof *thread);
  CHECK(thread != NULL);
  thread->body = body;
  thread->argument = argument;
  CHECK_EQ(pthread_create(&thread->id, NULL, run_body, thread), 0);
  return thread;
}

bool thread_blocks(test_thread *thread) {
  pthread_mutex_lock(&mutex);
  while (!thread->blocked && !thread->ended) pthread_cond_wait(&changed, &mutex);
  bool blocked = thread->blocked;
  pthread_mutex_unlock(&mutex);
  return blocked;
}

bool thread_lingers(test_thread *thread) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_nsec += MOMENT_NS;
  deadline.tv_sec += deadline.tv_nsec / SECOND_NS;
  deadline.tv_nsec %= SECOND_NS;
  pthread_mutex_lock(&mutex);
  while (!thread->ended && pthread_cond_timedwait(&changed, &mutex, &deadline) == 0) continue;
  bool running = !thread->ended;
  pthread_mutex_unlock(&mutex);
  return running;
}

void thread_join(test_thread *thread) {
  CHECK_EQ(pthread_join(thread->id, NULL), 0);
  free(thread);
}

typedef struct {
  pthread_t id;
  void (*body)(void *shared, unsigned index);
  void *shared;
  unsigned index;
} team_member;

static void *run_member(void *argument) {
  team_member *member = argument;
  member->body(member->shared, member->index);
  return NULL;
}

// These threads are not watched: the watcher's lock would order them and hide the library's races.
void threads_run(unsigned count, void (*body)(void *shared, unsigned index), void *shared) {
  team_member *team = calloc(count, sizeof *team);
  CHECK(team != NULL);
  for (unsigned i = 0; i < count; i++) {
    team[i] = (team_member){.body = body, .shared = shared, .index = i};
    CHECK_EQ(pthread_create(&team[i].id, NULL, run_member, &team[i]), 0);
  }
  for (unsigned i = 0; i < count; i++) CHECK_EQ(pthread_join(team[i].id, NULL), 0);
  free(team);
}
