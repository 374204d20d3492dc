// FLAGS -fopenmp
// The first two regions free all that they allocate. The others do not give the same result with more threads.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 2048 };
static double rows[ROWS], *kept[ROWS], *own[8], *mine;
#pragma omp threadprivate(mine)

static double *scratch(long words) {
  double *block = malloc(words * sizeof *block);
  asm volatile("" : "+r"(block));
  return block;
}

static double sum(double *block, long words, int seed) {
  double total = 0;
  for (long i = 0; i < words; i++) block[i] = (i + seed) / 3.0;
  asm volatile("" : : "r"(block) : "memory");
  for (long i = 0; i < words; i++) total += 1e9 / (block[i] + 7);
  return total;
}

int main(void) {
  own[0] = scratch(8);
  for (int call = 0; call < 4; call++) {
    // Blocks that glibc maps one by one, and enough others that it trims the heap.
#pragma omp parallel for // REGION large
    for (int row = 0; row < 6; row++) {
      double *mapped = realloc(scratch(5 << 20), 48 << 20), *parts[8];
      for (int part = 0; part < 8; part++) rows[row] += sum(parts[part] = scratch(8000), 8000, row + call);
      rows[row] += sum(mapped, 1000, call);
      for (int part = 0; part < 8; part++) free(parts[part]);
      free(mapped);
    }
#pragma omp parallel // REGION single
    {
      double *shared;
#pragma omp single copyprivate(shared)
      sum(shared = scratch(ROWS), ROWS, call);
#pragma omp for
      for (int row = 0; row < ROWS; row++) rows[row] += shared[row];
#pragma omp single
      free(shared);
    }
#pragma omp parallel for // REGION by_thread
    for (int row = 0; row < ROWS; row++) {
      double *block = scratch(8);
      rows[row] += sum(block, 8, omp_get_thread_num());
      free(block);
    }
#pragma omp parallel for // REGION keeps
    for (int row = 0; row < ROWS; row++) rows[row] += sum(kept[row] = scratch(8), 8, call);
#pragma omp parallel // REGION privately
    {
      mine = scratch(1 << 20);
#pragma omp for
      for (int row = 0; row < ROWS; row++) rows[row] += sum(mine, 8, call);
    }
#pragma omp parallel for // REGION unset
    for (int row = 0; row < ROWS; row++) rows[row] += sum(own[omp_get_thread_num()], 8, row);
  }
  printf("%g\n", rows[3]);
}
