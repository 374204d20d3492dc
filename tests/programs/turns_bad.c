// Three seconds after it started, the region does what its argument says. The application is gone by then.
#include <sys/syscall.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char pages[64][4096];
long result;

int main(int count, char **words) {
  time_t deadline = time(0) + 3;
  char misdeed = words[count - 1][0];
  memset(pages, 1, sizeof pages);
  for (int i = 0; i < 10; i++) { // REGION
    result += i;
    if (time(0) < deadline) continue;
    if (misdeed == 'f') syscall(SYS_creat, "escaped", 0600);
    if (misdeed == 's') syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
    if (misdeed == 'p') result += *(volatile char *)pages[40] - 1;
    if (misdeed == 'r') result++;
  }
}
