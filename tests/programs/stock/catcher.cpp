#include <cstdio>

struct First {};
struct Second {};
struct State {
  const int *weights;
  double total;
};

// These start with the same bytes.
static const int USUAL[] = {1, 2, 3};
static const int OTHER[] = {1, 9, 9};

__attribute__((noipa)) void fail() { throw First(); }

__attribute__((noipa)) void step(State &state) {
  state.weights = USUAL;
  for (int at = 0; at < 30000; at++) state.total = state.total * 0.5 + at;
  try {
    try { fail(); } catch (First &) { state.total += 1; }
  } catch (...) {
    state.total += 2;
  }
}

int main() {
  State state = {};
  for (int round = 0; round < 3000; round++) step(state);
  try { std::printf("%g %d\n", state.total, state.weights[1]); fail(); } catch (Second &) { return 1; } catch (First &) {}
}
