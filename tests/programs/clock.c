// Looking at the clock can be replayed. Storing it cannot.
#include <stdio.h>
#include <time.h>

struct timespec stamps[100];

int main(void) {
  long rounds = 0;
  for (int call = 0; call < 4; call++) {
    for (int i = 0; i < 100; i++) // REGION verified 4
      rounds += time(0) > 1000;
    for (int i = 0; i < 100; i++) // REGION mismatch different bytes
      clock_gettime(CLOCK_MONOTONIC, stamps + i);
  }
  printf("%ld\n", rounds);
}
