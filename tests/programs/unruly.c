// Closes its descriptors, leaves its folder, takes and blocks every signal, sleeps, and ends without exit handlers.
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t signals;
static void count(int signal) { signals += signal; }
static unsigned long state[20000];

__attribute__((noinline)) static void stir(void) {
  for (int i = 1; i < 20000; i++) // REGION
    state[i] = (state[i - 1] ^ state[i]) * 6364136223846793005u + i;
}

int main(void) {
  sigset_t all;
  sigfillset(&all);
  for (int number = 1; number < NSIG; number++) signal(number, count);
  int interrupted = chdir("/");
  for (int call = 0; call < 8000; call++) {
    if (call == 100) sigprocmask(SIG_BLOCK, &all, 0);
    if (call % 1000 == 50) interrupted += nanosleep(&(struct timespec){0, 5000000}, 0);
    if (call % 1000 == 0)
      for (int file = 3; file < 100; file++) close(file);
    stir();
  }
  printf("%d %d %lu\n", signals, interrupted, state[19999]);
  fflush(stdout);
  _exit(0);
}
