// With AVX2, `lanes` loads 3 x 8 + 2 x 8 bytes and stores 3 x 8. It touches elements 0, 2, 3, 9, 10, 12 and 13.
#include <immintrin.h>

double data[32];

__attribute__((noinline, target("avx2"))) void lanes(long on, int step) {
  __m256i mask = _mm256_set_epi64x(on, on, step, on);
  __m256d some = _mm256_maskload_pd(data, mask);
  __m256d two = _mm256_castsi256_pd(_mm256_set_epi64x(step, step, on, on));
  __m256d far = _mm256_mask_i32gather_pd(some, data + 10, _mm_set_epi32(0, 0, -step, 2 * step), two, 8);
  _mm256_maskstore_pd(data + 10, mask, far);
}

// 16 lanes of a fused multiply-add, two loads and a store. It is compiled, and never run.
__attribute__((target("avx512f"))) void wide(__m512i *from, __mmask16 on) {
  __m512i indices = *from;
  __m512 some = _mm512_mask_i32gather_ps(_mm512_setzero_ps(), on, indices, data, 4);
  _mm512_mask_i32scatter_ps(data, on, indices, _mm512_fmaddsub_ps(some, some, some), 4);
}

int main(int count, char **words) { lanes(-count, count); }
