/* Markers for `cere flops --markers`, in C and C++. Outside it they do nothing.
 *
 *   __SSC_MARK(0xFACE);   start counting
 *   __SSC_MARK(0xDEAD);   stop counting
 */
#ifndef CERE_MARKERS_H
#define CERE_MARKERS_H

/* Intel's compilers have it built in, and clang's <immintrin.h> defines it. The compiler moves no access to memory
 * across this one, but it may still move arithmetic on values that live in registers. */
#if !defined(__SSC_MARK) && !defined(__INTEL_COMPILER)
#define __SSC_MARK(tag) __asm__ __volatile__(".byte 0x64, 0x67, 0x90" : : "b"((unsigned)(tag)) : "memory")
#endif

#endif
