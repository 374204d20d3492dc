// This file is linked into an instrumented executable, whose code calls `__cere_region_enter` and `__cere_region_leave`
// around each region. It counts the invocations, and either times them or calls the markers of the user's timing library.
//
// `linking.rs` defines these macros:
//   BUILT_IN          1 if this file does the timing, and 0 if a library does.
//   WHOLE_RUN         1 if the whole run is timed too, as the region `main`.
//   INVOCATION        The invocation that the user asked for, or 0 for all.
//   MAX_REGIONS       How many regions a process can have.
//   FOLDER_VARIABLE   The name of the variable in which `cere instrument` gives the folder for tallies.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A timing library defines these.
void cere_markerInit(char *unused);
void cere_markerClose(void);
void cere_markerStartRegion(char *name, bool in_vivo, int requested, int current);
void cere_markerStopRegion(char *name, bool in_vivo, int requested, int current);

// One timed invocation, as CERE's `.bin` files hold it.
struct trace_entry {
  double cycles;
  double invocation;
};

struct region {
  char *name;
  // These count the invocations that began, that ended, and that were timed.
  _Atomic uint64_t entered;
  _Atomic uint64_t left;
  _Atomic uint64_t timed;
  // This is the sum over the timed invocations.
  _Atomic uint64_t cycles;
  // The trace is kept only under CERE_TRACE.
  struct trace_entry *trace;
  size_t trace_length;
  size_t trace_capacity;
};

// The instrumented code keeps one of these from entering a region to leaving it.
struct visit {
  // This is null if the visit does not count as an invocation.
  struct region *region;
  uint64_t invocation;
  uint64_t start_cycles;
};

void __cere_region_enter(struct region *_Atomic *slot, const char *name, struct visit *visit);
void __cere_region_leave(struct visit *visit);

static struct region regions[MAX_REGIONS];
static size_t region_count;
// A thread that enters a region while it is already inside it is recursing, which is no new invocation.
static _Thread_local bool is_inside[MAX_REGIONS];
// The lock guards the list of regions and their traces.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool has_begun;
static _Atomic bool has_ended;
static bool is_tracing;
static struct visit whole_run;

// `cere instrument` collects each process's figures, its tally, in this folder. Without the folder, the process writes
// CERE's files itself.
static const char *tally_folder;
static char tally_path[PATH_MAX];
static _Atomic bool has_tally;

static void give_up(const char *what) {
  fprintf(stderr, "cere: error: %s: %s\n", what, strerror(errno));
  _exit(1);
}

// The fences keep the processor from moving the region's instructions across the reading of the clock.
static uint64_t read_clock(void) {
  __builtin_ia32_lfence();
  uint64_t cycles = __builtin_ia32_rdtsc();
  __builtin_ia32_lfence();
  return cycles;
}

static FILE *create_file(const char *prefix, const char *name, const char *extension) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s%s%s", prefix, name, extension);
  FILE *file = fopen(path, "w");
  if (!file)
    give_up(path);
  return file;
}

static void close_file(FILE *file) {
  if (ferror(file) || fclose(file))
    give_up("cannot write the cycles");
}

// The whole run is the region `main`, and the user may have a main.csv or a main.bin of their own. We replace such a
// file only if it is empty, or has the `length` bytes of `mark` at `offset` as ours do.
static bool is_replaceable(const char *name, const char *extension, size_t offset, const void *mark, size_t length) {
  char path[PATH_MAX];
  char start[64];
  snprintf(path, sizeof path, "%s%s", name, extension);
  if (strcmp(name, "main") != 0)
    return true;
  FILE *file = fopen(path, "r");
  if (!file)
    return true;
  size_t bytes_read = fread(start, 1, sizeof start, file);
  fclose(file);
  if (bytes_read == 0)
    return true;
  if (bytes_read >= offset + length && memcmp(start + offset, mark, length) == 0)
    return true;
  fprintf(stderr, "cere: %s is not written, since a file of yours has that name\n", path);
  return false;
}

// Writes REGION.bin. Under `cere instrument` it goes beside the tally, whose name it starts with.
static void write_trace(struct region *region) {
  // We know a trace of `main` by its first entry, which is that of invocation 1.
  static const double first_invocation = 1;
  size_t offset = offsetof(struct trace_entry, invocation);
  if (!tally_folder && !is_replaceable(region->name, ".bin", offset, &first_invocation, sizeof first_invocation))
    return;
  FILE *file = create_file(tally_folder ? tally_path : "", region->name, ".bin");
  fwrite(region->trace, sizeof *region->trace, region->trace_length, file);
  close_file(file);
}

// Writes REGION.csv, or says why the region has no time.
static void write_table(struct region *region) {
  static const char header_start[] = "Codelet Name,";
  if (!is_replaceable(region->name, ".csv", 0, header_start, sizeof header_start - 1))
    return;

  // An earlier run's figure must not pass for this one's.
  char old_table[PATH_MAX];
  snprintf(old_table, sizeof old_table, "%s.csv", region->name);
  unlink(old_table);

  if (region->entered != region->left) {
    fprintf(stderr, "cere: %s has no time: an exception, longjmp, fork or exit left an invocation\n", region->name);
  } else if (region->timed) {
    FILE *file = create_file("", region->name, ".csv");
    fprintf(file, "Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE\n%s,%lu,%lu\n", region->name,
            atomic_load(&region->timed), atomic_load(&region->cycles));
    close_file(file);
  } else {
    fprintf(stderr, "cere: %s has no invocation %d: it ran %lu times\n", region->name, INVOCATION,
            atomic_load(&region->entered));
  }
}

static void write_tally(void) {
  FILE *file = create_file(tally_path, "", "");
  for (struct region *region = regions; region < regions + region_count; region++) {
    fprintf(file, "%s %lu %lu %lu %lu\n", region->name, atomic_load(&region->entered), atomic_load(&region->left),
            atomic_load(&region->timed), atomic_load(&region->cycles));
  }
  close_file(file);
}

// This runs when the process exits.
static void end(void) {
  __cere_region_leave(&whole_run);
  has_ended = true;
#if BUILT_IN
  for (size_t index = 0; index < region_count; index++) {
    struct region *region = &regions[index];
    if (is_tracing && region->timed)
      write_trace(region);
    if (!tally_folder && region->entered)
      write_table(region);
  }
#else
  cere_markerClose();
#endif
  if (has_tally) {
    write_tally();
  } else if (region_count == 0 && !tally_folder) {
    fputs("cere: this run entered no instrumented region: check the names, and that the build compiled everything\n",
          stderr);
  }
}

// A forked child has its own counts. It also needs a new lock, which another thread may have held during the fork.
static void start_afresh(void) {
  for (struct region *region = regions; region < regions + region_count; region++) {
    region->trace_length = 0;
    region->cycles = 0;
    region->timed = 0;
    region->left = 0;
    region->entered = 0;
  }
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  has_tally = false;
  whole_run.region = NULL;
}

// This runs before `main`, or before the first region if that is earlier.
__attribute__((constructor)) static void begin(void) {
  if (atomic_exchange(&has_begun, true))
    return;
  tally_folder = getenv(FOLDER_VARIABLE);
  is_tracing = BUILT_IN && getenv("CERE_TRACE");
  // This empty file tells `cere` that an instrumented program ran, even if it enters no region.
  if (tally_folder)
    close_file(create_file(tally_folder, "/started", ""));
  pthread_atfork(NULL, NULL, start_afresh);
#if !BUILT_IN
  cere_markerInit("");
#endif
  atexit(end);
  static struct region *_Atomic slot;
  if (WHOLE_RUN)
    __cere_region_enter(&slot, "main", &whole_run);
}

// Regions are looked up by name, because several object files may hold the same one.
static struct region *find_or_add_region(const char *name) {
  pthread_mutex_lock(&lock);
  struct region *region = regions;
  while (region < regions + region_count && strcmp(region->name, name) != 0)
    region++;
  // `give_up` prints this as the cause.
  errno = ENOMEM;
  if (region == regions + MAX_REGIONS)
    give_up("too many instrumented regions");
  if (region == regions + region_count) {
    region->name = strdup(name);
    region_count++;
    if (!region->name)
      give_up(name);
  }
  pthread_mutex_unlock(&lock);
  return region;
}

// The file stays empty if the process never gets to its exit handlers, and `cere` then knows that counts are missing.
static void create_tally(void) {
  snprintf(tally_path, sizeof tally_path, "%s/XXXXXX.tally", tally_folder);
  int file = mkstemps(tally_path, strlen(".tally"));
  if (file < 0)
    give_up(tally_path);
  close(file);
}

// Returns an invocation's number as a marker is given it. An invocation is timed if that equals INVOCATION, so it is 0
// when all are to be timed.
static int marker_number(uint64_t invocation) {
  if (INVOCATION == 0 || invocation > INT_MAX)
    return 0;
  return invocation;
}

// `slot` is a variable of the caller's, which saves looking the region up again.
void __cere_region_enter(struct region *_Atomic *slot, const char *name, struct visit *visit) {
  int saved_errno = errno;
  if (!has_begun)
    begin();
  if (!*slot)
    *slot = find_or_add_region(name);
  struct region *region = *slot;
  bool is_ignored = is_inside[region - regions] || has_ended;
  visit->region = is_ignored ? NULL : region;
  if (visit->region) {
    // The plain read comes first, so that only the first invocation pays for the exchange.
    if (tally_folder && !has_tally && !atomic_exchange(&has_tally, true))
      create_tally();
    is_inside[region - regions] = true;
    visit->invocation = ++region->entered;
#if !BUILT_IN
    cere_markerStartRegion(region->name, true, INVOCATION, marker_number(visit->invocation));
#endif
  }
  errno = saved_errno;
  // The clock is read last, so that none of the above is timed.
  if (BUILT_IN && visit->region)
    visit->start_cycles = read_clock();
}

static void add_to_trace(struct region *region, uint64_t cycles, uint64_t invocation) {
  pthread_mutex_lock(&lock);
  if (region->trace_length == region->trace_capacity) {
    region->trace_capacity = 2 * region->trace_capacity + 1024;
    region->trace = reallocarray(region->trace, region->trace_capacity, sizeof *region->trace);
    if (!region->trace)
      give_up("the trace");
  }
  struct trace_entry *entry = &region->trace[region->trace_length];
  entry->cycles = cycles;
  entry->invocation = invocation;
  region->trace_length++;
  pthread_mutex_unlock(&lock);
}

void __cere_region_leave(struct visit *visit) {
  struct region *region = visit->region;
  if (!region)
    return;
  uint64_t cycles = BUILT_IN ? read_clock() - visit->start_cycles : 0;
  int saved_errno = errno;
#if !BUILT_IN
  cere_markerStopRegion(region->name, true, INVOCATION, marker_number(visit->invocation));
#endif
  if (marker_number(visit->invocation) == INVOCATION) {
    region->timed++;
    region->cycles += cycles;
    if (is_tracing)
      add_to_trace(region, cycles, visit->invocation);
  }
  region->left++;
  is_inside[region - regions] = false;
  errno = saved_errno;
}
