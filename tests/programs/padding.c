// Leftovers on the stack end up in the result, as a struct's padding.
#include <stdio.h>
#include <string.h>

struct record { char tag; long value; char flag; };
struct record records[500];

__attribute__((noinline)) static void fill(struct record *record, int i) {
  record->tag = 1, record->value = i, record->flag = 2;
}

__attribute__((noinline)) static void store(int i) {
  struct record record;
  fill(&record, i);
  memcpy(records + i, &record, sizeof record);
}

int main(void) {
  for (int call = 0; call < 5; call++) {
    for (int i = 0; i < 500; i++) // REGION verified 5
      store(i);
    printf("%ld %f\n", records[499].value, call / 7.0);
  }
}
