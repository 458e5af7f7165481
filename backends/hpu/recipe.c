/* Reading a recipe, and keeping it as one block. */
#include "recipe.h"

#include <string.h>

struct range range_of(const struct bundle *b, int loop, int64_t slice, int64_t length)
{
    if (loop == NONE)
        return (struct range){0, length};
    for (int inner = loop + 1; inner < LOOPS; inner++)
        slice /= b->loops[inner].count;
    const struct loop *l = &b->loops[loop];
    int64_t first = slice % l->count * l->each, unit = length / l->units;
    return (struct range){first * unit, th_min(l->each, l->units - first) * unit};
}

struct box box_of(const struct bundle *b, const struct slot *slot, int64_t slice)
{
    return (struct box){range_of(b, slot->down, slice, slot->height),
                        range_of(b, slot->across, slice, slot->width)};
}

th_value slot_value(const struct slot *slot, const th_node *const *nodes)
{
    return operand_of(nodes[slot->member], slot->operand);
}

struct clock time_tasks(const struct task *tasks, int count, double *ends)
{
    struct clock clock = {0};
    for (int i = 0; i < count; i++) {
        double ready = 0;
        for (int engine = 0; engine < NIC; engine++)
            if (tasks[i].waits[engine])
                ready = later(ready, ends[tasks[i].waits[engine] - 1]);
        ends[i] = clock_take(&clock, tasks[i].engine, ready, tasks[i].seconds) + tasks[i].seconds;
    }
    return clock;
}

/* The most strictly aligned first. */
enum { SIZES, BUNDLES, TASKS, PLACES, STEPS, PARTS };

static size_t lay_out(struct recipe_sizes sizes, size_t starts[PARTS + 1])
{
    size_t bytes[PARTS] = {sizeof sizes, (size_t)sizes.bundles * sizeof(struct bundle),
                           (size_t)sizes.tasks * sizeof(struct task),
                           (size_t)sizes.places * sizeof(struct place),
                           (size_t)sizes.steps * sizeof(struct step)};
    starts[0] = 0;
    for (int i = 0; i < PARTS; i++)
        starts[i + 1] = starts[i] + bytes[i];
    return starts[PARTS];
}

void *recipe_pack(const struct recipe *recipe, th_arena *arena, size_t *bytes)
{
    const void *parts[PARTS] = {&recipe->sizes, recipe->bundles, recipe->tasks, recipe->places,
                                recipe->steps};
    size_t starts[PARTS + 1];
    char *block = th_arena_alloc(arena, *bytes = lay_out(recipe->sizes, starts));
    for (int i = 0; block && i < PARTS; i++)
        if (starts[i + 1] > starts[i])
            memcpy(block + starts[i], parts[i], starts[i + 1] - starts[i]);
    return block;
}

bool recipe_unpack(void *block, size_t bytes, struct recipe *recipe)
{
    size_t starts[PARTS + 1];
    if (bytes < sizeof recipe->sizes)
        return false;
    memcpy(&recipe->sizes, block, sizeof recipe->sizes);
    if (lay_out(recipe->sizes, starts) != bytes)
        return false;
    recipe->bundles = (void *)((char *)block + starts[BUNDLES]);
    recipe->tasks = (void *)((char *)block + starts[TASKS]);
    recipe->places = (void *)((char *)block + starts[PLACES]);
    recipe->steps = (void *)((char *)block + starts[STEPS]);
    return true;
}
