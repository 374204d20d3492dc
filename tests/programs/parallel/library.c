// A library for several hosts. With OpenMP, its loop is a parallel region.
static unsigned cells[80000];

unsigned stir(void) {
#pragma omp parallel for // REGION parallel
  for (int i = 0; i < 80000; i++) // REGION loop
    cells[i] = cells[i] * 2654435761u % (i + 7) + 1;
  return cells[77];
}
