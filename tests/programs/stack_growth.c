// Each invocation goes 600 KB deeper than the stack has ever been.
#include <stdio.h>

__attribute__((noinline)) static long descend(int depth) {
  volatile char frame[3000];
  frame[depth % 3000] = (char)depth;
  return depth ? descend(depth - 1) + frame[depth % 3000] : 0;
}

int main(void) {
  long sum = 0;
  for (int call = 1; call <= 8; call++)
    for (int i = 0; i < 2; i++) // REGION verified 8
      sum += descend(200 * call + i);
  printf("%ld\n", sum);
}
