/* Giving every site an address in its place, and checking the result. */
#include "schedule.h"

#include "../common/sim/extents.h"

#include <stdlib.h>

static int by_birth(const void *a, const void *b)
{
    const struct site *x = *(const struct site *const *)a, *y = *(const struct site *const *)b;
    if (x->place != y->place)
        return x->place - y->place;
    if (is_before(x->first, y->first) || is_before(y->first, x->first))
        return is_before(x->first, y->first) ? -1 : 1;
    return (x > y) - (x < y);
}

static int64_t time_of(struct moment moment)
{
    return (int64_t)moment.tick << 32 | moment.step;
}

/* The sites in working memory, by place and then by first use. Free the arena, even after a
 * failure. */
struct working {
    th_arena arena;
    struct site **sites;
    struct extent *extents;
    int count;
};

static bool list_working(const struct schedule *s, struct working *w)
{
    *w = (struct working){0};
    w->sites = th_arena_alloc(&w->arena, (size_t)s->site_count * sizeof(struct site *));
    w->extents = th_arena_alloc(&w->arena, (size_t)s->site_count * sizeof *w->extents);
    if (!w->sites || !w->extents)
        return false;
    for (int i = 0; i < s->site_count; i++)
        if (s->sites[i].place != HOST && !s->sites[i].is_state)
            w->sites[w->count++] = &s->sites[i];
    qsort(w->sites, (size_t)w->count, sizeof(struct site *), by_birth);
    for (int i = 0; i < w->count; i++) {
        const struct site *site = w->sites[i];
        w->extents[i] =
            (struct extent){site->offset, site->bytes, time_of(site->first), time_of(site->last)};
    }
    return true;
}

/* How many, from `first` on, are in its place. */
static int count_in_place(const struct working *w, int first)
{
    int end = first;
    while (end < w->count && w->sites[end]->place == w->sites[first]->place)
        end++;
    return end - first;
}

static int64_t site_bytes(const struct schedule *s, const struct site *site)
{
    int64_t bytes = held_bytes(s, site);
    if (site->split)
        bytes = bytes / s->flow->units * th_min(s->share, site->slots * s->parcel);
    return th_round_up(bytes, SITE_ALIGNMENT);
}

static th_status address_sites(const struct layout *layout, const struct schedule *s,
                               th_error *error)
{
    struct working w;
    th_status status = list_working(s, &w) ? TH_OK : th_out_of_memory(error);
    for (int i = 0; i < w.count; i++)
        w.extents[i].bytes = w.sites[i]->bytes = site_bytes(s, w.sites[i]);
    for (int i = 0; i < w.count && status == TH_OK; i += count_in_place(&w, i))
        status = extents_place(w.extents + i, count_in_place(&w, i), error);
    for (int i = 0; i < w.count; i++) {
        struct site *site = w.sites[i];
        int64_t *peak = &layout->memories[site->place].working_bytes;
        site->offset = w.extents[i].offset;
        *peak = th_max(*peak, site->offset + site->bytes);
    }
    th_arena_free(&w.arena);
    return status;
}

th_status lay_out(struct layout *layout, th_error *error)
{
    const th_job *job = layout->flows->job;
    th_arena *arena = &layout->arena;
    layout->places = layout->streams ? 1 : layout->flows->kernel_count;
    struct memory *memories =
        th_arena_alloc(arena, ((size_t)layout->places + 1) * sizeof *memories);
    layout->state_offsets = th_arena_alloc(arena, (size_t)job->state_count * sizeof(int64_t));
    layout->schedules = th_arena_alloc(arena, (size_t)job->program_count * sizeof(struct schedule));
    if (arena->failed)
        return th_out_of_memory(error);
    layout->memories = memories - SERVERS;
    for (int i = 0; i < job->state_count; i++) {
        struct memory *home = &layout->memories[home_of(layout, i)];
        layout->state_offsets[i] = home->state_bytes;
        home->state_bytes += th_round_up(job->states[i]->bytes, SITE_ALIGNMENT);
    }
    for (int i = 0; i < job->program_count; i++) {
        layout->schedules[i].flow = &layout->flows->each[i];
        TH_TRY(schedule_program(layout, &layout->schedules[i], error));
        TH_TRY(address_sites(layout, &layout->schedules[i], error));
    }
    return TH_OK;
}

static th_status find_fault_of_sites(const struct layout *layout, const struct schedule *s,
                                     const char **fault, th_error *error)
{
    struct working w;
    int overlap = -1;
    th_status status = list_working(s, &w) ? TH_OK : th_out_of_memory(error);
    for (int i = 0; i < w.count && status == TH_OK && overlap < 0; i += count_in_place(&w, i))
        status = extents_find_overlap(w.extents + i, count_in_place(&w, i), &overlap, error);
    *fault = overlap < 0 ? NULL : "two live values overlap";
    for (int i = 0; i < w.count; i++)
        if (w.extents[i].offset + w.extents[i].bytes >
            layout->memories[w.sites[i]->place].working_bytes)
            *fault = "a value lies outside its memory";
    th_arena_free(&w.arena);
    return status;
}

static const char *fault_of_step(const struct schedule *s, const struct step *step)
{
    for (int i = 0; i < OPERANDS; i++) {
        if (step->sites[i] == NO_SITE)
            continue;
        const struct site *site = &s->sites[step->sites[i]];
        if (step->kind == RUN && site->place != step->place)
            return "a node reaches into another place's memory";
        if (!site->is_state && step->tick < site->first.tick)
            return "a value is read before it is written";
        if (site->split && site->slots < s->parcels && step->tick - site->first.tick >= site->slots)
            return "a parcel is overwritten before it is read";
    }
    return NULL;
}

static th_status verify_schedule(const struct layout *layout, const struct schedule *s,
                                 th_error *error)
{
    const char *fault;
    TH_TRY(find_fault_of_sites(layout, s, &fault, error));
    for (int i = 0; i < s->step_count && !fault; i++)
        fault = fault_of_step(s, &s->steps[i]);
    return fault ? th_fail(error, TH_FAILED, "the wafer compiler has a bug: in program %s, %s",
                           s->flow->program->name, fault)
                 : TH_OK;
}

th_status verify_layout(const struct layout *layout, th_error *error)
{
    for (int i = 0; i < layout->flows->job->program_count; i++)
        TH_TRY(verify_schedule(layout, &layout->schedules[i], error));
    return TH_OK;
}
