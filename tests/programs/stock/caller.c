#include <stdio.h>

void scramble(unsigned long *state, double *result);

int main(void) {
  unsigned long state = 1;
  double result = 0;
  for (int call = 0; call < 800; call++) scramble(&state, &result);
  printf("%.17g\n", result);
}
