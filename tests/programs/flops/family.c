// Threads, processes and libraries. Each `work(n)` is n double-precision operations.
#include "cere_markers.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void work(long count) {
  while (count--)
    __asm__ volatile("addsd %%xmm0, %%xmm0" ::: "xmm0");
}

#ifdef WORK
void library(void) { work(WORK); }
#else
static pthread_barrier_t barrier;
static char *again[] = {"./family", "again", 0};

static void *worker(void *count) { return work((long)count), count; }
static void *replacer(void *none) { return work(20), execv(again[0], again), none; }

static void *spinner(void *none) {
  for (;;)
    __asm__ volatile("addss %%xmm0, %%xmm0" ::: "xmm0");
}

static void *bystander(void *none) {
  work(1);
  pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
  work(500);
  pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
  return work(2), none;
}

int main(int count, char **arguments) {
  const char *what = arguments[count - 1];
  pthread_t threads[8];
  if (!strcmp(what, "threads"))
    for (int round = 0; round < 3; round++) {
      for (long i = 0; i < 8; i++)
        pthread_create(&threads[i], 0, worker, (void *)(1000000 * (i + 1)));
      for (int i = 0; i < 8; i++)
        pthread_join(threads[i], 0);
    }
  if (!strcmp(what, "processes")) {
    work(1);
    if (!fork())
      work(10), execv(again[0], again);
    wait(0);
    posix_spawn(&count, again[0], 0, 0, again, 0);
    wait(0);
    pthread_create(threads, 0, replacer, 0);
    pause();
  }
  if (!strcmp(what, "again"))
    work(300);
  if (!strcmp(what, "libraries"))
    for (int i = 0; i < 4; i++) { // each is loaded where the last one was
      void *library = dlopen(i % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
      ((void (*)(void))dlsym(library, "library"))();
      dlclose(library);
    }
  if (!strcmp(what, "sections")) {
    pthread_barrier_init(&barrier, 0, 2);
    pthread_create(threads, 0, bystander, 0);
    pthread_barrier_wait(&barrier);
    __SSC_MARK(0xFACE);
    work(30);
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    __SSC_MARK(0xDEAD);
    pthread_barrier_wait(&barrier);
    __SSC_MARK(0x111);
    work(4);
    __SSC_MARK(0x222);
    __SSC_MARK(0xFACE);
    work(40);
    __SSC_MARK(0xDEAD);
    pthread_join(threads[0], 0);
  }
  if (!strcmp(what, "crash")) {
    work(100);
    __asm__ volatile("addsd %%xmm0, %%xmm0; addsd 0, %%xmm0; addsd %%xmm0, %%xmm0" ::: "xmm0");
  }
  if (!strcmp(what, "kill")) {
    for (int i = 0; i < 4; i++)
      pthread_create(&threads[i], 0, spinner, 0);
    work(100), raise(SIGKILL);
  }
  if (!strcmp(what, "wait"))
    work(100), fclose(fopen("ready", "w")), pause();
  return 0;
}
#endif
