#include "model.h"
#include <cassert>
#include <cstdlib>

static double scratch[64];
static double scale = 1.5;

__attribute__((noinline)) static double mean(std::vector<double> values) {
  double sum = 0;
  for (double value : values)
    sum += value;
  return sum / values.size();
}

void never_called(int size) { assert(size > 0); }

double advance(Model &model) {
  for (int i = 0; i < 64; i++)
    scratch[i] = table[slot(i, 3)] * scale;
  double pull = mean(model.history) + scratch[model.particles[0].hits % 64];
  for (Particle &particle : model.particles) { // REGION particles
    particle.position[1] = particle.position[1] * damping + weigh(pull);
    particle.hits += 1;
  }
  std::vector<double> next;
  for (double value : model.history)
    next.push_back(value * 0.9 + 0.03);
  model.history.swap(next);
  return pull;
}

long count(long step) {
  long sum = 0;
  for (long i = 1; i < 3000; i++) // REGION divisions
    sum += (step + 12345678901) / i;
  return sum;
}
