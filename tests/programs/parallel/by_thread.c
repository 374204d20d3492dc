// FLAGS -fopenmp
// One word counts the threads. With a STEP, all the others depend on them too.
#include <omp.h>
#include <stdio.h>

#ifndef STEP
#define STEP 0
#endif

enum { N = 50000 };
static unsigned long data[N], entries;

int main(void) {
  for (int call = 0; call < 5000; call++) {
#pragma omp parallel
    {
#pragma omp atomic
      entries++;
      int step = STEP * omp_get_thread_num();
#pragma omp for
      for (int i = 0; i < N; i++) data[i] = data[i] * 6364136223846793005 + i + 1 + step;
    }
  }
  printf("%lu %lu\n", data[9], entries);
}
