// No file offset moves twice, and no line is printed twice.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
  int file = open(__FILE__, O_RDONLY);
  char text[10] = "........\n";
  for (int call = 0; call < 4; call++) {
    for (int i = 0; i < 8; i++) // REGION verified 4
      read(file, text + i, 1);
    for (int i = 0; i < 9; i++) // REGION verified 4
      write(1, text + i, 1);
  }
}
