// Each step goes through a pointer, a virtual call, an exception and another file, and keeps state in every kind of variable.
// With one of the macros that end in _DIFFERS, the code at that place computes something else.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

extern "C" unsigned scramble(unsigned value);

#ifndef START
#define START 1
#endif

static unsigned seed = START;
static thread_local unsigned calls;
static bool has_begun;
static unsigned keys[512];
const char *last_message;
int (*last_order)(const void *, const void *);

static int order(const void *left, const void *right) {
#ifdef CALLBACK_DIFFERS
  std::swap(left, right);
#endif
  return *(const unsigned *)left < *(const unsigned *)right ? -1 : 1;
}

struct Mixer {
  virtual unsigned mix(unsigned value) { return value ^ value >> 7; }
};
Mixer *volatile mixer = new Mixer;

__attribute__((noinline)) static void check(unsigned value) {
  if (value % 4 == 0)
    throw std::range_error("a multiple of four");
}

__attribute__((noinline)) static void step(unsigned *on_stack) {
  for (int i = 0; i < 512; i++) { // REGION fill
    seed = seed * 1664525 + 1013904223;
    keys[i] = mixer->mix(scramble(seed));
  }
  for (int round = 0; round < 160; round++) // REGION rounds
    for (int i = 0; i < 512; i++)
#ifdef __SSE4_1__
      keys[i] += *(volatile unsigned *)&keys[i] >> 3;
#else
      keys[i] = keys[i] + keys[i] / 8;
#endif
  qsort(keys, 512, sizeof *keys, last_order = order);
  try {
    check(seed / 256 + has_begun);
  } catch (const std::exception &) {
    last_message = "caught";
  }
  has_begun = true;
#ifdef STACK_DIFFERS
  on_stack[0]++;
#endif
  on_stack[++calls % 8] += keys[9];
}

int main() {
  unsigned sums[8] = {};
  // Looking for a variable puts the pages of the whole environment into each slice.
  for (int time = 0; time < 6000 && !std::getenv("NEVER_SET"); time++)
    step(sums);
  std::printf("%u %u %s\n", sums[0], sums[5], last_message);
}
