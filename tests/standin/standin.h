/* What the parts of the stand-in for CUDA share. docs/internals/cuda-testing.md says what it
 * checks.
 *
 * Every call takes one lock. As a test fixture, it ends the process if the host lacks memory. */
#ifndef STANDIN_H
#define STANDIN_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

/* ---- calls.c */

#define LOCKED __attribute__((cleanup(unlock), unused)) int held = lock()
/* Opens a call that needs a working device. */
#define ENTER                                                                                      \
    LOCKED;                                                                                        \
    TRY(usable())
#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t failure = (call);                                                              \
        if (failure != cudaSuccess)                                                                \
            return failure;                                                                        \
    } while (0)
#define REQUIRE(condition, error, ...)                                                             \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return complain(__func__, __VA_ARGS__), answer(error), error;                          \
    } while (0)

int lock(void);
void unlock(const int *held);
/* Sleeps without the lock. */
void rest(int microseconds);
/* Prints "stand-in: WHERE: ...". A correct program never causes such a line. */
void complain(const char *where, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns the error, and keeps it for cudaGetLastError. */
cudaError_t answer(cudaError_t error);
/* A fault in work on the device. Nothing more runs, and every later call returns it. */
extern cudaError_t fault;
/* Adds a line to the file that STANDIN_TRACE names. */
void trace(const char *what);
int64_t setting(const char *name, int64_t otherwise);
/* Whether STANDIN_WRONG asks for wrong results from the work of this name. */
bool is_spoilt(const char *name);
/* The same sequence in every run with one STANDIN_SEED. */
bool coin(void);
/* Zeroed. */
void *take(size_t bytes);
void *resize(void *old, size_t bytes);

/* ---- devices.c */

enum { MAX_DEVICES = 16, MAX_THREADS = 1024 };

extern _Thread_local int current_device;
cudaError_t usable(void);
/* Its number before CUDA_VISIBLE_DEVICES. */
int physical_device(void);
int capability(void); /* 89 is 8.9 */
size_t device_bytes(void);

/* ---- memory.c */

enum space { INVALID, PAGEABLE, PINNED, DEVICE };
enum { GRANULE_BITS = 16, REGION_BITS = 38, POISON = 0xFF /* NaN, or -1 */ };

/* All device memory lies in one region. Each granule says which of its bytes are allocated and
 * have been poisoned, which happens when device work first comes near them. */
struct granule {
    uint32_t first, end;
};
extern char *region;
extern struct granule *granules;

/* INVALID for a range that is freed, leaves its allocation, or is on another device. */
enum space space_of(const void *address, size_t bytes);
/* The same for device work that is about to use the range. */
enum space reach(const void *address, size_t bytes);
/* Device memory can be touched only while it is exposed. */
void expose(bool exposed);

/* ---- queue.c: work is numbered from 1 in the order given, and runs as late as it may. */

typedef int64_t mark; /* some work, with all that it waits for; 0 is none */
enum { ALL_WORK = -1 };

struct work {
    bool (*run)(void *payload); /* false if it must be tried again; null if it only joins */
    void *payload;
    size_t bytes;
    mark after[2];
    int device;
    bool computes; /* as a copy does not */
};

struct list {
    struct work *items;
    int64_t count;
};

/* Copies the payload, and returns the new count. */
int64_t list_add(struct list *list, struct work work);
void list_clear(struct list *list);
mark queue_add(struct work work);
bool is_done(mark target);
/* Runs what it can towards the target, and says whether that is done. */
bool queue_poll(mark target);
cudaError_t queue_wait(mark target);
/* Lazy loading: the first use of a kernel is traced as `what`, and may wait for all the work. */
cudaError_t load_kernel(uint64_t kernel, const char *what);
/* From now on, work also runs while the host is busy elsewhere, as its peers may depend on it. */
void queue_run_unattended(void);

/* ---- streams.c and graphs.c */

/* A place in the queue or, if `capture` is set, in that graph. */
struct point {
    struct CUgraph_st *capture;
    mark at;
};

struct CUstream_st {
    struct CUstream_st *next;
    bool live;
    int device;
    mark last;
    struct point captured;
};

struct CUgraph_st {
    struct CUgraph_st *next;
    bool live, capturing, invalid, relaxed;
    cudaStream_t origin;
    struct list list;
    mark end;
};

extern cudaStream_t streams;
cudaError_t check_stream(cudaStream_t stream);
/* Adds work to a stream of the current device, or to its capture. */
cudaError_t submit(cudaStream_t stream, struct work work);
struct point end_of(cudaStream_t stream);
/* Refuses a call that no capture allows or, if `only_unsafe`, that only a relaxed one does. */
cudaError_t outside_captures(const char *call, bool only_unsafe);
/* Invalidates the capture. */
cudaError_t break_capture(struct CUgraph_st *capture, cudaError_t error, const char *call,
                          const char *reason);

#endif
