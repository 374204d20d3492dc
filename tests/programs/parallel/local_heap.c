// The threads fill an array that only a local variable points to. One of its fields depends on how many they are.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

struct cell {
  long visits;
  double weight;
};

int main(void) {
  enum { N = 30000 };
  struct cell *cells = calloc(N, sizeof *cells);
  for (int call = 0; call < 4000; call++) {
#pragma omp parallel for // REGION filling
    for (int i = 0; i < N; i++) {
      cells[i].visits += i;
      cells[i].weight = i < 100 ? 1 : 0.5 * omp_get_num_threads();
    }
  }
  printf("%ld %g\n", cells[9].visits, cells[N - 1].weight);
}
