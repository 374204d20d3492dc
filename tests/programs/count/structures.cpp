// Each data structure is written once in whole and then read once in whole, in words of eight bytes.
#include <byfl.h>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <sys/mman.h>

typedef volatile long Word;
static Word table[10];

__attribute__((noinline)) static void use(Word *words, long count) {
  for (long at = 0; at < count; at++) words[at] = at;
  for (long at = 0; at < count; at++) words[at];
  if (count < 0) throw std::range_error("count");
}

// The two arrays may share their memory.
__attribute__((noinline)) static void on_stack() {
  {
    Word first[20];
    use(first, 20);
  }
  Word second[30];
  use(second, 30);
}

int main() {
  use(table, 10);
  on_stack();
  for (volatile int round = 0; round < 3; round = round + 1) {
    Word *often = (Word *)calloc(40, 8);
    use(often, 40);
    free((void *)often);
  }
  Word *grown = (Word *)malloc(8);
  grown = (Word *)realloc((void *)grown, 8 * 50);
  use(grown, 50);
  try {
    Word *made = new Word[60];
    use(made, 60);
  } catch (...) {
  }
  void *aligned;
  if (posix_memalign(&aligned, 64, 8 * 70) == 0) use((Word *)aligned, 70);
  Word *mapped = (Word *)mmap(0, 8 * 80, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  bf_tag_data_region((void *)(mapped + 5), "=halo");
  use(mapped, 80);
  // The C library allocates this, perhaps where a freed block was.
  char *volatile text = strdup("fifteen letters");
  use((Word *)text, 2);
}
