// Inlined into its callers, `sum` has constant lengths, and -ffast-math adds its terms in another order than it does in
// the outlined loop. `scramble` is the same either way. The run also prints a time.
// FLAGS -ffast-math
#include <stdio.h>
#include <time.h>

static float terms[4096];
static unsigned words[4096];

static inline float sum(int count, int step) {
  float total = 0;
  for (int i = 0; i < count; i++) total += terms[i * step]; // REGION sum
  return total;
}

__attribute__((noinline)) static void scramble(void) {
  for (int i = 0; i < 4096; i++) words[i] = words[i] * 31 + i; // REGION scramble
}

int main(void) {
  for (int i = 0; i < 4096; i++) terms[i] = 1.0f / (i + 1);
  double all = 0;
  for (int call = 0; call < 200; call++) {
    terms[call] += 0.001f;
    all += sum(2048, 2) + sum(31, 1);
    scramble();
  }
  printf("%.9f %u in %ldus\n", all, words[9], (long)clock());
}
