/* Runs kernels. A thread is a plain call until it must wait for others; then it keeps its stack,
 * and the next thread takes another. Blocks and threads go up or down, as a coin falls. */
#include "include/launch.h"
#include "kernel.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { ARGUMENT_BYTES = 4096, USUAL_SHARED_BYTES = 48 << 10 };

struct launch {
    uintptr_t kernel;
    void (*body)(const void *closure);
    unsigned blocks, threads;
    size_t shared_bytes;
    _Alignas(16) char closure[ARGUMENT_BYTES];
};

/* The compiler's own setjmp saves three words, where swapcontext makes a system call. */
struct fiber {
    void *context[5];
    char *stack;
    unsigned thread;
};

struct pile {
    struct fiber *fibers[MAX_THREADS];
    unsigned count;
};

struct running running;
_Thread_local bool in_kernel;
static const struct launch *launch;
static struct fiber fibers[MAX_THREADS], *current, host;
static struct pile idle, ready, at_barrier;
static unsigned fibers_made, threads_started, threads_left;
static bool downwards, spoilt;
static int barrier_line;

static struct warp {
    uint32_t live, waiting, mask, values[WARP], results[WARP];
    int sources[WARP];
    int arrived; /* lanes that wait at an instruction of the whole warp */
    struct fiber *fibers[WARP];
    warp_instruction *instruction;
    union lane *operands[WARP];
} warps[MAX_THREADS / WARP];

unsigned standin_thread(void)
{
    return running.thread;
}

unsigned standin_block(void)
{
    return running.block;
}

unsigned standin_threads(void)
{
    return launch->threads;
}

unsigned standin_blocks(void)
{
    return launch->blocks;
}

__attribute__((noinline)) static _Noreturn void resume(struct fiber *fiber)
{
    current = fiber;
    running.thread = fiber->thread;
    running.stack = fiber->stack;
    __builtin_longjmp(fiber->context, 1);
}

void kernel_fail(cudaError_t error, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    complain(function_name(launch->kernel), "block %u, thread %u: %s", running.block,
             running.thread, text);
    fault = error;
    resume(&host);
}

static void run_threads(void);

static _Noreturn void start_fiber(void)
{
    static ucontext_t context;
    current = &fibers[fibers_made++];
    running.stack = current->stack = resize(NULL, STACK_BYTES);
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = current->stack, .ss_size = STACK_BYTES};
    makecontext(&context, run_threads, 0);
    setcontext(&context);
    abort();
}

/* Leaves this fiber for whatever can run, until it is resumed. */
__attribute__((noinline)) static void suspend(struct fiber *self)
{
    if (__builtin_setjmp(self->context))
        return;
    if (ready.count)
        resume(ready.fibers[--ready.count]);
    if (!threads_left)
        resume(&host);
    if (threads_started == launch->threads)
        kernel_fail(cudaErrorLaunchFailure, "threads wait for others that never come");
    if (idle.count)
        resume(idle.fibers[--idle.count]);
    start_fiber();
}

/* Threads that have ended count as arrived, here and in a warp. */
static void open_barrier(void)
{
    while (at_barrier.count)
        ready.fibers[ready.count++] = at_barrier.fibers[--at_barrier.count];
    running.now += TICK;
}

void standin_barrier(int line)
{
    if (at_barrier.count && line != barrier_line)
        kernel_fail(cudaErrorLaunchFailure, "threads are at the barriers of lines %d and %d", line,
                    barrier_line);
    barrier_line = line;
    if (at_barrier.count + 1 == threads_left) {
        open_barrier();
        return;
    }
    at_barrier.fibers[at_barrier.count++] = current;
    suspend(current);
}

/* A lane that takes no part gives poison. */
static void finish_exchange(struct warp *warp)
{
    uint32_t votes = 0, present = warp->waiting;
    for (int lane = 0; lane < WARP; lane++)
        votes |= (uint32_t)(warp->values[lane] != 0) << lane;
    for (uint32_t left = present; left; left &= left - 1) {
        int lane = __builtin_ctz(left), source = warp->sources[lane];
        warp->results[lane] = source < 0              ? votes & present
                              : present >> source & 1 ? warp->values[source]
                                                      : UINT32_MAX;
        if (warp->fibers[lane] != current)
            ready.fibers[ready.count++] = warp->fibers[lane];
    }
    warp->waiting = 0;
}

uint32_t standin_exchange(uint32_t mask, uint32_t value, int source)
{
    unsigned lane = running.thread % WARP;
    struct warp *warp = &warps[running.thread / WARP];
    if (!(mask >> lane & 1) || (warp->waiting && mask != warp->mask))
        kernel_fail(cudaErrorLaunchFailure, "the mask %#x does not match the lanes that use it",
                    mask);
    warp->mask = mask;
    warp->waiting |= 1U << lane;
    warp->values[lane] = value;
    warp->sources[lane] = source;
    warp->fibers[lane] = current;
    if (mask & warp->live & ~warp->waiting)
        suspend(current);
    else
        finish_exchange(warp);
    return warp->results[lane];
}

void run_in_warp(warp_instruction *instruction, union lane *own)
{
    struct warp *warp = &warps[running.thread / WARP];
    if (warp->live != UINT32_MAX || warp->waiting ||
        (warp->arrived && warp->instruction != instruction))
        kernel_fail(cudaErrorLaunchFailure, "not all 32 lanes are at this ldmatrix or mma");
    warp->instruction = instruction;
    warp->operands[running.thread % WARP] = own;
    warp->fibers[running.thread % WARP] = current;
    if (++warp->arrived < WARP) {
        suspend(current);
        return;
    }
    warp->arrived = 0;
    instruction(warp->operands);
    for (int lane = 0; lane < WARP; lane++)
        if (warp->fibers[lane] != current)
            ready.fibers[ready.count++] = warp->fibers[lane];
}

static void end_thread(void)
{
    struct warp *warp = &warps[running.thread / WARP];
    access_end_thread();
    if (spoilt && running.written)
        running.written[-2] ^= 0x40; /* the top of the fraction, in fp32 and in bf16 */
    running.written = NULL;
    warp->live &= ~(1U << running.thread % WARP);
    if (warp->waiting && !(warp->mask & warp->live & ~warp->waiting))
        finish_exchange(warp);
    if (--threads_left == at_barrier.count)
        open_barrier();
}

static void run_threads(void)
{
    for (struct fiber *self = current;; suspend(self)) {
        while (!ready.count && threads_started < launch->threads) {
            unsigned number = threads_started++;
            running.thread = self->thread = downwards ? launch->threads - 1 - number : number;
            launch->body(launch->closure);
            end_thread();
        }
        idle.fibers[idle.count++] = self;
    }
}

static void run_block(unsigned block)
{
    running.block = block;
    running.began = running.now += TICK;
    threads_started = 0;
    threads_left = launch->threads;
    for (unsigned first = 0; first < launch->threads; first += WARP) {
        unsigned lanes = launch->threads - first;
        warps[first / WARP].live = lanes < WARP ? (1U << lanes) - 1 : UINT32_MAX;
    }
    suspend(&host);
}

static bool run_kernel(void *payload)
{
    launch = payload;
    downwards = coin();
    spoilt = getenv("STANDIN_WRONG") && is_spoilt(function_name(launch->kernel));
    running.written = NULL;
    access_begin(launch->shared_bytes);
    in_kernel = true;
    for (unsigned i = 0; i < launch->blocks && !fault; i++)
        run_block(downwards ? launch->blocks - 1 - i : i);
    in_kernel = false;
    return true;
}

/* ---- Launches */

/* What cudaFuncSetAttribute has allowed. */
static struct allowance {
    uintptr_t kernel;
    size_t shared_bytes;
    struct allowance *next;
} * allowances;

static struct allowance *allowance_of(uintptr_t kernel)
{
    for (struct allowance *a = allowances; a; a = a->next)
        if (a->kernel == kernel)
            return a;
    struct allowance *added = take(sizeof *added);
    *added = (struct allowance){kernel, USUAL_SHARED_BYTES, allowances};
    return allowances = added;
}

static int most_shared_bytes(void)
{
    int major = capability() / 10;
    return major == 9 || major == 10 ? MAX_SHARED_BYTES : capability() == 80 ? 163 << 10 : 99 << 10;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
    ENTER;
    REQUIRE(attr == cudaFuncAttributeMaxDynamicSharedMemorySize, cudaErrorNotSupported,
            "no attribute but the size of dynamic shared memory");
    REQUIRE(value >= 0 && value <= most_shared_bytes(), cudaErrorInvalidValue,
            "a block of this device cannot have %d bytes of shared memory", value);
    allowance_of((uintptr_t)func)->shared_bytes = (size_t)value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
    ENTER;
    *attr = (struct cudaFuncAttributes){0};
    return load_kernel((uintptr_t)func, "load");
}

cudaError_t standin_launch(const cudaLaunchConfig_t *config, uintptr_t kernel,
                           void (*body)(const void *closure), const void *closure, size_t bytes)
{
    ENTER;
    dim3 grid = config->gridDim, block = config->blockDim;
    REQUIRE(grid.x >= 1 && grid.x <= INT32_MAX && block.x >= 1 && block.x <= MAX_THREADS,
            cudaErrorInvalidConfiguration, "%s cannot have %u blocks of %u threads",
            function_name(kernel), grid.x, block.x);
    REQUIRE(bytes <= ARGUMENT_BYTES, cudaErrorInvalidValue, "the arguments take %zu bytes", bytes);
    REQUIRE(grid.y == 1 && grid.z == 1 && block.y == 1 && block.z == 1 && !config->numAttrs,
            cudaErrorNotSupported, "one dimension and no attributes");
    REQUIRE(config->dynamicSmemBytes <= allowance_of(kernel)->shared_bytes, cudaErrorInvalidValue,
            "%s needs cudaFuncSetAttribute for %zu bytes of shared memory", function_name(kernel),
            config->dynamicSmemBytes);
    if (capability() < 80)
        return answer(cudaErrorNoKernelImageForDevice);
    TRY(load_kernel(kernel, "late load"));
    static struct launch made;
    made.kernel = kernel;
    made.body = body;
    made.blocks = grid.x;
    made.threads = block.x;
    made.shared_bytes = config->dynamicSmemBytes;
    memcpy(made.closure, closure, bytes);
    bytes += offsetof(struct launch, closure);
    return submit(config->stream, (struct work){run_kernel, &made, bytes, .computes = true});
}
