#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

static jmp_buf point;
static volatile int sum;

__attribute__((noinline)) static void add(int i, int how) {
  if (++sum % 25) return;
  printf("%d\n", i);
  how ? exit(0) : longjmp(point, 1);
}

__attribute__((noinline)) static void jumps(void) {
  for (int i = 0; i < 10; i++) // REGION refused never returned
    add(i, 0);
}

int main(void) {
  if (!setjmp(point))
    for (;;) jumps();
  for (;;)
    for (int i = 0; i < 10; i++) // REGION refused never returned
      add(i, 1);
}
