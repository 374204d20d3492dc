// Reads 1, 8 and 16 bytes at every offset of a megabyte, twice, after an aligned pass.
typedef long Unaligned __attribute__((aligned(1)));
typedef long Pair __attribute__((vector_size(16), aligned(1)));

enum { BYTES = 1 << 20 };
_Alignas(8) char data[BYTES + 15];

int main(void) {
  for (int at = 0; at < BYTES; at += 8) *(volatile long *)(data + at);
  for (int at = 0; at < 2 * BYTES; at++) {
    *(volatile char *)(data + at % BYTES);
    *(volatile Unaligned *)(data + at % BYTES);
    *(volatile Pair *)(data + at % BYTES);
  }
}
