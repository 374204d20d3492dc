// MADV_DONTNEED must give zeros, and not the bytes from before the invocation.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void) {
  char *pages = mmap(0, 16 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  long sum = 0;
  for (int call = 1; call <= 5; call++) {
    memset(pages, call, 16 << 12);
    for (int i = 0; i < 16; i += 2) { // REGION verified 5
      madvise(pages + (i << 12), 4096, MADV_DONTNEED);
      sum += 1000 * pages[i << 12] + pages[(i + 1) << 12];
    }
  }
  printf("%ld\n", sum);
}
