// Multiplies two matrices of the given order, with whichever BLAS it is linked to.
#include <stdio.h>
#include <stdlib.h>

void dgemm_(const char *, const char *, int *, int *, int *, double *, double *, int *, double *, int *, double *,
            double *, int *);

int main(int count, char **arguments) {
  int n = atoi(arguments[count - 1]);
  double one = 1, zero = 0, *a = malloc(sizeof *a * n * n), *c = malloc(sizeof *c * n * n);
  for (int i = 0; i < n * n; i++)
    a[i] = 2;
  dgemm_("N", "N", &n, &n, &n, &one, a, &n, a, &n, &zero, c, &n);
  printf("%.0f\n", c[n * n - 1]);
}
