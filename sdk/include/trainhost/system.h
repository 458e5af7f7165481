/* What this process may use of the machine, the clock, and the locale. */
#ifndef TRAINHOST_SYSTEM_H
#define TRAINHOST_SYSTEM_H

#include <trainhost/base.h>

/* The smaller of the machine's memory and the cgroup's limit. It does not depend on what is free,
 * so a choice made from it repeats. */
TH_API int64_t th_usable_memory(void);

/* In bytes, or -1 if the kernel does not say: what the machine could give without swapping, and
 * this process's resident set (RSS), now and at its peak. */
TH_API int64_t th_available_memory(void);
TH_API int64_t th_resident_memory(void);
TH_API int64_t th_peak_resident_memory(void);

/* OMP_NUM_THREADS if that is a number, or else the cores that the affinity mask and the cgroup
 * allow. At least 1. */
TH_API int th_usable_threads(void);

/* A cgroup's limits, or 0 for none. `root` stands for "/", where proc/ and sys/ are. */
TH_API int th_cgroup_cores(const char *root);
TH_API int64_t th_cgroup_memory(const char *root);

/* Seconds on a clock that never goes back. */
TH_API double th_seconds(void);

/* Puts this thread in the C locale until the block ends. The program that links the library may
 * have called setlocale, which must change no file or number. */
#define TH_IN_C_LOCALE()                                                                           \
    __attribute__((cleanup(th_leave_c_locale), unused)) void *const th_previous_locale =           \
        th_enter_c_locale()
/* The second takes the address of what the first returned. */
TH_API void *th_enter_c_locale(void);
TH_API void th_leave_c_locale(void *const *previous);

#endif
