// Each step has two parallel regions, with serial code between them. The steps are long, since every barrier can take
// milliseconds on a busy machine.
#include <stdio.h>

#ifndef DAMPING
#define DAMPING 0.999
#endif

enum { CELLS = 20000 };
static double height[CELLS], speed[CELLS];

__attribute__((noinline)) static void step(int time) {
#pragma omp parallel for // REGION spreading
  for (int i = 1; i < CELLS - 1; i++)
    for (int part = 0; part < 100; part++)
      speed[i] = DAMPING * speed[i] + (height[i - 1] + height[i + 1] - 2 * height[i]) / (300 + part);
  speed[time * 37 % CELLS] += 1;
#pragma omp parallel for
  for (int i = 0; i < CELLS; i++)
    height[i] += speed[i] / 7;
}

int main(void) {
  for (int i = 0; i < CELLS; i++)
    height[i] = i % 13;
  for (int time = 0; time < 60; time++)
    step(time);
  printf("%.6f\n", height[CELLS / 2]);
}
