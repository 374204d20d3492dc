// Writes and reads 256 MB, and prints its peak memory in kilobytes.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

int main(void) {
  enum { WORDS = 32 << 20 };
  volatile long *words = malloc(WORDS * sizeof *words);
  for (long i = 0; i < WORDS; i++) words[i] = i;
  for (long i = 0; i < WORDS; i++) words[i];
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  printf("%ld\n", usage.ru_maxrss);
}
