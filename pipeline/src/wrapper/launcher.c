// Linked into the executable of a CERE_MODE=dump build. Started by hand, that becomes `cere`, which starts it again
// with the capturing library and afterwards packs the dump.
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor(101))) static void launch(int count, char **words) {
  if (getenv(RUN_FOLDER)) return;
  static char itself[PATH_MAX];
  char *first[] = {CERE, COMMAND, REGION, INVOCATIONS, itself, "--"};
  char **all = calloc(sizeof first / sizeof *first + count + 1, sizeof *all);
  if (all && readlink("/proc/self/exe", itself, sizeof itself - 1) > 0) {
    memcpy(all, first, sizeof first);
    memcpy(all + sizeof first / sizeof *first, words, count * sizeof *words);
    execv(CERE, all);
  }
  fprintf(stderr, "cere: error: cannot start %s to capture this run: %s\n", CERE, strerror(errno));
  _exit(1);
}
