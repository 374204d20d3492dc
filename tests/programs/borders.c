// FLAGS -w -lm
// No run takes the calls. A vector of four doubles travels in two registers, and with AVX in one.
#include <immintrin.h>
#include <math.h>

#include <stdio.h>

typedef double four __attribute__((vector_size(32)));
enum colour { RED, GREEN };
struct mixed { char tag; long double value; enum colour colour; };
four cells[64];
struct mixed records[64];
double plain[64];
int numbers[64], never;

// A weak function may be replaced, so a variant calls it as it would one in another file.
__attribute__((weak)) four repair(four value) { return value + 1; }
__attribute__((weak)) void record(struct mixed one, ...) { never = one.tag; }
__attribute__((noinline)) static four own(four value) { return value * 3; }
four (*pointer)(four) = repair;

__attribute__((noinline)) four whole(int index) { return cells[index] + cells[index + 1]; } // REGION returns

__attribute__((target("avx2"), noinline)) void shuffle(void) {
  for (int i = 0; i < 64; i += 8) { // REGION attribute
    __m256i *at = (__m256i *)(numbers + i), value = _mm256_loadu_si256(at);
    _mm256_storeu_si256(at, _mm256_permutevar8x32_epi32(value, value));
  }
}

__attribute__((target_clones("avx2", "default"))) void cloned(void) {
  for (int i = 0; i < 64; i++) numbers[i] += i * never; // REGION cloned
}

int main(void) {
  four scale = whole(3) + 2;
  for (int i = 0; i < 64; i++) if (i < never) cells[i] = repair(cells[i]); // REGION named
  for (int i = 0; i < 64; i++) if (i < never) cells[i] = pointer(cells[i]); // REGION pointer
  for (int i = 0; i < 64; i++) cells[i] = cells[i] * scale + 1; // REGION argument
  for (int i = 0; i < 64; i++) cells[i] = own(cells[i] + never); // REGION inside
  for (int i = 0; i < 64; i++) if (i < never) record(records[i], plain[i]); // REGION variadic
  for (int i = 0; i < never; i++) plain[i] = sin(plain[i]); // REGION library
  if (__builtin_cpu_supports("avx2")) shuffle();
  cloned();
  printf("%g %d\n", cells[3][3], numbers[5]);
}
