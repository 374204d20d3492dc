/* What cere_markers.f90 calls, since Fortran has no assembly. */

void cere_ssc_mark(int tag) { __asm__ __volatile__(".byte 0x64, 0x67, 0x90" : : "b"(tag) : "memory"); }
