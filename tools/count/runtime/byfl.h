/* For programs that are compiled with bf-clang and its kin. */
#ifndef CERE_BYFL_H
#define CERE_BYFL_H

#ifdef __cplusplus
extern "C" {
#endif

/* Pauses counting in all threads (0), or resumes it. A program starts with counting on. */
void bf_enable_counting(int enable);

#ifdef __cplusplus
}
#endif

#endif
