// Prints a checksum. With an argument, it also says whether it was optimised, which is a result that tuning changes.
#include <stdio.h>

unsigned mix(unsigned *cells, int count);

static unsigned cells[4096];

int main(int argument_count, char **arguments) {
  unsigned checksum = 0;
  for (int round = 0; round < 12000; round++)
    checksum = 31 * checksum + mix(cells, 4096);
#ifdef __OPTIMIZE__
  checksum += argument_count - 1;
#endif
  printf("%u\n", checksum);
}
