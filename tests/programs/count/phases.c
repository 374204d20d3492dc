// The first phase reads 1000 words and the second 300. Two threads then read the same 64 lines, one after the other.
#include <pthread.h>

static const char *volatile phase;
const char *bf_categorize_counters(void) { return phase; }

static volatile long words[1000] __attribute__((aligned(4096)));

__attribute__((noinline)) static void read_words(long count, long step) {
#pragma nounroll
  for (long at = 0; at < count; at++) words[at * step];
}

static void *twice(void *unused) {
  read_words(64, 8);
  read_words(64, 8);
  return unused;
}

int main(void) {
  phase = "first";
  read_words(1000, 1);
  phase = "second";
  read_words(300, 1);
  phase = 0;
  pthread_t thread;
  pthread_create(&thread, 0, twice, 0);
  pthread_join(thread, 0);
}
