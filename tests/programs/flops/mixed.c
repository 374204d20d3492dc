// Branchy, vector and library arithmetic, for comparing with callgrind.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static float samples[4099];
static double (*const shapes[])(double) = {sin, exp, sqrt, log1p};

static int by_size(const void *a, const void *b) { return (*(float *)a > *(float *)b) - (*(float *)a < *(float *)b); }

static double area(double from, double to, int shape, int depth) {
  double middle = (from + to) / 2, estimate = shapes[shape](middle) * (to - from);
  if (depth == 0 || fabs(estimate) < 1e-3)
    return estimate;
  return area(from, middle, shape, depth - 1) + area(middle, to, shape, depth - 1);
}

int main(void) {
  double sum = 0;
  for (int round = 0; round < 8; round++) {
    for (int i = 0; i < 4099; i++)
      samples[i] = samples[i] * 0.5f + (float)(i * 7919 % (round + 101)) / 3;
    qsort(samples, 4099, sizeof *samples, by_size);
    sum += area(0, 1 + round, round % 4, 10) + samples[100 * round];
  }
  printf("%.6g\n", sum);
}
