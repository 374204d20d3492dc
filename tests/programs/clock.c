// FLAGS -g
// A clock's readings are recorded, so a region may store them. The processor's counter cannot be recorded.
#include <stdio.h>
#include <sys/time.h>
#include <time.h>

struct timespec stamps[100];
struct timeval days[100];
long seconds[100], counts[100];

int main(void) {
  long rounds = 0;
  for (int call = 0; call < 4; call++) {
    for (int i = 0; i < 100; i++) // REGION verified 4
      rounds += time(0) > 1000;
    for (int i = 0; i < 100; i++) // REGION verified 4
      clock_gettime(i % 2 ? CLOCK_MONOTONIC : CLOCK_THREAD_CPUTIME_ID, stamps + i);
    for (int i = 0; i < 100; i++) // REGION verified 4
      gettimeofday(days + i, 0), time(seconds + i);
    for (int i = 0; i < 100; i++) // REGION mismatch different bytes near `counts[0]`
      counts[i] = __builtin_ia32_rdtsc();
  }
  printf("%ld\n", rounds);
}
