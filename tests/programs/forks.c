// A forked child's invocations count, and are captured in that child.
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static long table[90000];

static void fill(int size) {
  for (int i = 0; i < size; i++) // REGION verified 7
    table[i] = table[i] * 3 + i;
}

int main(void) {
  fill(3000), fill(3000);
  if (!fork()) {
    for (int call = 0; call < 4; call++) fill(90000);
    return printf("%ld\n", table[77]) < 0;
  }
  wait(0);
  fill(3000);
  printf("%ld\n", table[77]);
}
