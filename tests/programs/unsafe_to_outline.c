#include <alloca.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

static jmp_buf point;

static int interpret(const char *code) {
  static void *const operations[] = {&&add, &&stop};
  int sum = 0;
  for (;; code++) { // REGION refused computed goto
    goto *operations[*code == 0];
  add:
    sum += *code;
  }
stop:
  return sum;
}

int main(int count, char **words) {
  char *kept[4];
  for (int i = 0; i < 4; i++) // REGION refused alloca
    kept[i] = memset(alloca(count * 100), i, count * 100);
  int sum = interpret("abc");
  for (int i = 1; i < 50; i++) { // REGION verified 1
    volatile int scratch[i * count];
    scratch[i - 1] = i;
    sum += scratch[i - 1];
  }
  for (volatile int i = 0; i < 3; i++) // REGION refused setjmp
    if (!setjmp(point)) longjmp(point, 1);
  printf("%d %d %d\n", kept[1][5], kept[3][9], sum + !words);
}
