// A call that only asks is no input or output, and is answered in a replay as it was in the application.
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

static int keys[20000];
long ids[8];
char folder[4096];
struct utsname names;
struct rlimit limit;
cpu_set_t cores;
clock_t stamps[8];

static int order(const void *left, const void *right) { return *(int *)left - *(int *)right; }

int main(void) {
  unsigned seed = 1;
  long late = 0;
  for (int call = 0; call < 2; call++) {
    for (int part = 0; part < 2; part++) { // REGION verified 2
      for (int i = 0; i < 20000; i++) keys[i] = (seed = seed * 1664525 + 1013904223) >> 8;
      qsort(keys, 20000, sizeof *keys, order);
    }
    for (int i = 0; i < 8; i++) { // REGION verified 2
      ids[i] = getpid() + 3 * gettid() + 5 * getppid() + 7 * getuid();
      late += !getcwd(folder, sizeof folder) + uname(&names) + getrlimit(RLIMIT_NOFILE, &limit);
      late += sched_getaffinity(0, sizeof cores, &cores);
    }
    for (int i = 0; i < 8; i++) // REGION verified 2
      late += clock() > 1000l * CLOCKS_PER_SEC;
    for (int i = 0; i < 8; i++) // REGION verified 2
      stamps[i] = clock();
    for (int i = 0; i < 8; i++) // REGION io `prlimit64`
      late += setrlimit(RLIMIT_NOFILE, &limit);
  }
  printf("%d %ld\n", keys[1000], late);
}
