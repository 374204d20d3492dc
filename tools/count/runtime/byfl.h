/* For programs that are compiled with bf-clang and its kin. */
#ifndef CERE_BYFL_H
#define CERE_BYFL_H

#ifdef __cplusplus
extern "C" {
#endif

/* Pauses counting in all threads (0), or resumes it. A program starts with counting on. */
void bf_enable_counting(int enable);

/* Under -bf-data-structs, gives the block around the address a row of its own, which bears the tag. */
void bf_tag_data_region(void *address, const char *tag);

#ifdef __cplusplus
}
#endif

#endif
