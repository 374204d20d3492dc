// Two threads share sixty jobs of two sizes. A file decides who gets which, as chance does in a pool.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct Share {
  int first, end;
  unsigned sum;
};

__attribute__((noinline)) static unsigned do_job(int job) {
  unsigned value = job;
  for (int i = 0; i < (job % 2 ? 20000 : 2000000); i++) // REGION job
    value = value * 2654435761u % (i + 7) + 1;
  return value;
}

static void *work(void *argument) {
  struct Share *share = argument;
  for (int job = share->first; job < share->end; job++) share->sum += do_job(job);
  return NULL;
}

int main(void) {
  int split = access("../other", F_OK) ? 30 : 28;
  struct Share shares[2] = {{0, split}, {split, 60}};
  for (int worker = 0; worker < 2; worker++) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, &shares[worker]);
    pthread_join(thread, NULL);
  }
  printf("%u\n", shares[0].sum + shares[1].sum);
}
