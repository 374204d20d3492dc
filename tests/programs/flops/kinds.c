// One section for each way of counting. The argument names it, and the comments give its counts.
#include <string.h>

#define SECTION(code, ...)                                                                                            \
  __asm__ volatile("mov $0xFACE, %%ebx; .byte 0x64, 0x67, 0x90\n" code "\nmov $0xDEAD, %%ebx; .byte 0x64, 0x67, 0x90" \
                   : __VA_ARGS__ : "d"(data) : "rax", "rbx", "rcx", "rsi", "rdi", "r8", "memory", "cc", "xmm0",      \
                     "xmm1", "xmm2", "xmm3")

static _Alignas(64) char data[8192];
__attribute__((used)) static const _Alignas(32) int some[8] = {-1, 0, -1, -1, 0, 0, -1, 0};

int main(int count, char **arguments) {
  const char *kind = arguments[count - 1];
  if (!strcmp(kind, "sizes")) // reads 1 + 8 + 16 + 32 + 4 + 8; writes 4 + 2 + 8
    SECTION("movzbl (%%rdx), %%eax; addsd (%%rdx), %%xmm0; mulps (%%rdx), %%xmm1; vaddpd (%%rdx), %%ymm2, %%ymm2\n"
            "addl $1, (%%rdx); movw %%ax, (%%rdx); lea -128(%%rsp), %%rsp; push %%rax; pop %%rax\n"
            "lea 128(%%rsp), %%rsp; nopl (%%rdx); prefetcht0 (%%rdx)");
  if (!strcmp(kind, "strings")) { // writes 800 + 300; reads 300, and twice 6 up to the first difference
    data[4096 + 5] = 1;
    SECTION("mov %%rdx, %%rdi; xor %%eax, %%eax; mov $100, %%ecx; rep stosq\n"
            "mov %%rdx, %%rsi; mov $300, %%ecx; rep movsb; rep movsb\n"
            "mov %%rdx, %%rsi; lea 4096(%%rdx), %%rdi; mov $50, %%ecx; repe cmpsb");
  }
  if (!strcmp(kind, "vector-masks")) // reads 32, 4 floats, 4 floats, 2 floats and 16; writes 1 double and 12 bytes
    SECTION("vmovdqa some(%%rip), %%ymm1; vmaskmovps (%%rdx), %%ymm1, %%ymm0; vmaskmovpd %%ymm0, %%ymm1, (%%rdx)\n"
            "vpxor %%ymm2, %%ymm2, %%ymm2; vmovdqa %%ymm1, %%ymm3; vgatherdps %%ymm3, (%%rdx, %%ymm2), %%ymm0\n"
            "vpcmpeqd %%xmm3, %%xmm3, %%xmm3; vgatherqps %%xmm3, (%%rdx, %%xmm2), %%xmm0\n"
            "movdqa some(%%rip), %%xmm1; mov %%rdx, %%rdi; maskmovdqu %%xmm1, %%xmm0");
  if (!strcmp(kind, "x87")) // 3 operations
    SECTION("fld1; fld1; faddp; fsqrt; fldpi; fmulp; fstpt (%%rdx)");
  if (!strcmp(kind, "flags")) { // the carry and the zero flag cross blocks, a call and a return
    static char carry, zero;
    SECTION("lea -128(%%rsp), %%rsp; xor %%eax, %%eax; stc; mov $3, %%ecx; 1: loop 1b; jrcxz 2f; ud2\n"
            "2: lea 3f(%%rip), %%rax; call *%%rax; jmp 4f; 3: ret; 4: setc %0; setz %1; lea 128(%%rsp), %%rsp",
            "=m"(carry), "=m"(zero));
    return !(carry && zero);
  }
  if (!strcmp(kind, "avx512")) // single 32 and 16 masked; double 3 masked, of which it reads 3; writes 8 floats
    SECTION("mov $0xff, %%eax; kmovw %%eax, %%k1; mov $0xf0b, %%eax; kmovw %%eax, %%k2\n"
            "vfmadd231ps %%zmm1, %%zmm2, %%zmm0; vfmadd231ps %%zmm1, %%zmm2, %%zmm0%{%%k1%}\n"
            "vaddpd (%%rdx), %%zmm2, %%zmm0%{%%k2%}; vmovups %%zmm0, (%%rdx)%{%%k1%}");
  return 0;
}
