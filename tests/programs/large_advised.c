// The program has 300 MB with the advice ADVICE. After its region, it prints what a child of its own finds at the end of that.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 300 << 20, USED = 1 << 16 };

__attribute__((noinline)) static void add(volatile char *cells) {
  for (int at = 0; at < USED; at++) cells[at] += at; // REGION add
}

int main(void) {
  char *memory = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, BYTES, ADVICE);
  memset(memory, 7, BYTES);
  for (int call = 0; call < 3; call++) {
    add(memory);
    add(memory + BYTES / 2);
  }
  if (fork() == 0) _exit(memory[BYTES / 2]);
  int status;
  wait(&status);
  printf("%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -1);
}
