// The rotation's count must be an immediate, which it is only once `rotate` is inlined.
#include <stdio.h>

static unsigned words[100] = {1, 2, 3};

__attribute__((always_inline)) static inline void rotate(const int by) {
  for (int i = 0; i < 100; i++) // REGION refused inline assembly
    __asm__("roll %1, %0" : "+r"(words[i]) : "i"(by));
}

int main(void) {
  for (int round = 0; round < 3; round++) // REGION verified 1
    rotate(3), rotate(5);
  printf("%u\n", words[2]);
}
