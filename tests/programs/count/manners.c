// Each mode does something that a runtime could disturb. `work` is one flop.
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

volatile double sum;
__attribute__((noinline)) void work(int times) {
  while (times--) sum += 1;
}

__attribute__((noinline)) int odd(unsigned);
__attribute__((noinline)) int even(unsigned n) { return n ? odd(n - 1) : sum >= 0; }
__attribute__((noinline)) int odd(unsigned n) { return n ? even(n - 1) : sum < 0; }

int main(int count, char **words) {
  if (errno || dlerror()) return 1;
  work(10);
  if (!strcmp(words[1], "fork")) {
    if (!fork()) work(5), exit(0);
    if (!fork()) work(7), _exit(0);
    while (wait(0) > 0) {}
  } else if (!strcmp(words[1], "reopen")) {
    fclose(stdout);
    fputs("mine", fopen("data", "w"));
  } else if (!strcmp(words[1], "deep")) {
    return !even(50000000);
  } else if (!strcmp(words[1], "late")) {
    while (getchar() != EOF) {}
    return 5;
  } else if (!strcmp(words[1], "plugin")) {
    for (int turn = 0; turn < 2; turn++) {
      void *plugin = dlopen("./plugin.so", RTLD_NOW);
      ((void (*)(void))dlsym(plugin, "plug"))();
      dlclose(plugin);
    }
  }
  return chdir("/");
}
