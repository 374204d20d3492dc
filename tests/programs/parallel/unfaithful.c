// FLAGS -fopenmp
// What must not pass for a faithful replay.
#include <omp.h>
#include <stdio.h>
#include <x86intrin.h>

enum { N = 4096 };
static long data[N], stamps[64], partial[64];
static volatile int arrived;

int main(void) {
  int threads = omp_get_max_threads();
  for (int call = 0; call < 6; call++) {
#pragma omp parallel // REGION clock
    stamps[omp_get_thread_num()] = __rdtsc();
#pragma omp parallel // REGION prints
    if (omp_get_thread_num() == threads - 1) fputs(".", stderr); // Only the first thread is recorded.
#pragma omp parallel for // REGION partial
    for (int i = 0; i < N; i++) partial[omp_get_thread_num()] += data[i] += i;
    arrived = 0;
#pragma omp parallel // REGION waits
    {
      if (omp_get_thread_num() == threads - 1) arrived = 1;
      while (!arrived) {}
    }
  }
  printf("%ld\n", data[9]);
}
