// The region blocks every signal, the tracker's among them, and then touches new pages.
#include <signal.h>
#include <stdio.h>

static long table[40000];

int main(void) {
  sigset_t all, before;
  sigfillset(&all);
  for (int call = 0; call < 4; call++)
    for (int i = 0; i < 40000; i += 1000) { // REGION verified 4
      sigprocmask(SIG_BLOCK, &all, &before);
      table[i] += i + sigismember(&before, SIGUSR1);
      sigprocmask(SIG_SETMASK, &before, 0);
    }
  printf("%ld\n", table[3000]);
}
