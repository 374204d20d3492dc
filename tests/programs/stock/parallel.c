#include <stdio.h>

enum { CELLS = 100000 };
static double cell[CELLS];

int main(void) {
  double total = 0;
  for (int step = 0; step < 40; step++) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum) schedule(dynamic, 5000)
    for (int at = 0; at < CELLS; at++) {
      // On a busy machine, threads that work for less than a tick of the kernel escape the samples.
      for (int again = 0; again < 30; again++) cell[at] = cell[at] / 3 + at % 7;
      sum += cell[at];
    }
    total += sum;
  }
  printf("%.6g\n", total);
}
