// A signal handler runs while the counting is busy: the signal is raised as the runtime asks for the phase.
#include <setjmp.h>
#include <signal.h>

static volatile int is_armed, jumps, word;
static sigjmp_buf back;

static void handle(int signal) {
  word = signal;
  if (jumps) siglongjmp(back, 1);
}

const char *bf_categorize_counters(void) {
  if (is_armed) {
    is_armed = 0;
    raise(SIGUSR1);
  }
  return 0;
}

int main(int count, char **arguments) {
  jumps = count > 1;
  signal(SIGUSR1, handle);
  if (!sigsetjmp(back, 1)) is_armed = 1;
  word = 0;
}
