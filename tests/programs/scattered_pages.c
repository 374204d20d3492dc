// More separate pages than the kernel allows mappings, each visited twice.
// TOO SLOW FOR VARIANTS
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  enum { PAGES = 36000 };
  char *pages = calloc(2 * PAGES, 4096);
  for (long i = 0; i < PAGES; i += 50) pages[2 * i << 12] = 1;
  for (long i = 0; i < 2 * PAGES; i++) // REGION verified 1
    pages[2 * (i % PAGES) << 12] += 3;
  printf("%d %d\n", pages[0], pages[2 << 12]);
}
