// Rank 1 has twice the work of rank 0, and a loop of its own. A step outlasts the kernel's tick, so that it is
// sampled on a busy machine too.
#include <mpi.h>
#include <stdio.h>

enum { N = 5000 };
static unsigned cells[2 * N];

__attribute__((noinline)) static void stir(int count) {
  for (int i = 0; i < count; i++) // REGION computes
    cells[i] = cells[i] * 2654435761u % (i + 7) + 1;
}

__attribute__((noinline)) static void fold(void) {
  for (int i = 1; i < 2 * N; i++) // REGION second
    cells[i] += cells[i - 1] % (i + 3);
}

int main(int count, char **words) {
  int rank;
  unsigned total = 0;
  MPI_Init(&count, &words);
  for (int step = 0; step < 5; step++) {
    for (int call = 0; call < 600; call++) { // REGION local
      MPI_Comm_rank(MPI_COMM_WORLD, &rank);
      stir(N * (rank + 1));
    }
    for (int call = 0; rank == 1 && call < 600; call++) fold();
    for (int part = 0; part < 4; part++) // REGION exchanges
      MPI_Allreduce(&cells[part + 9], &total, 1, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
  }
  if (rank == 0) printf("%u\n", total);
  return MPI_Finalize();
}
