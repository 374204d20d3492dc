#include <stdio.h>

enum { CELLS = 100000 };
static double cell[CELLS];

int main(void) {
  double total = 0;
  for (int step = 0; step < 1000; step++) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum) schedule(dynamic, 5000)
    for (int at = 0; at < CELLS; at++) {
      cell[at] = cell[at] / 3 + at % 7;
      sum += cell[at];
    }
    total += sum;
  }
  printf("%.6g\n", total);
}
