// FLAGS -fopenmp -lm
// One parallel region for each construct. Each runs 12 times, and its result does not depend on the number of threads.
#include <math.h>
#include <omp.h>
#include <stdio.h>

enum { N = 20000, CALLS = 12 };
static double x[N], y[N];
static float narrow[N];
static long histogram[16], scale;
#pragma omp threadprivate(scale)
static omp_lock_t lock;

static long fibonacci(int n) {
  long a, b;
  if (n < 8) return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
#pragma omp task shared(a)
  a = fibonacci(n - 1);
#pragma omp task shared(b)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

// Another rounding shows in these, even in a call in which it happens to give the same sum.
double terms[N];

int main(void) {
  double sum = 0.1, largest = 0;
  float narrow_sum = 1;
  long count = 0, tree = 0, order = 0;
  omp_init_lock(&lock);
  omp_set_schedule(omp_sched_dynamic, 700);
#pragma omp parallel num_threads(3)
  scale = 3;
  for (int call = 0; call < CALLS; call++) {
#pragma omp parallel for schedule(static) // REGION static
    for (int i = 0; i < N; i++) x[i] = sin(x[i] + i), narrow[i] = i % 7 * 0.1f;
#pragma omp parallel for schedule(dynamic, 100) reduction(+ : sum) reduction(max : largest) // REGION dynamic
    for (int i = 0; i < N; i++) sum += terms[i] = x[i] * x[i] / 3, largest = fmax(largest, x[i]);
#pragma omp parallel for schedule(guided) reduction(+ : narrow_sum) // REGION guided
    for (int i = 0; i < N; i++) narrow_sum += narrow[i];
#pragma omp parallel for schedule(runtime) // REGION critical
    for (int i = 0; i < N; i++)
      if (i % 50 == 0) {
#pragma omp critical
        histogram[i % 16] += i;
        omp_set_lock(&lock);
        count++;
        omp_unset_lock(&lock);
      }
#pragma omp parallel // REGION tasks
#pragma omp single
    tree += fibonacci(15);
#pragma omp parallel for // REGION threadprivate
    for (int i = 0; i < N; i++) y[i] += scale * i;
#pragma omp parallel num_threads(3) if (call >= 0) // REGION clauses
    {
#pragma omp sections
      {
        y[0]++;
#pragma omp section
        y[1]--;
      }
#pragma omp for ordered schedule(static, 1)
      for (int i = 0; i < 6; i++)
#pragma omp ordered
        order = order % 1000 * 7 + i;
    }
  }
  printf("%.3f %.3f %.0f %ld %ld %ld %ld %.0f\n", sum, largest, narrow_sum / 1000, count, histogram[2], tree, order, y[77]);
}
