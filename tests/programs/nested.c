// Regions at three depths share one build and one run, and a static variable changes only inside them.
#include <stdio.h>

static int calls;
static double grid[30][400];

static void relax(void) {
  for (int row = 1; row < 30; row++) // REGION verified 60
    for (int i = 0; i < 400; i++) { // REGION verified 1740
      grid[row][i] += grid[row - 1][i] / 2 + calls;
      calls += i == 7;
    }
}

int main(void) {
  for (int step = 0; step < 20; step++) {
    calls = step;
    for (int sweep = 0; sweep < 3; sweep++) // REGION verified 20
      relax();
    printf("%d %g\n", calls, grid[29][5]);
  }
}
