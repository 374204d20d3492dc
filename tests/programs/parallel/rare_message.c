// One loop always calls MPI, through a pointer. Another does so in only one invocation, and a third never.
#include <mpi.h>
#include <stdio.h>

unsigned exchange(unsigned own);

static int (*volatile wait_for_all)(MPI_Comm) = MPI_Barrier;
static unsigned cells[5000];

// The standard reserves only names in capitals.
__attribute__((noinline)) unsigned mpi_scramble(unsigned value, int i) { return value * 2654435761u % (i + 7) + 1; }

int main(int count, char **words) {
  int rank;
  MPI_Init(&count, &words);
  for (int call = 0; call < 40; call++) {
    for (int i = 0; i < 2; i++) // REGION always
      wait_for_all(MPI_COMM_WORLD);
    for (int i = 0; i < 5000; i++) // REGION once
      cells[i] = call == 17 && i == 9 ? exchange(cells[i]) : mpi_scramble(cells[i], i);
    for (int i = 0; i < 5000; i++) { // REGION never
      MPI_Comm_rank(MPI_COMM_WORLD, &rank);
      cells[i] = mpi_scramble(cells[i] + rank, i);
    }
    for (int i = 0; i < 2; i++) // REGION indirectly
      cells[i] = exchange(cells[i]);
  }
  printf("%u\n", cells[9]);
  return MPI_Finalize();
}
