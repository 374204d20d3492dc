// Runs a loop with every kind of translated code, under a storm of signals if there is an argument. It prints a checksum
// of registers and flags, and the number of signals. Each signal costs four instructions.
// It is built as a shared library, so that its data is out of the arena's reach.
#include "cere_markers.h"
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

__attribute__((used)) static long signals, total, one = 1;
__attribute__((used)) static const int some[4] = {-1, 0, -1, 0};
__attribute__((used)) static char bytes[512];
static const unsigned long alarm_only = 1ul << (SIGALRM - 1);

__attribute__((visibility("hidden"))) void on_alarm(int), spin(long rounds);
__asm__("on_alarm: incq signals(%rip); ret\n"
        "leaf: adc one(%rip), %rax; ret\n"
        "spin: mov %rdi, %r8; xor %eax, %eax; lea leaf(%rip), %r9; mov $7, %r11d; vmovdqu some(%rip), %xmm1\n"
        "1: stc; call leaf; call *%r9; cmc; jmp 2f\n"
        "2: adc %r11, %rax; mov $77, %ecx; lea bytes(%rip), %rdi; rep stosb; adc %rcx, %rax\n"
        "mov $5, %ecx; vmaskmovps (%rdi), %xmm1, %xmm0; vaddpd %xmm2, %xmm2, %xmm2; add %rcx, %rax\n"
        "add %rax, total(%rip); dec %r8; jnz 1b; ret\n");

static inline void mask(long how) {
  register long size __asm__("r10") = 8;
  long call = 14;
  __asm__ volatile("syscall" : "+a"(call) : "D"(how), "S"(&alarm_only), "d"(0), "r"(size) : "rcx", "r11", "memory");
}

int main(int count, char **arguments) {
  struct itimerval often = {{0, 1500}, {0, 1500}};
  signal(SIGALRM, on_alarm);
  mask(SIG_BLOCK);
  if (count > 1)
    setitimer(ITIMER_REAL, &often, 0);
  __SSC_MARK(0xFACE);
  mask(SIG_UNBLOCK);
  spin(10000000);
  mask(SIG_BLOCK);
  __SSC_MARK(0xDEAD);
  printf("%lx %ld\n", total, signals);
}
