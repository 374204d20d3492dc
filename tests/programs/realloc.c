// realloc moves or grows a mapping whose pages the invocation has not touched yet.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
  size_t size = 1 << 20;
  unsigned char *block = memset(malloc(size), 7, size);
  long sum = 0;
  for (int call = 0; call < 6; call++)
    for (int i = 0; i < 3; i++) { // REGION verified 6
      block = realloc(block, size + 300000);
      memset(block + size, call + i, 300000);
      size += 300000;
      sum += block[size / 3];
    }
  printf("%ld\n", sum);
}
