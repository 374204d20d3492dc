#include <pthread.h>
#include <unistd.h>

double shared[4000];

// 4,000 flops, and 32,000 bytes loaded. Every call reads the same bytes.
__attribute__((noinline)) void add_up(void) {
  volatile double *from = shared;
  double sum = 0;
  for (int i = 0; i < 4000; i++) sum += from[i];
  __asm__ volatile("" ::"x"(sum));
}

pthread_key_t key;
pthread_barrier_t counted;

void at_end(void *unused) { add_up(); }

void *brief(void *unused) {
  pthread_setspecific(key, &key);
  add_up();
  return 0;
}

void *endless(void *unused) {
  add_up();
  pthread_barrier_wait(&counted);
  pause();
  add_up();
  return 0;
}

// 2,000 + 2 x 50 + 1 calls.
int main(void) {
#pragma omp parallel for num_threads(4)
  for (int call = 0; call < 2000; call++) add_up();

  pthread_t threads[5];
  pthread_key_create(&key, at_end);
  for (int round = 0; round < 10; round++) {
    for (int i = 0; i < 5; i++) pthread_create(&threads[i], 0, brief, 0);
    for (int i = 0; i < 5; i++) pthread_join(threads[i], 0);
  }
  pthread_barrier_init(&counted, 0, 2);
  pthread_create(threads, 0, endless, 0);
  pthread_barrier_wait(&counted);
}
