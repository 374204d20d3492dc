#include "solver.h"
#include <time.h>
static int calls = 7;

static double halve(double value) {
  static long uses;
  return value * 0.5 + (++uses & 1);
}

static inline double mean(double one, double other) {
  return (one + other) / 2;
}

struct extent relax(struct grid *grid, int step, long a, long b, long c, long d, long on_stack, long also_on_stack) {
  static long uses;
  struct extent found = {0, 0};
  grid->weigh = halve;
  grid->state = step % 2 ? "odd" : "even";
  uses += calls++ + a + b + c + d + on_stack * also_on_stack;
  for (int at = 1; at < CELLS; at++) {
    grid->cell[at] = mean(grid->cell[at - 1], grid->cell[at]) + (uses & 3);
    if (grid->cell[at] > found.largest) found = (struct extent){grid->cell[at], at % 100};
  }
  return found;
}

// gcc knows which registers this leaves alone, and keeps its caller's values there.
__attribute__((noinline)) long count_above(const struct grid *grid, double least) {
  long count = 0;
  for (int at = 0; at < CELLS; at++) count += grid->cell[at] > least;
  return count;
}

long count_often(const struct grid *grid) {
  long count = 0;
  for (int least = 0; least < 4; least++) count += count_above(grid, grid->weigh(least));
  return count;
}

// The C library chooses this function when it is linked.
long started_at(void) { return time(0); }
