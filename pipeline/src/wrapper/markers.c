// Linked into an instrumented executable. It counts each region's invocations, and calls the markers of a timing
// library around them; with BUILT_IN it times them itself. INVOCATION is the one that was asked for, or 0 for all.
#define _GNU_SOURCE
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void cere_markerInit(char *unused);
void cere_markerClose(void);
void cere_markerStartRegion(char *name, bool in_vivo, int requested, int current);
void cere_markerStopRegion(char *name, bool in_vivo, int requested, int current);

struct region {
  char *name;
  _Atomic uint64_t entered, left, timed, cycles;
  // Under CERE_TRACE: each timed invocation's cycles and number.
  double (*trace)[2];
  size_t traced, room;
};

// What the compiled code keeps for the length of a call.
struct visit {
  struct region *region;
  uint64_t number, started;
};

static struct region regions[MAX_REGIONS];
static size_t known;
// An entry within another of the same region is a recursion, and no invocation.
static _Thread_local bool is_open[MAX_REGIONS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool has_begun, has_ended, has_tally;
static bool traces;
// Where `cere instrument` collects each process's figures. Without it, the process writes CERE's files itself.
static const char *folder;
static char tally[PATH_MAX];
static struct visit whole_run;

static void give_up(const char *what) {
  fprintf(stderr, "cere: error: %s: %s\n", what, strerror(errno));
  _exit(1);
}

static uint64_t now(void) {
  __builtin_ia32_lfence();
  uint64_t cycles = __builtin_ia32_rdtsc();
  __builtin_ia32_lfence();
  return cycles;
}

static FILE *create(const char *first, const char *name, const char *extension) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s%s%s", first, name, extension);
  FILE *file = fopen(path, "w");
  if (!file) give_up(path);
  return file;
}

static void finish(FILE *file) {
  if (ferror(file) || fclose(file)) give_up("cannot write the cycles");
}

// The whole run is the region `main`, and the user may have a main.csv or a main.bin. Ours have `mark` at `offset`.
static bool is_replaceable(const char *name, const char *extension, size_t offset, const void *mark, size_t length) {
  char path[PATH_MAX];
  char start[64];
  snprintf(path, sizeof path, "%s%s", name, extension);
  FILE *file = strcmp(name, "main") ? NULL : fopen(path, "r");
  if (!file) return true;
  size_t found = fread(start, 1, sizeof start, file);
  fclose(file);
  if (!found || (found >= offset + length && !memcmp(start + offset, mark, length))) return true;
  fprintf(stderr, "cere: %s is not written, since a file of yours has that name\n", path);
  return false;
}

static void write_files(struct region *region) {
  static const double first_invocation = 1;
  static const char header[] = "Codelet Name,";
  if (traces && region->timed && (folder || is_replaceable(region->name, ".bin", 8, &first_invocation, 8))) {
    FILE *file = create(folder ? tally : "", region->name, ".bin");
    fwrite(region->trace, sizeof *region->trace, region->traced, file);
    finish(file);
  }
  if (folder || !region->entered || !is_replaceable(region->name, ".csv", 0, header, sizeof header - 1)) return;
  // An earlier run's figure must not pass for this one's.
  char old[PATH_MAX];
  snprintf(old, sizeof old, "%s.csv", region->name);
  unlink(old);
  if (region->entered != region->left) {
    fprintf(stderr, "cere: %s has no time: an exception, longjmp, fork or exit left an invocation\n", region->name);
  } else if (region->timed) {
    FILE *file = create("", region->name, ".csv");
    fprintf(file, "Codelet Name,Call Count,CPU_CLK_UNHALTED_CORE\n%s,%lu,%lu\n", region->name, +region->timed, +region->cycles);
    finish(file);
  } else {
    fprintf(stderr, "cere: %s has no invocation %d: it ran %lu times\n", region->name, INVOCATION, +region->entered);
  }
}

void __cere_region_enter(struct region *_Atomic *slot, const char *name, struct visit *visit);
void __cere_region_leave(struct visit *visit);

static void end(void) {
  __cere_region_leave(&whole_run);
  has_ended = true;
#if BUILT_IN
  for (size_t index = 0; index < known; index++) write_files(&regions[index]);
#else
  cere_markerClose();
#endif
  if (has_tally) {
    FILE *file = create(tally, "", "");
    for (struct region *one = regions; one < regions + known; one++)
      fprintf(file, "%s %lu %lu %lu %lu\n", one->name, +one->entered, +one->left, +one->timed, +one->cycles);
    finish(file);
  } else if (!known && !folder) {
    fputs("cere: this run entered no instrumented region: check the names, and that the build compiled everything\n", stderr);
  }
}

// A forked child has its own counts.
static void start_afresh(void) {
  for (struct region *one = regions; one < regions + known; one++)
    one->entered = one->left = one->timed = one->cycles = one->traced = 0;
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  has_tally = false;
  whole_run.region = NULL;
}

// Before `main`, or before the first region if that is earlier.
__attribute__((constructor)) static void begin(void) {
  if (atomic_exchange(&has_begun, true)) return;
  folder = getenv(FOLDER_VARIABLE);
  traces = BUILT_IN && getenv("CERE_TRACE");
  if (folder) finish(create(folder, "/started", ""));
  pthread_atfork(NULL, NULL, start_afresh);
#if !BUILT_IN
  cere_markerInit("");
#endif
  atexit(end);
  static struct region *_Atomic slot;
  if (WHOLE_RUN) __cere_region_enter(&slot, "main", &whole_run);
}

// Several objects may hold one region.
static struct region *find(const char *name) {
  pthread_mutex_lock(&lock);
  struct region *region = regions;
  while (region < regions + known && strcmp(region->name, name)) region++;
  errno = ENOMEM;
  if (region == regions + MAX_REGIONS) give_up("too many instrumented regions");
  if (region == regions + known && !(regions[known++].name = strdup(name))) give_up(name);
  pthread_mutex_unlock(&lock);
  return region;
}

// The file stays empty if the process never gets to its exit handlers, and `cere` then knows that counts are missing.
static void open_tally(void) {
  snprintf(tally, sizeof tally, "%s/XXXXXX.tally", folder);
  int file = mkstemps(tally, strlen(".tally"));
  if (file < 0) give_up(tally);
  close(file);
}

// Libraries compare it with the requested one, so it is 0 where all are.
static int current(uint64_t number) { return INVOCATION && number <= INT_MAX ? number : 0; }

void __cere_region_enter(struct region *_Atomic *slot, const char *name, struct visit *visit) {
  int error = errno;
  if (!has_begun) begin();
  if (!*slot) *slot = find(name);
  struct region *region = *slot;
  visit->region = is_open[region - regions] || has_ended ? NULL : region;
  if (visit->region) {
    if (folder && !has_tally && !atomic_exchange(&has_tally, true)) open_tally();
    is_open[region - regions] = true;
    visit->number = ++region->entered;
#if !BUILT_IN
    cere_markerStartRegion(region->name, true, INVOCATION, current(visit->number));
#endif
  }
  errno = error;
  if (BUILT_IN && visit->region) visit->started = now();
}

static void note(struct region *region, uint64_t cycles, uint64_t number) {
  pthread_mutex_lock(&lock);
  if (region->traced == region->room) {
    region->room = 2 * region->room + 1024;
    if (!(region->trace = reallocarray(region->trace, region->room, sizeof *region->trace))) give_up("the trace");
  }
  region->trace[region->traced][0] = cycles;
  region->trace[region->traced++][1] = number;
  pthread_mutex_unlock(&lock);
}

void __cere_region_leave(struct visit *visit) {
  struct region *region = visit->region;
  if (!region) return;
  uint64_t cycles = BUILT_IN ? now() - visit->started : 0;
  int error = errno;
#if !BUILT_IN
  cere_markerStopRegion(region->name, true, INVOCATION, current(visit->number));
#endif
  if (current(visit->number) == INVOCATION) {
    region->timed++;
    region->cycles += cycles;
    if (traces) note(region, cycles, visit->number);
  }
  region->left++;
  is_open[region - regions] = false;
  errno = error;
}
