// The application makes these calls under a recording. It must notice nothing, whatever it does with signals and shared memory.
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static volatile int signals_seen;

static void on_signal(int number) { signals_seen += write(1, "!", 1); }

int main(void) {
  long *shared = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  struct sigaction action = {.sa_handler = on_signal};
  sigfillset(&action.sa_mask);
  sigaction(SIGPIPE, &action, 0);
  sigaction(SIGSYS, &action, 0);
  int unread[2];
  pipe(unread);
  close(unread[0]);
  sigset_t all, before, after;
  sigfillset(&all);

  long sum = 0;
  for (int call = 0; call < 3; call++) {
    for (int i = 0; i < 3; i++) { // REGION verified 3
      FILE *file = fopen("../scratch.new", "w");
      for (int row = 0; row < 900; row++) // REGION verified 9
        fprintf(file, "%d\n", row * call + i);
      fclose(file);
      rename("../scratch.new", "../scratch");
      struct stat status;
      stat("../scratch", &status);
      file = fopen("../scratch", "r");
      for (int number; fscanf(file, "%d", &number) == 1;)
        sum += number + status.st_size;
      fclose(file);
      unlink("../scratch");
    }
    sigprocmask(SIG_BLOCK, &all, &before);
    for (int i = 0; i < 600; i++) { // REGION verified 3
      shared[i] += i;
      struct iovec parts[] = {{"ab", 1 + i % 2}, {"\n", 1}};
      if (i % 200 == 0)
        writev(1, parts, 2);
    }
    sigprocmask(SIG_SETMASK, &before, &after);
    sum += sigismember(&after, SIGSYS);
    for (int i = 0; i < 3; i++) // REGION refused a signal handler ran
      sum += write(unread[1], "x", 1) + write(1, "-", 1);
    stack_t stack;
    for (int i = 0; i < 3; i++) // REGION any 3
      sum += write(1, "s", 1) + sigaltstack(0, &stack);
    for (int i = 0; i < 3; i++) // REGION io `umask`
      sum += write(1, "y", 1) + umask(022);
  }
  raise(SIGSYS);
  printf("%ld %ld %d\n", sum, shared[599], signals_seen);
}
