// Heat spreads through a plate, which also radiates. Two loops hold nearly all of the run.
#include <math.h>
#include <stdio.h>

enum { SIDE = 160, STEPS = 8000 };

static double plate[SIDE][SIDE], next[SIDE][SIDE];

static void diffuse(void) {
  for (int y = 1; y < SIDE - 1; y++)
    for (int x = 1; x < SIDE - 1; x++)
      next[y][x] = 0.2 * (plate[y][x] + plate[y - 1][x] + plate[y + 1][x] + plate[y][x - 1] + plate[y][x + 1]);
}

static double radiate(void) {
  double lost = 0;
  for (int y = 1; y < SIDE - 1; y++)
    for (int x = 1; x < SIDE - 1; x++) {
      double loss = 1e-6 * next[y][x] * sqrt(next[y][x]);
      plate[y][x] = next[y][x] - loss;
      lost += loss;
    }
  return lost;
}

int main(void) {
  for (int y = 0; y < SIDE; y++)
    for (int x = 0; x < SIDE; x++) plate[y][x] = y == 0 ? 900 : 20;
  double lost = 0;
  for (int step = 0; step < STEPS; step++) {
    diffuse();
    lost += radiate();
  }
  printf("centre %.6f, radiated %.3f\n", plate[SIDE / 2][SIDE / 2], lost);
}
