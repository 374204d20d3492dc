// This library is loaded late, works in its constructor, and has a kernel in assembly without an unwinding table.

unsigned long total;

__attribute__((noipa)) static void in_constructor(void) {
  for (long step = 0; step < 500000; step++) total = (total ^ (total >> 7)) * 3 + 1;
}

__attribute__((constructor)) static void start(void) {
  for (int call = 0; call < 100; call++) in_constructor();
}

__asm__(".text\n"
        ".globl no_table\n"
        ".type no_table, @function\n"
        "no_table:\n"
        "  mov $1000000, %ecx\n"
        "2:imul %edx, %edx\n"
        "  dec %ecx\n"
        "  jnz 2b\n"
        "  mov %rdi, %rax\n"
        "  ret\n"
        ".size no_table, . - no_table\n");
