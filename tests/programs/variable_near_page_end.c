// Calls a region that reads a variable, each time with less room left on the stack's page.
#include <alloca.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int counts[64];

__attribute__((noinline)) static void look_up(void) {
  for (int i = 0; i < 64; i++) // REGION getenv
    counts[i] += getenv("PACE")[0];
}

__attribute__((noinline)) static void call_with_room(uintptr_t room) {
  volatile char *above = alloca(16);
  volatile char *lowest = alloca((uintptr_t)above % 4096 + 3 * 4096 - room);
  *lowest = 0;
  look_up();
  *lowest = 1;
}

int main(void) {
  // The first call binds `getenv`, which takes much more stack than the function itself.
  counts[0] = getenv("PACE")[0];
  for (uintptr_t room = 448; room >= 128; room -= 64) call_with_room(room);
  printf("%d\n", counts[9]);
}
