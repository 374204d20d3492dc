// Holds 1.2 GiB of address space, some of it in use, while a loop and a parallel region touch little.
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 1200 << 20, STRIDE = 1 << 20 };

int main(void) {
  unsigned char *pool = malloc(BYTES);
  if (!pool) return 1;
  for (int i = 0; i < BYTES; i += STRIDE) pool[i] = i >> 20;
  for (int call = 0; call < 3; call++) {
    for (int i = 0; i < 64; i++) // REGION serial
      pool[i * 16 * STRIDE] += i;
#pragma omp parallel for // REGION parallel
    for (int i = 0; i < 64; i++) pool[i * 16 * STRIDE] *= 3;
  }
  printf("%d\n", pool[16 * STRIDE]);
}
