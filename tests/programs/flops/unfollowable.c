// What the translator must refuse, if it runs. The argument says which.
#define _GNU_SOURCE
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

static int nothing(void *none) { return 0; }

int main(int count, char **arguments) {
  static char stack[1 << 16];
  switch (arguments[count - 1][0]) {
  case 'g': __asm__ volatile("mov %%gs:0, %%rax" ::: "rax"); break;
  case 'b': syscall(SYS_arch_prctl, 0x1001, stack); break;
  case 'f': __asm__ volatile("mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax; push %%rax; lretq; 1:" ::: "rax"); break;
  case 'i': __asm__ volatile("mov $20, %%eax; int $0x80" ::: "rax"); break;
  case 'a': __asm__ volatile(".byte 0xd5, 0x18, 0x01, 0xc0"); break; // APX
  case 's': __asm__ volatile("pushf; orl $0x100, (%rsp); popf; nop; nop"); break;
  case 'p': ptrace(PTRACE_TRACEME, 0, 0, 0); break;
  case 'u': clone(nothing, stack + sizeof stack, CLONE_VM | CLONE_UNTRACED, 0); break;
  case 'm': munmap((void *)(1ul << 32), ((unsigned long)main & -4096) - (1ul << 32) - (1 << 20)); break;
  }
  return 0;
}
