// Mappings that cannot be moved, read or copied refuse only the regions that touch them. A kind that this kernel lacks is
// left out, or is plain memory.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, GUARD_INSTALL = 102, DROPPABLE = 8, MEMFD_SECRET = 447, MSEAL = 462 };
enum { READ_WRITE = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };
enum { STORE_BYTES = 37 * PAGE + 100, POOL_BYTES = 21 * PAGE };

static unsigned char pool[POOL_BYTES + 4 * PAGE] __attribute__((aligned(PAGE)));

static unsigned char *map(long bytes, int access, int kind, int file) { return mmap(0, bytes, access, kind, file, 0); }

static unsigned char *sealed(int access, int kind) {
  unsigned char *page = map(PAGE, READ_WRITE, kind, -1);
  memset(page, 3, PAGE);
  mprotect(page, PAGE, access);
  syscall(MSEAL, page, PAGE, 0);
  return page;
}

static void map_what_no_region_touches(void) {
  struct io_uring_params parameters = {0};
  map(PAGE, READ_WRITE, MAP_SHARED, syscall(SYS_io_uring_setup, 8, &parameters));
  struct perf_event_attr event = {.type = PERF_TYPE_SOFTWARE, .size = sizeof event, .exclude_kernel = 1};
  map(2 * PAGE, READ_WRITE, MAP_SHARED, syscall(SYS_perf_event_open, &event, 0, -1, -1, 0));
  int secret = syscall(MEMFD_SECRET, 0);
  if (ftruncate(secret, PAGE) == 0) map(PAGE, READ_WRITE, MAP_SHARED, secret);
  map(2 << 20, READ_WRITE, PRIVATE | MAP_HUGETLB | MAP_NORESERVE, -1);
  map(PAGE, READ_WRITE, DROPPABLE | MAP_ANONYMOUS, -1);
  map(PAGE, READ_WRITE, PRIVATE | MAP_GROWSDOWN, -1);
  map(PAGE, PROT_EXEC, PRIVATE, -1);
  map(PAGE, READ_WRITE, PRIVATE | MAP_LOCKED, -1);
}

int main(void) {
  map_what_no_region_touches();
  int file = open("store", O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (ftruncate(file, STORE_BYTES)) return 1;
  unsigned char *store = map(1 << 20, READ_WRITE, MAP_SHARED, file);
  unsigned char *view = map(1 << 20, PROT_READ, MAP_PRIVATE, file);
  unlink("store");
  madvise(pool + POOL_BYTES, PAGE, GUARD_INSTALL);
  unsigned char *constants = sealed(PROT_READ, PRIVATE);
  unsigned char *variables = sealed(READ_WRITE, PRIVATE);
  unsigned char *shared = sealed(READ_WRITE, MAP_SHARED | MAP_ANONYMOUS);
  int id = shmget(IPC_PRIVATE, PAGE, 0600);
  unsigned char *segment = shmat(id, 0, 0);
  shmctl(id, IPC_RMID, 0);
  volatile unsigned *ring = 0;
  if (syscall(SYS_io_setup, 8, &ring)) return 1;
  prctl(PR_SET_DUMPABLE, 0);

  unsigned hash = 1;
  for (int call = 0; call < 3; call++) {
    for (int i = 0; i < STORE_BYTES; i++) // REGION verified 3
      store[i] += hash = hash * 31 + view[i];
    for (int i = 0; i < POOL_BYTES; i++) // REGION verified 3
      pool[i] += hash = hash * 31 + i;
    for (int i = 0; i < PAGE; i++) // REGION verified 3
      segment[i] += shared[i] += variables[i] += constants[i];
    for (int i = 0; i < 100; i++) // REGION refused memory of a device or of the kernel
      hash += ring[1] == 0;
  }
  printf("%u %d %d\n", hash, segment[9], shared[9]);
}
