// pages COUNT STRIDE [deny]: one invocation touches COUNT pages, STRIDE pages apart. Appends to "figures" the seconds
// that the call took, capture included, and the megabytes by which a capturing child outgrew the program.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

__attribute__((noinline)) static void touch(unsigned *words, long count, long stride) {
  for (long page = 0; page < count; page++) words[page * stride * 1024]++;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static double peak_megabytes(int whose) {
  struct rusage usage;
  getrusage(whose, &usage);
  return usage.ru_maxrss * 1024 / 1e6;
}

int main(int count, char **words) {
  struct sock_filter no_userfaultfd[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
  if (count > 3 && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, no_userfaultfd})))
    return 1;

  long pages = atol(words[1]), stride = atol(words[2]);
  unsigned *memory = calloc(pages * stride, 4096), seed = 1;
  for (long page = 0; page < pages; page++)
    for (int word = 0; word < 1024; word++) memory[page * stride * 1024 + word] = (seed = seed * 1664525 + 1) >> 8;
  double own = peak_megabytes(RUSAGE_SELF), started = now();
  touch(memory, pages, stride);
  double seconds = now() - started;
  fprintf(fopen("figures", "a"), "%f %f\n", seconds, peak_megabytes(RUSAGE_CHILDREN) - own);
}
