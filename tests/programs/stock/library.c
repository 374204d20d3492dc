// This is in assembly without an unwinding table, as OpenBLAS's kernels are. It hides its return address below other words.
__asm__(".text\n"
        ".type kernel, @function\n"
        "kernel: sub $4096, %rsp\n"
        "  movq $0, (%rsp)\n"
        "  mov $300000, %ecx\n"
        "1: imul $3, %rdi, %rdi\n"
        "  dec %ecx\n"
        "  jnz 1b\n"
        "  mov %rdi, %rax\n"
        "  add $4096, %rsp\n"
        "  ret\n"
        ".size kernel, . - kernel");
__attribute__((visibility("hidden"))) unsigned long kernel(unsigned long value);

void scramble(unsigned long *state, double *result) {
  *state = kernel(*state);
  *result += (*state >> 60) * SCALE;
}
