// FLAGS -fopenmp
// Each thread's scratch blocks keep whichever row it got last. The second region leaves a clock in one that is in use.
#include <cstdio>
#include <omp.h>
#include <vector>

static double rows[2000];
static std::vector<long> *kept[2];

int main() {
  for (int call = 0; call < 8; call++) {
#pragma omp parallel // REGION frees
    {
      std::vector<double> large(3000);
      asm volatile("" : : "r"(std::vector<double>(50).data()) : "memory");
#pragma omp for schedule(dynamic)
      for (int row = 0; row < 2000; row++) {
        std::vector<double> small(50);
        for (int i = 0; i < 3000; i++) large[i] = small[i % 50] += i + row;
        asm volatile("" : : "r"(small.data()), "r"(large.data()) : "memory");
        rows[row] = large[row] + call;
      }
    }
#pragma omp parallel // REGION keeps
    {
      std::vector<long> gone(3000);
      asm volatile("" : : "r"(gone.data()) : "memory");
      kept[omp_get_thread_num()] = new std::vector<long>(50);
      if (omp_get_thread_num() == 1) (*kept[1])[30] = __builtin_ia32_rdtsc();
    }
  }
  std::printf("%g\n", rows[7]);
}
