// Code that is written at run time. The argument says how; the result is 1 + 2 + 3 additions, ten times each.
#define _GNU_SOURCE
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const char add[] = {0xf2, 0x0f, 0x58, 0xc0}, ret = 0xc3;
// movl $add, 0(%rip), and the four bytes that it overwrites
static const char patch[] = {0xc7, 0x05, 0, 0, 0, 0, 0xf2, 0x0f, 0x58, 0xc0, 0x90, 0x90, 0x90, 0x90};

int main(int count, char **arguments) {
  const char *how = arguments[count - 1];
  int is_shared = !strcmp(how, "shared"), is_flipped = !strcmp(how, "flipped"), is_hidden = !strncmp(how, "hidden", 6);
  int file = memfd_create("code", 0);
  ftruncate(file, 8192);
  int access = is_shared || is_flipped || is_hidden ? PROT_READ | PROT_EXEC : PROT_READ | PROT_WRITE | PROT_EXEC;
  // The first addition lies across two pages.
  char *pages = mmap(0, 8192, access, is_shared ? MAP_SHARED : MAP_PRIVATE, file, 0), *code = pages + 4094;
  for (int additions = 1; additions <= 3; additions++) {
    char text[64], *end = text;
    for (int i = 0; i < additions; i++)
      end = strcmp(how, "itself") ? mempcpy(end, add, sizeof add) : mempcpy(end, patch, sizeof patch);
    *end++ = ret;
    if (is_flipped)
      mprotect(pages, 8192, PROT_READ | PROT_WRITE);
    if (is_shared || is_hidden)
      pwrite(file, text, end - text, 4094);
    else
      memcpy(code, text, end - text);
    if (is_flipped)
      mprotect(pages, 8192, access);
    // With alignment checks on, as in the start of a Java machine. Only `patch` has an access that they could catch.
    long flags = __builtin_ia32_readeflags_u64();
    __builtin_ia32_writeeflags_u64(flags | (*code == *add) << 18);
    for (int i = 0; i < 10; i++)
      ((void (*)(void))code)();
    __builtin_ia32_writeeflags_u64(flags);
  }
  if (strstr(how, "unmapped"))
    munmap(pages, 8192);
  if (strstr(how, "replaced"))
    execlp("true", "true", NULL);
}
