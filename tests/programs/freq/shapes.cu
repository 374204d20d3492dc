// Kernels in the shapes of well-known suites. No two launches of one kernel may be alike.
// A name that ends in _data has a branch on data. One that ends in _stepped has no closed form.
#include "harness.h"
#include "linear_algebra.cuh"
#include "applications.cuh"
#include "idioms.cuh"
#include "semantics.cuh"

int main() {
  linear_algebra();
  applications();
  idioms();
  semantics();
}
