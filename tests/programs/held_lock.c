// FLAGS -pthread
// Another thread holds a lock that each invocation needs, and only the application has that thread.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int held;

static void *hold(void *unused) {
  pthread_mutex_lock(&lock);
  held = 1;
  usleep(1500000);
  pthread_mutex_unlock(&lock);
  return unused;
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, hold, 0);
  while (!held) usleep(100);
  for (int i = 0; i < 3; i++) { // REGION refused another thread
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
  }
  printf("%d\n", pthread_join(thread, 0));
}
