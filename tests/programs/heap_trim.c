// Each invocation moves the break up and down, and maps and unmaps a large block.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  long sum = 0;
  for (int call = 0; call < 6; call++)
    for (int round = 0; round < 2; round++) { // REGION verified 6
      char *volatile small[20], *volatile large = malloc(64 << 20);
      for (int i = 0; i < 20; i++) small[i] = memset(malloc(60000), i + call, 60000);
      large[5 << 20] = small[7][99];
      sum += large[5 << 20];
      for (int i = 19; i >= 0; i--) free(small[i]);
      free(large);
    }
  printf("%ld\n", sum);
}
