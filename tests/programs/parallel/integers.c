// Each region adds numbers in any order. All but the last also store something else that depends on the number of
// threads, and that would be within the tolerance if it were a number.
#include <omp.h>
#include <stdio.h>

enum { N = 4096 };
static float field[N], energy, x[N], r[N], p[N];
static double wide[N], total;
static int counts[N];
static long hashes[N];
static struct { float value; int count; } above[N];
static union { double value; unsigned halves[2]; } torn[N];

__attribute__((noinline)) static void solve(void) {
  for (int step = 0; step < 6; step++) { // REGION solver
    float squares = 0, product = 0;
#pragma omp parallel for reduction(+ : squares, product)
    for (int i = 0; i < N; i++) squares += r[i] * r[i], product += r[i] * r[i] * (2 + field[i]);
    float length = 0.1f * squares / product;
#pragma omp parallel for
    for (int i = 0; i < N; i++) x[i] += length * r[i], r[i] -= length * r[i] * (2 + field[i]), p[i] = x[i] - 40;
  }
}

int main(void) {
  for (int call = 0; call < 4; call++) {
#pragma omp parallel for reduction(+ : energy) // REGION int
    for (int i = 0; i < N; i++) energy += field[i] = 1 / (1.5f + i), counts[i] = 1000000000 + omp_get_num_threads();
#pragma omp parallel for reduction(+ : total) // REGION long
    for (int i = 0; i < N; i++) total += wide[i] = 1 / (1.5 + i), hashes[i] = (1L << 62) + omp_get_num_threads();
#pragma omp parallel for reduction(+ : total) // REGION above
    for (int i = 0; i < N; i++) total += above[i].value = 1 / (2.5f + i), above[i].count = 1000000000 + omp_get_num_threads();
#pragma omp parallel for reduction(+ : energy) // REGION half
    for (int i = 0; i < N; i++) {
      energy += field[i];
      torn[i].value = 1 / (1.5 + i);
      asm volatile("" ::: "memory");
      torn[i].halves[1] += omp_get_num_threads();
    }
    for (int i = 0; i < N; i++) r[i] = 1 + i % 37 / 3.0f;
    solve();
  }
  printf("%.1f %.3f %d %ld %d %.3f %.2f\n", energy, total, counts[1], hashes[1], above[1].count, torn[1].value, p[1]);
}
