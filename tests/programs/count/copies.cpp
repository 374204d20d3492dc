// The optimiser copies allocations and turns loops into calls, and the program has an allocator of its own.
#include <cstdlib>
#include <vector>

struct Arena {
  char *next;
};

__attribute__((noinline)) void *operator new(size_t bytes, Arena &arena) { return (arena.next += bytes) - bytes; }

__attribute__((noinline)) static void fill(volatile char *bytes, int count) {
  for (int at = 0; at < count; at++) bytes[at] = 1;
}

alignas(64) char from[6400], to[6400];
char *rows[4], *kept;

extern "C" __attribute__((noinline)) void copy() {
  for (int at = 0; at < 6400; at++) to[at] = from[at];
}

int main(int count, char **) {
  for (int row = 0; row < 4; row++) fill(rows[row] = (char *)malloc(10), 10);
  kept = (char *)malloc(1000);
  Arena arena{kept};
  fill((char *)new (arena) long, 8);
  fill(kept + 100, 900);
  std::vector<char> letters(70 * count);
  fill(letters.data(), 70);
  copy();
}
