// Preloaded into a server, this adds an offset to its wall clock. libfaketime
// does not start under jemalloc.
//
// The file that CLUSTER_CLOCK names holds three 64-bit numbers: two offsets in
// microseconds, and which of them applies. The writer changes the other one and
// then switches, so that no offset is read half written.

#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shared;

__attribute__((constructor)) static void map_offsets(void) {
  const char *path = getenv("CLUSTER_CLOCK");
  int file = path ? open(path, O_RDONLY) : -1;
  void *memory = mmap(NULL, 3 * sizeof *shared, PROT_READ, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) abort();
  close(file);
  shared = memory;
}

static int64_t microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000 + (shared ? shared[shared[2]] : 0);
}

int gettimeofday(struct timeval *restrict to, void *restrict zone) {
  int64_t now = microseconds();
  to->tv_sec = now / 1000000;
  to->tv_usec = now % 1000000;
  if (zone) *(struct timezone *)zone = (struct timezone){0};
  return 0;
}

time_t time(time_t *to) {
  time_t now = microseconds() / 1000000;
  if (to) *to = now;
  return now;
}
