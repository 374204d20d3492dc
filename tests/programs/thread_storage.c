// FLAGS -lm -frounding-math
// Thread-local variables, errno and the rounding mode are part of the state.
#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <stdio.h>

static _Thread_local double terms[3000];

int main(void) {
  fesetround(FE_UPWARD);
  long double wide = 1;
  for (int call = 0; call < 4; call++)
    for (int i = 0; i < 3000; i++) { // REGION verified 4
      errno = 0;
      double root = sqrt(i - 5.0);
      terms[i] += errno ? 1 : root / 3;
      wide += wide / 30001;
    }
  printf("%a %La\n", terms[2999], wide);
}
