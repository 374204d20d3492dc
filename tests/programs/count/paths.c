#include <byfl.h>
#include <stdlib.h>

volatile double cells[8];
#define APART __attribute__((noinline))

// One flop, on one cell.
APART void leaf(int cell) { cells[cell] += 1; }

APART void left(void) {
  leaf(0);
  leaf(1);
}

APART void deep(int depth) {
  if (depth) deep(depth - 1);
  leaf(2);
}

APART int compare(const void *one, const void *other) {
  leaf(3);
  return 1;
}

int main(int count, char **words) {
  left();
  deep(3 + count);
  void *(*volatile search)(const void *, const void *, size_t, size_t, __compar_fn_t) = bsearch;
  search(words, "1234567", 7, 1, compare);
  bf_enable_counting(0);
  left();
  leaf(7);
  bf_enable_counting(1);
  leaf(0);
}
