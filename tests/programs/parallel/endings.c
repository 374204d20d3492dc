// Works 50 times and then ends as its argument says, or never.
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned cells[20000];
static unsigned *volatile target = cells;

__attribute__((noinline)) static void stir(void) {
  for (int i = 0; i < 20000; i++) // REGION works
    target[i] = target[i] * 2654435761u % (i + 7) + 1;
}

int main(int count, char **words) {
  if (count < 2 || (!strcmp(words[1], "daemon") && daemon(1, 0))) return 1;
  if (!strcmp(words[1], "daemon")) usleep(300000);
  if (!strcmp(words[1], "parent")) {
    int is_child = !fork();
    if (!is_child) wait(NULL);
    for (int call = 0; call < (is_child ? 3000 : 1); call++) stir();
    _exit(0);
  }
  for (int call = 0; call < 50 || !strcmp(words[1], "never"); call++) stir();
  if (!strcmp(words[1], "crash")) target = 0, stir();
  if (!strcmp(words[1], "kill")) raise(SIGKILL);
  if (!strcmp(words[1], "exec")) execl(words[0], words[0], "well", NULL);
  printf("%u\n", cells[77]);
}
