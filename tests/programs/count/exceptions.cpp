// Each `work` is one flop.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

volatile double sum;
#define work() (sum = sum + 1)
#define APART __attribute__((noinline))

struct Guard {
  APART ~Guard() { work(); }
} lasts_to_the_end;

// 100 calls, of which 10 throw: 190 flops.
APART void risky(int turn, char) {
  work();
  if (turn % 10 == 0) throw std::runtime_error("ten");
  work();
}

// 190 flops. It has no handler.
APART void passes(int turn) {
  work();
  risky(turn, 'x');
  work();
}

// 90 flops.
APART void cleans(int turn) {
  Guard guard;
  passes(turn);
  work();
}

std::jmp_buf back;

// 5 flops.
APART void jumps(int turn) {
  work();
  if (turn >= 0) std::longjmp(back, 1);
  work();
}

// 1 flop.
APART void ends(int status) {
  work();
  std::printf("sum %d\n", status);
  if (status) std::exit(status);
  work();
}

// 90 + 2 x 10 + 5 flops.
int main(int count, char **) {
  for (int turn = 0; turn < 100; turn++) try {
      cleans(turn);
      work();
    } catch (const std::exception &) {
      work();
      work();
    }
  for (volatile int turn = 0; turn < 5; turn = turn + 1) {
    if (!setjmp(back)) jumps(turn);
    work();
  }
  ends(6 + count);
  work();
}
