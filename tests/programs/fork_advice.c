// Memory that a child would lack or see as zeros is captured, and keeps its advice.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char *advised(int advice) {
  char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(page, 4096, advice);
  return memset(page, 3, 4096);
}

int main(void) {
  char *lacking = advised(MADV_DONTFORK), *wiped = advised(MADV_WIPEONFORK);
  for (int call = 0; call < 4; call++)
    for (int i = 0; i < 4096; i++) // REGION verified 4
      wiped[i] += lacking[i];
  if (!fork()) _exit(wiped[0] + 2 * (madvise(lacking, 4096, MADV_NORMAL) != 0));
  int status;
  wait(&status);
  printf("%d %d\n", wiped[9], WEXITSTATUS(status));
}
