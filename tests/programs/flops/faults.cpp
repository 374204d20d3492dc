// Signals and exceptions as programs use them. It prints the same with and without the translator.
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <pthread.h>
#include <stdexcept>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

extern "C" char illegal[];
static sigjmp_buf back;
static char *page;
static int ends[2];

static void on(int signal, void (*handler)(int, siginfo_t *, void *), int flags = 0) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | flags;
  sigaction(signal, &action, nullptr);
}

static void soon() {
  itimerval once = {{0, 0}, {0, 50000}};
  setitimer(ITIMER_REAL, &once, nullptr);
}

struct Loud {
  ~Loud() { puts("unwound"); }
};

__attribute__((noinline)) static int deep(int depth) {
  Loud loud;
  return depth ? deep(depth - 1) + 1 : throw std::runtime_error("thrown");
}

static int overflow(volatile char *previous) {
  volatile char room[1000];
  room[0] = *previous;
  return overflow(room) + room[0];
}

int main() {
  try {
    deep(2);
  } catch (const std::exception &error) {
    puts(error.what());
  }

  on(SIGILL, [](int, siginfo_t *info, void *context) {
    greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    printf("at ud2: %d %d\n", info->si_addr == illegal, registers[REG_RIP] == (greg_t)illegal);
    registers[REG_RIP] += 2;
    registers[REG_RAX] += 1;
  });
  long value = 41;
  asm volatile("illegal: ud2" : "+a"(value));
  printf("the handler made it %ld\n", value);

  page = (char *)mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  on(SIGSEGV, [](int, siginfo_t *, void *) { mprotect(page, 4096, PROT_READ | PROT_WRITE); });
  printf("retried %d\n", ++*(volatile char *)page);

  static char spare[1 << 16];
  stack_t stack = {spare, 0, sizeof spare};
  sigaltstack(&stack, nullptr);
  on(SIGSEGV, [](int, siginfo_t *info, void *) { siglongjmp(back, 10 * info->si_code + (info->si_addr == page)); }, SA_ONSTACK);
  if (int how = sigsetjmp(back, 1))
    printf("data is no code: %d\n", how);
  else
    ((void (*)())page)();
  if (sigsetjmp(back, 1))
    puts("the stack overflowed");
  else
    overflow(page);

  on(SIGTRAP, [](int, siginfo_t *, void *) { puts("its own breakpoint"); });
  asm volatile("int3");

  char byte = 0;
  pipe(ends);
  on(SIGALRM, [](int, siginfo_t *, void *) { write(ends[1], "x", 1); }, SA_RESTART);
  soon();
  printf("restarted %zd\n", read(ends[0], &byte, 1));
  on(SIGALRM, [](int, siginfo_t *, void *) {});
  soon();
  printf("interrupted %zd\n", read(ends[0], &byte, 1));
  signal(SIGALRM, SIG_IGN);
  soon();
  epoll_event event;
  printf("not woken %d\n", epoll_wait(epoll_create(1), &event, 1, 150));

  // Cancelling unwinds through a signal's frame.
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void *) -> void * {
    Loud loud;
    write(ends[1], "x", 1);
    for (;;)
      pause();
  }, nullptr);
  read(ends[0], &byte, 1);
  usleep(20000);
  pthread_cancel(thread);
  pthread_join(thread, nullptr);

  int status, child = fork();
  if (!child)
    raise(SIGSTOP), _exit(7);
  waitpid(child, &status, WUNTRACED);
  printf("stopped %d\n", WIFSTOPPED(status));
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  printf("continued to %d\n", WEXITSTATUS(status));
}
