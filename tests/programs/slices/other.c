static unsigned uses;

unsigned scramble(unsigned value) {
#ifdef OTHER_FILE_DIFFERS
  value++;
#endif
  for (int round = 0; round < 60; round++)
    value = value * 2654435761u + ++uses;
  return value;
}
