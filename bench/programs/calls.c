// calls COUNT: a region with COUNT invocations, whose lengths spread over three decades.
#include <stdlib.h>

static volatile long sum;

__attribute__((noinline)) static void add(long terms) {
  for (long i = 0; i < terms; i++) sum += i;
}

int main(int count, char **words) {
  for (long call = 1, calls = atol(words[count - 1]); call <= calls; call++) add(10l << __builtin_ctzl(call | 1024));
}
