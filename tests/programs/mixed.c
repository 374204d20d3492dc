// One region that leaves integers and floating-point numbers, calls a helper of the back end, and frees memory.
#include <stdio.h>
#include <stdlib.h>

static unsigned counts[512];
static double values[512];

__attribute__((noinline)) static void step(int power) {
  for (int i = 0; i < 512; i++) {
    counts[i] += 1000003;
    values[i] = __builtin_powi(values[i] * 4 + i, power) * 2.5e-1;
    char *volatile block = malloc(24);
    free(block);
  }
}

int main(int argc, char **argv) {
  for (int call = 0; call < 50; call++) step(argc);
  printf("%u %g\n", counts[7], values[7]);
}
