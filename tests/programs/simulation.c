// A time-step loop that runs once, around a loop, a short loop, a loop that prints, and a recursion.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
static unsigned long state[30000];

static unsigned long mix(unsigned long value) {
  for (int round = 0; round < state[0] % 2 + 3; round++) value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9u;
  return value;
}

__attribute__((noinline)) static unsigned long tree(int depth, unsigned long seed) { // REGION tree
  return depth ? tree(depth - 1, seed * 3) ^ tree(depth - 1, seed + 7) * 5 : seed;
}

int main(int count, char **words) {
  int steps = atoi(words[count - 1]);
  for (int step = 0; step < steps; step++) {
    for (int i = 1; i < 30000; i++) // REGION mixing
      state[i] = mix(state[i - 1] + step);
    state[1] += tree(15, state[9]);
    for (int half = 0; half < 2; half++) { // REGION printing
      unsigned long hash = 0;
      for (int i = 0; i < 90000; i++) // REGION hashing
        hash = (hash ^ state[i % 30000]) * 1099511628211u;
      printf("%lx\n", hash);
      fflush(stdout), umask(022); // No record can hold the second call.
    }
  }
}
