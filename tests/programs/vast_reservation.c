// 64 GiB reserved, 64 pages touched.
#include <stdio.h>
#include <sys/mman.h>

int main(void) {
  char *vast = mmap(0, 64l << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  for (int call = 0; call < 4; call++)
    for (long i = 0; i < 64; i++) // REGION verified 4 within 600000
      vast[i << 30] += i;
  printf("%d\n", vast[5l << 30]);
}
