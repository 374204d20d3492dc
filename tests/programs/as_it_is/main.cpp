// Each function here is called in a way that a patched probe could break. The program aborts if one has been broken.
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <immintrin.h>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <x86intrin.h>

#define HOT extern "C" __attribute__((noipa))
const int CALLS = 100;
const long STEPS = 500000;

static inline __attribute__((always_inline)) unsigned long churn(unsigned long value, long steps = STEPS) {
  for (long step = 0; step < steps; step++) value = (value ^ (value >> 7)) * 3 + 1;
  return value;
}

static void require(bool holds) {
  if (!holds) abort();
}

struct Large {
  unsigned long words[300];
};
HOT unsigned long large_argument(Large large) { return churn(large.words[0]) % 2 + 2 * large.words[299]; }

HOT long double long_result(long double half) { return half + churn(half) % 2 * 0x1p-62L; }

HOT __attribute__((target("avx"))) __m256d wide_argument(__m256d numbers) {
  volatile unsigned long sink = churn(numbers[0]);
  (void)sink;
  return numbers + numbers;
}
__attribute__((target("avx"))) static bool doubles_all_four() { return wide_argument(_mm256_set_pd(4, 3, 2, 1))[3] == 8; }

HOT unsigned long recursive(int depth) {
  return depth == 0 ? churn(1, STEPS / 8) : recursive(depth - 1) ^ 3 * recursive(depth - 1);
}

HOT unsigned long throwing(int call) {
  unsigned long value = churn(call);
  if (call % 10 == 0) throw std::runtime_error(std::to_string(value));
  return value;
}

HOT unsigned long in_thread(int call) { return churn(call); }
HOT unsigned long in_child(int call) { return churn(call); }
HOT unsigned long nosy(int call) { return churn(call) + (unsigned long)__builtin_return_address(0); }
HOT unsigned long other_result(int call) { return churn(call) + __rdtsc(); }

// As gcc may, the caller keeps values in scratch registers, and leaves the stack unaligned. It returns 0 if they have survived.
extern "C" long scratch_caller();
extern "C" void early_loop(long steps);
asm(R"(
  .intel_syntax noprefix
  .text
  .type scratch_callee, @function
scratch_callee:
  .cfi_startproc
  mov eax, 1000000
2:imul edx, edx
  dec eax
  jnz 2b
  ret
  .cfi_endproc
  .type scratch_caller, @function
scratch_caller:
  .cfi_startproc
  mov r10d, 5
  mov r11d, 6
  movq xmm9, r11
  call scratch_callee
  movq rax, xmm9
  add rax, r11
  lea rax, [rax + r10 - 17]
  ret
  .cfi_endproc
  .type early_loop, @function
early_loop:
  .cfi_startproc
  xor eax, eax
2:imul eax, eax
  dec rdi
  jnz 2b
  ret
  .cfi_endproc
  .att_syntax
)");

int main() {
  if (fork() == 0) {
    for (int call = 0; call < CALLS; call++) in_child(call);
    exit(0);
  }
  int status;
  require(wait(&status) > 0 && status == 0);
  std::thread([] {
    for (int call = 0; call < CALLS; call++) in_thread(call);
  }).join();
  auto no_table = (long (*)(long))dlsym(dlopen("libplugin.so", RTLD_NOW), "no_table");

  int caught = 0;
  for (int call = 0; call < CALLS; call++) {
    Large large = {};
    large.words[299] = call;
    require(large_argument(large) / 2 == (unsigned long)call);
    require(long_result(0.5L) - 0.5L < 0x1p-61L);
    require(!__builtin_cpu_supports("avx") || doubles_all_four());
    require(scratch_caller() == 0);
    require(no_table(call) == call);
    recursive(3);
    early_loop(2 * STEPS);
    nosy(call);
    other_result(call);
    try {
      throwing(call);
    } catch (const std::runtime_error &) {
      caught++;
    }
  }
  // The unwinder itself is hot here, and so is a candidate for probes.
  for (int call = 0; call < 100000; call++) {
    try {
      throw call;
    } catch (int) {
      caught++;
    }
  }
  printf("%d\n", caught);
}
