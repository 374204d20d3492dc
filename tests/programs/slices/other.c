static unsigned uses;

unsigned scramble(unsigned value) {
#ifdef OTHER_FILE_DIFFERS
  value++;
#endif
  for (int round = 0; round < 12; round++)
    value = value * 2654435761u + ++uses;
  return value;
}
