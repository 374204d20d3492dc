// Only outermost entries count, for a loop and for a whole function.
#include <stdio.h>

__attribute__((noinline)) static long leaves(int depth) {
  long found = depth == 0;
  for (int branch = 0; depth && branch < 3; branch++) // REGION verified 7
    found += leaves(depth - 1);
  return found;
}

struct pair { long even, odd, spare; };

static struct pair fibonacci(struct pair seed, int n) { // REGION verified 7
  if (n < 2) return seed;
  struct pair a = fibonacci(seed, n - 1), b = fibonacci(seed, n - 2);
  return (struct pair){a.odd + b.even, a.even + b.odd, n};
}

int main(void) {
  for (int call = 0; call < 7; call++) printf("%ld %ld\n", leaves(3 + call % 2), fibonacci((struct pair){1, call, 0}, 12).odd);
}
