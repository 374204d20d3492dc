// Computes for as many milliseconds as its first argument says, only between the kernel's ticks, and then steadily for
// those of the second. The steady part seldom asks for its processor time, which can end its turn on a busy core.
#include <stdlib.h>
#include <time.h>

static long now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long time_of_a_tick(long tick) {
  for (;;) {
    long before = now(CLOCK_MONOTONIC), coarse = now(CLOCK_MONOTONIC_COARSE);
    for (int look = 0; look < 100; look++)
      if (now(CLOCK_MONOTONIC_COARSE) != coarse && now(CLOCK_MONOTONIC) - before < tick / 20) return before;
  }
}

// A core that was idle or held up moves the coarse clock late. So we take the time that most others agree with.
static long time_of_a_punctual_tick(long tick) {
  enum { TIMES = 12 };
  long times[TIMES], best = 0;
  int most = 0;
  for (int i = 0; i < TIMES; i++)
    times[i] = time_of_a_tick(tick);
  for (int i = 0; i < TIMES; i++) {
    int agreeing = 0;
    for (int j = 0; j < TIMES; j++)
      agreeing += (labs(times[j] - times[i]) + tick / 20) % tick < tick / 10;
    if (agreeing > most) {
      most = agreeing;
      best = times[i];
    }
  }
  return best;
}

int main(int count, char **words) {
  struct timespec resolution;
  clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
  long tick = resolution.tv_nsec, origin = time_of_a_punctual_tick(tick);
  long end = now(CLOCK_PROCESS_CPUTIME_ID) + atol(words[1]) * 1000000;
  while (now(CLOCK_PROCESS_CPUTIME_ID) < end) {
    long wake = origin + ((now(CLOCK_MONOTONIC) - origin) / tick + 1) * tick + tick / 8;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){wake / 1000000000, wake % 1000000000}, 0);
    while ((now(CLOCK_MONOTONIC) - origin) % tick < tick * 2 / 3) {}
  }
  end += atol(words[2]) * 1000000;
  while (now(CLOCK_PROCESS_CPUTIME_ID) < end) // REGION steady
    for (volatile int i = 0; i < 50000000; i++) {}
}
