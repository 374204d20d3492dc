// A read-only file that the region reads travels in the dump.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
  const char *text = mmap(0, 300, PROT_READ, MAP_PRIVATE, open(__FILE__, O_RDONLY), 0);
  unsigned hash = 0;
  for (int call = 0; call < 5; call++)
    for (int i = 0; i < 300; i++) // REGION verified 5
      hash = hash * 31 + text[i];
  printf("%u\n", hash);
}
