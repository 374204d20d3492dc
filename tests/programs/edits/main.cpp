#include "model.h"
#include <cstdio>

double table[64 * 64];
double damping = 0.5;

#define FORMAT "%.6g %ld\n"
static double start = 0.1;

int main() {
  for (int row = 0; row < 64; row++)
    for (int column = 0; column < 64; column++)
      table[slot(row, column)] = row + 0.01 * column;
  Model model;
  model.particles.resize(2000);
  model.history.assign(500, +start);
  double energy = 0;
  long counted = 0;
  for (int step = 0; step < 16000; step++) {
    energy += advance(model);
    counted += count(step);
  }
  printf(FORMAT, energy, counted);
}
