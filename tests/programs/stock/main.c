#include "solver.h"
#include <stdio.h>

// solver.c has a variable of this name too.
static int calls;
static struct grid heat;

int main(void) {
  for (int at = 0; at < CELLS; at++) heat.cell[at] = at % 13;
  double sum = 0;
  for (int step = 0; step < 3000; step++) {
    struct extent found = relax(&heat, step, 1, 2, 3, 4, 5, 6);
    sum += found.largest + found.place + count_often(&heat);
    calls++;
  }
  printf("%.17g %d %s\n", sum, calls, heat.state);
}
