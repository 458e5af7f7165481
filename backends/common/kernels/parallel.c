/* The one place that uses OpenMP. */
#include "parallel.h"

#include <omp.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <trainhost/system.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum { MAX_THREADS = 1024 };

#if defined(__x86_64__)
#define FLUSH_TO_ZERO 0x8040U

static unsigned swap_float_mode(unsigned keep, unsigned set)
{
    unsigned old = _mm_getcsr();
    _mm_setcsr((old & keep) | set);
    return old;
}
#elif defined(__aarch64__)
#define FLUSH_TO_ZERO (1U << 24)

static unsigned swap_float_mode(unsigned keep, unsigned set)
{
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr" : "=r"(old));
    __asm__ volatile("msr fpcr, %0" : : "r"((old & keep) | set));
    return (unsigned)old;
}
#else
#error "trainhost runs on x86-64 and Arm64"
#endif

/* A forked child has none of the team's threads, and would wait for them for ever. */
static bool forked;

static void note_fork(void)
{
    forked = true;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

/* One thread's run of tasks, on a cache line of its own. */
struct share {
    alignas(64) _Atomic int64_t next;
    int64_t end;
};

/* A thread keeps to its own share, whose data it may still have in cache, and then helps the
 * others: a core may be slowed by its sibling, or lent to the prefetch thread. */
static void work(struct share *shares, int count, int own, parallel_task *run, const void *context)
{
    unsigned mode = swap_float_mode(~0U, FLUSH_TO_ZERO);
    for (int i = 0; i < count; i++) {
        struct share *share = &shares[(own + i) % count];
        for (int64_t task; share->next < share->end && (task = share->next++) < share->end;)
            run(context, task);
    }
    swap_float_mode(0, mode);
}

void parallel_for(int threads, int64_t tasks, parallel_task *run, const void *context)
{
    struct share shares[MAX_THREADS];
    int count = forked ? 1 : (int)th_min(threads, tasks);
    for (int i = 0; i < count; i++) {
        atomic_init(&shares[i].next, tasks * i / count);
        shares[i].end = tasks * (i + 1) / count;
    }
    if (count <= 1) {
        work(shares, count, 0, run, context);
        return;
    }
    /* The team keeps its size, since OpenMP would end the threads that it leaves out. */
#pragma omp parallel num_threads(threads)
    work(shares, count, omp_get_thread_num(), run, context);
}

int parallel_thread(void)
{
    return omp_get_thread_num();
}

th_status parallel_default_threads(int *threads, th_error *error)
{
    const char *wanted = getenv("OMP_NUM_THREADS");
    if (!wanted || !*wanted) {
        /* With OMP_PROC_BIND, OpenMP has already pinned this thread, and alone knows the mask. */
        int quota = th_cgroup_cores("");
        *threads = (int)th_min(omp_get_num_procs(), quota > 0 ? quota : MAX_THREADS);
        return TH_OK;
    }
    char *end;
    long count = strtol(wanted, &end, 10);
    if ((*end && *end != ',' && *end != ' ') || count < 1 || count > MAX_THREADS)
        return th_fail(error, TH_BAD_INPUT, "OMP_NUM_THREADS: expected 1 to %d, not \"%s\"",
                       MAX_THREADS, wanted);
    *threads = (int)count;
    return TH_OK;
}
