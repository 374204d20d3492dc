// Its threads change cores between regions, and it keeps data just below their stacks, which newer glibc merges with it.
#define _GNU_SOURCE
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

static cpu_set_t allowed;
static __thread unsigned visits;
static unsigned total[1024];

static void move_on(int step) {
  int wanted = (omp_get_thread_num() + step) % CPU_COUNT(&allowed);
  cpu_set_t one;
  CPU_ZERO(&one);
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (CPU_ISSET(core, &allowed) && wanted-- == 0) CPU_SET(core, &one);
  sched_setaffinity(0, sizeof one, &one);
}

static void *beside_the_stacks(void) {
  return mmap(0, (9 << 20) + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
}

__attribute__((noinline)) static unsigned with_scratch(unsigned seed) {
  volatile unsigned scratch[2048];
  for (int i = 0; i < 2048; i++) scratch[i] = seed * i;
  return scratch[seed % 2048];
}

static void *on_thread(void *unused) {
  for (int call = 0; call < 4; call++)
    for (int i = 0; i < 1024; i++) // REGION thread
      total[i] += with_scratch(i);
  return unused;
}

int main(void) {
  sched_getaffinity(0, sizeof allowed, &allowed);
#pragma omp parallel
  visits++;
  unsigned long *below = beside_the_stacks();
#pragma omp parallel
  {
    void *volatile first = malloc(400);
    free(first);
  }
  for (int step = 0; step < 8; step++) {
#pragma omp parallel
    move_on(step);
#pragma omp parallel for // REGION moves
    for (int i = 0; i < 1024; i++) {
      total[i] += with_scratch(i) + visits++;
      if (i % 512 == 0) move_on(step + 1);
    }
#pragma omp parallel for // REGION clock
    for (int i = 0; i < 1024; i++) below[i] = __builtin_ia32_rdtsc();
#pragma omp parallel // REGION scratch
    {
      unsigned *volatile block = malloc(400);
#pragma omp for schedule(dynamic)
      for (int i = 0; i < 1024; i++) {
        for (int j = 4; j < 100; j++) block[j] = i * j;
        total[i] += block[4 + i % 96] + with_scratch(i);
      }
      free(block);
    }
  }
  pthread_t thread;
  pthread_create(&thread, 0, on_thread, 0);
  pthread_join(thread, 0);
  printf("%u\n", total[999]);
}
