// Simulates the quantum part of Shor's algorithm with libquantum, for a fixed number and base.
#include "quantum.h"
#include <stdio.h>

enum { NUMBER = 323, BASE = 5 };

int main(void) {
  int input_width = quantum_getwidth(NUMBER * NUMBER);
  int number_width = quantum_getwidth(NUMBER);
  quantum_reg state = quantum_new_qureg(0, input_width);
  for (int bit = 0; bit < input_width; bit++)
    quantum_hadamard(bit, &state);
  quantum_addscratch(3 * number_width + 2, &state);
  quantum_exp_mod_n(NUMBER, BASE, input_width, number_width, &state);

  unsigned long long checksum = 0;
  for (int index = 0; index < state.size; index++)
    checksum = 31 * checksum + state.state[index];
  printf("%d states, checksum %llu\n", state.size, checksum);
}
