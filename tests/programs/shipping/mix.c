static unsigned scramble(unsigned value, int index) {
  return 5 * value + index;
}

unsigned mix(unsigned *cells, int count) {
  unsigned sum = 0;
  for (int index = 0; index < count; index++) {
    cells[index] = scramble(cells[index], index);
    sum += cells[index];
  }
  return sum;
}
