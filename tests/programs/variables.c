// Has variables beside what its regions read: on the first stack, and copied whole, in part and into a freed block.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
  unsigned counts[512];
  char header[100];
  char *freed;
  const char *salt;
} state;

__attribute__((noinline)) static void tally(const char *word) {
  for (int i = 0; i < 512; i++) // REGION argument
    state.counts[i] = state.counts[i] * 31 + word[i % 16];
}

__attribute__((noinline)) static void season(void) {
  for (int i = 0; i < 512; i++) // REGION pointer
    state.counts[i] += state.salt[i % 12];
}

// The result is the same whatever the variable says.
__attribute__((noinline)) static void dawdle(void) {
  for (int i = 0; i < 64; i++) { // REGION getenv
    volatile int is_slow = i == 0 && getenv("PACE") && getenv("PACE")[0] == 's';
    for (volatile int wait = 0; wait < 1000 + is_slow; wait++) state.counts[i] = 1;
  }
}

__attribute__((noinline)) static void share(unsigned *sums) {
#pragma omp parallel for // REGION team
  for (int i = 0; i < 64; i++) sums[i] += state.counts[i];
}

int main(int count, char **words) {
  char *token = getenv("TOKEN");
  unsigned *sums = calloc(64, sizeof *sums);
  char *volatile whole = strdup(token);
  state.freed = strdup(token);
  free(state.freed);
  snprintf(state.header, sizeof state.header, "Bearer %s", token + 4);
  state.salt = getenv("SALT");
  for (int call = 0; call < 3; call++) {
    dawdle();
    tally(words[1]);
    season();
    share(sums);
  }
  printf("%u %zu\n", sums[9], strlen(whole) + strlen(state.header));
}
