// Reads all over a table on huge pages. With an argument, it runs that command as on a kernel that lacks something.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BYTES = 8 << 20, COLLAPSE = 25 };

static void forbid_collapsing(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_madvise, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ, COLLAPSE, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EINVAL),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) exit(99);
}

int main(int count, char **words) {
  if (count > 2) {
    if (strcmp(words[1], "no-collapse") == 0) forbid_collapsing();
    else prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    return execv(words[2], words + 2);
  }
  unsigned char *table = aligned_alloc(2 << 20, BYTES);
  madvise(table, BYTES, MADV_HUGEPAGE);
  memset(table, 7, BYTES);
  unsigned at = 1;
  for (int call = 0; call < 3; call++)
    for (int i = 0; i < 20000; i++) // REGION reads
      at = at * 1664525 + table[(at >> 8) % BYTES]++;
  printf("%u\n", at);
}
