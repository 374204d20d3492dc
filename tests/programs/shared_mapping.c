// The capturing child must not add to a shared counter a second time.
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
  long *counters = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int call = 0; call < 5; call++)
    for (int i = 0; i < 8192; i++) // REGION verified 5
      counters[i] += i;
  printf("%ld\n", counters[8191]);
}
