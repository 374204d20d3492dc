// Three seconds after it started, the region does what its argument says. The application is gone by then.
#include <sys/syscall.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static char pages[64][4096];
long result;

// A clock's readings would be replayed from the record, so this uses the cycle counter.
static unsigned long cycle_in_three_seconds(void) {
  struct timespec before, after;
  unsigned long first_cycle = __rdtsc();
  clock_gettime(CLOCK_MONOTONIC, &before);
  usleep(50000);
  clock_gettime(CLOCK_MONOTONIC, &after);
  double seconds = after.tv_sec - before.tv_sec + (after.tv_nsec - before.tv_nsec) / 1e9;
  return __rdtsc() + (__rdtsc() - first_cycle) * 3 / seconds;
}

int main(int count, char **words) {
  unsigned long deadline = cycle_in_three_seconds();
  char misdeed = words[count - 1][0];
  memset(pages, 1, sizeof pages);
  for (int i = 0; i < 10; i++) { // REGION turning
    result += i;
    if (__rdtsc() < deadline) continue;
    if (misdeed == 'f') syscall(SYS_creat, "escaped", 0600);
    if (misdeed == 's') syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
    if (misdeed == 'p') result += *(volatile char *)pages[40] - 1;
    if (misdeed == 'r') result++;
  }
}
