// Works on a fibre with a page of stack, after its own alternate stack has come and gone, and on the smallest thread.
// FLAGS -pthread -Wl,-z,now
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

static unsigned cells[4096];
static char alternate[64 << 10];
static volatile int is_on_alternate;

__attribute__((noinline)) static void stir(void) {
  for (int i = 1; i < 4096; i++) // REGION stirs
    cells[i] = cells[i - 1] * 2654435761u % (i + 7) + 1;
}

static void work_below(int bytes) {
  volatile char used[bytes];
  for (int i = 0; i < bytes; i++) used[i] = i;
  for (int call = 0; call < 3000; call++) stir();
  cells[0] += used[9];
}

static void on_fibre(void) { work_below(3000); }

static void run_fibre(void) {
  static ucontext_t outside, fibre;
  char *stack = mmap(0, 2 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(stack, 4096, PROT_NONE);
  getcontext(&fibre);
  fibre.uc_stack = (stack_t){.ss_sp = stack + 4096, .ss_size = 4096};
  fibre.uc_link = &outside;
  makecontext(&fibre, on_fibre, 0);
  swapcontext(&outside, &fibre);
}

static void *on_thread(void *unused) {
  work_below(10000);
  run_fibre();
  return unused;
}

static void note_stack(int number) {
  char *here = __builtin_frame_address(0);
  is_on_alternate = alternate <= here && here < alternate + sizeof alternate;
}

int main(void) {
  run_fibre();

  stack_t before;
  sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, &before);
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_stack, .sa_flags = SA_ONSTACK}, 0);
  raise(SIGUSR1);
  run_fibre();
  sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, 0);
  run_fibre();

  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 16384);
  if (pthread_create(&thread, &attributes, on_thread, 0) || pthread_join(thread, 0)) return 1;
  printf("%u, had none: %d, on its own: %d\n", cells[99], before.ss_flags == SS_DISABLE, is_on_alternate);
}
