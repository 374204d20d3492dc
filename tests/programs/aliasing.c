// Two arguments of the outlined loop reach the same memory, by three routes.
#include <stdio.h>

int *volatile escaped;

int main(int count, char **words) {
  int local[64] = {1}, other[64] = {1}, third[64] = {1};
  int *shifted = local + count, *either = words[0][0] ? other + 1 : local;
  for (int i = 0; i < 60; i++) // REGION verified 1
    shifted[i] = local[i] * 3 + 1;
  for (int i = 0; i < 60; i++) // REGION verified 1
    either[i] = other[i] * 5 + 1;
  escaped = third + 1;
  int *loaded = escaped;
  for (int i = 0; i < 60; i++) // REGION verified 1
    loaded[i] = third[i] * 7 + 1;
  printf("%d %d %d\n", local[60], other[60], third[60]);
}
