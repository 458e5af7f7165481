/* The device's work. Nothing runs until the host asks about it, and then in any order that the
 * streams and events allow: a coin decides which branch of a join goes first, and whether work
 * that nobody has asked for overtakes the rest. So a missing wait gives a wrong result. */
#include "standin.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_QUEUE = 8192 }; /* which bounds the recursion too */

static struct list pending; /* from number `retired` + 1 on; finished work has no payload */
static mark retired, last_computing;
static int64_t passes;

/* Of each pending item, during one pass. */
static struct state {
    bool stalled;
    mark gate; /* the last work that both this and the target need */
} * states;

int64_t list_add(struct list *list, struct work work)
{
    if (list->count % 256 == 0)
        list->items = resize(list->items, (size_t)(list->count + 256) * sizeof work);
    void *copy = take(work.bytes);
    work.payload = work.bytes ? memcpy(copy, work.payload, work.bytes) : copy;
    list->items[list->count] = work;
    return ++list->count;
}

void list_clear(struct list *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->items[i].payload);
    free(list->items);
    *list = (struct list){0};
}

static mark queue_end(void)
{
    return retired + pending.count;
}

bool is_done(mark target)
{
    return target <= retired || !pending.items[target - retired - 1].payload;
}

static bool run(struct work *work)
{
    if (!work->run || fault)
        return true;
    int host_device = current_device;
    current_device = work->device;
    expose(true);
    bool finished = work->run(work->payload);
    current_device = host_device;
    return finished;
}

static bool advance(mark target)
{
    if (is_done(target))
        return true;
    int64_t index = target - retired - 1;
    if (states[index].stalled)
        return false;
    struct work *work = &pending.items[index];
    bool flip = work->after[0] && work->after[1] && coin();
    bool one = advance(work->after[flip]), other = advance(work->after[!flip]);
    if (!one || !other || !run(work)) {
        states[index].stalled = true;
        return false;
    }
    free(work->payload);
    work->payload = NULL;
    return true;
}

static void retire(void)
{
    int64_t count = 0;
    while (count < pending.count && !pending.items[count].payload)
        count++;
    if (!count)
        return;
    pending.count -= count;
    memmove(pending.items, pending.items + count, (size_t)pending.count * sizeof *pending.items);
    retired += count;
}

static struct state *state_of(mark work)
{
    static struct state of_finished;
    of_finished = (struct state){0};
    return is_done(work) ? &of_finished : &states[work - retired - 1];
}

static int by_gate(const void *one, const void *other)
{
    mark a = *(const mark *)one, b = *(const mark *)other;
    mark gates = state_of(a)->gate - state_of(b)->gate;
    return (int)(gates ? gates : a - b);
}

/* Runs everything, and what the target does not need as early as it may. */
static void overtake(mark target)
{
    state_of(target)->gate = target;
    for (mark each = target; each > retired; each--)
        for (int i = 0; i < 2 && state_of(each)->gate; i++) {
            mark earlier = pending.items[each - retired - 1].after[i];
            state_of(earlier)->gate = earlier;
        }
    mark *order = take((size_t)pending.count * sizeof *order);
    for (int64_t index = 0; index < pending.count; index++) {
        order[index] = retired + 1 + index;
        for (int i = 0; i < 2; i++)
            if (state_of(pending.items[index].after[i])->gate > states[index].gate)
                states[index].gate = state_of(pending.items[index].after[i])->gate;
    }
    qsort(order, (size_t)pending.count, sizeof *order, by_gate);
    for (int64_t index = 0; index < pending.count; index++)
        advance(order[index]);
    free(order);
}

bool queue_poll(mark target)
{
    if (target != ALL_WORK && is_done(target))
        return true;
    passes++;
    states = take((size_t)pending.count * sizeof *states);
    if (target == ALL_WORK || coin() || !advance(target))
        overtake(target == ALL_WORK ? queue_end() : target);
    free(states);
    expose(false);
    retire();
    return target == ALL_WORK ? !pending.count : is_done(target);
}

cudaError_t queue_wait(mark target)
{
    if (target == ALL_WORK || !is_done(target))
        trace(target == ALL_WORK || target >= last_computing ? "drain" : "wait");
    while (!queue_poll(target))
        rest(100);
    return answer(fault);
}

mark queue_add(struct work work)
{
    if (pending.count >= LONGEST_QUEUE && pending.count % LONGEST_QUEUE == 0)
        queue_poll(ALL_WORK);
    mark added = retired + list_add(&pending, work);
    if (work.computes)
        last_computing = added;
    return added;
}

cudaError_t load_kernel(uint64_t kernel, const char *what)
{
    static uint64_t *loaded;
    static size_t count;
    for (size_t i = 0; i < count; i++)
        if (loaded[i] == kernel)
            return cudaSuccess;
    loaded = resize(loaded, ++count * sizeof *loaded);
    loaded[count - 1] = kernel;
    trace(what);
    return setting("STANDIN_LOADS_WAIT", 0) ? queue_wait(ALL_WORK) : cudaSuccess;
}

static void *attend(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (lock();;) {
        int64_t before = passes;
        rest(5000);
        if (passes == before && pending.count)
            queue_poll(ALL_WORK);
    }
    return unused;
}

void queue_run_unattended(void)
{
    static pthread_t thread;
    if (!thread && pthread_create(&thread, NULL, attend, NULL) != 0)
        abort();
}
