// Two children with different work. A file decides which of them is slow to start, as chance does in a pipeline.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static int child;
static volatile unsigned sum;

static void dawdle(void) {
  if (child == !access("../other", F_OK)) usleep(100000);
}

// Before any constructor, so that this handler is the child's first.
static void install(void) { pthread_atfork(0, 0, dawdle); }
__attribute__((section(".preinit_array"), used)) static void (*const installer)(void) = install;

__attribute__((noinline)) static void work(void) {
  for (int i = 0; i < 20000; i++) // REGION works
    sum += i;
}

int main(void) {
  for (child = 0; child < 2; child++)
    if (!fork()) {
      for (int call = 0; call <= 2 * child; call++) work();
      return 0;
    }
  while (wait(0) > 0) {}
}
