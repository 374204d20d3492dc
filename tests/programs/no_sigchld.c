// The program must not learn of the capturing child.
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

static volatile sig_atomic_t seen;
static void count(int signal) { seen += signal; }
static double field[5000];

int main(void) {
  signal(SIGCHLD, count);
  signal(SIGSEGV, count);
  signal(SIGBUS, count);
  for (int call = 0; call < 5; call++)
    for (int i = 0; i < 5000; i++) // REGION verified 5
      field[i] += i;
  printf("%d %d %.0f\n", seen, wait(0), field[7]);
}
