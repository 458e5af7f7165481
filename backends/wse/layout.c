/* Giving every site an address in its place, and checking the result. */
#include "schedule.h"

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

/* The sites in working memory, by place and then by first use, and then room for as many again. */
static struct site **working_sites(const struct schedule *s, int *count)
{
    struct site **sites = malloc((2 * (size_t)s->site_count + 1) * sizeof(struct site *));
    *count = 0;
    for (int i = 0; sites && i < s->site_count; i++)
        if (s->sites[i].place != HOST && !s->sites[i].is_state)
            sites[(*count)++] = &s->sites[i];
    if (sites)
        qsort(sites, (size_t)*count, sizeof(struct site *), by_birth);
    return sites;
}

/* Keeps those that are still needed when `next` is first written. */
static int drop_dead(struct site **live, int count, const struct site *next)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (live[i]->place == next->place && !is_before(live[i]->last, next->first))
            live[kept++] = live[i];
    return kept;
}

static int64_t site_bytes(const struct schedule *s, const struct site *site)
{
    int64_t bytes = held_bytes(s, site);
    if (site->split)
        bytes = bytes / s->flow->units * th_min(s->share, site->slots * s->parcel);
    return th_round_up(bytes, SITE_ALIGNMENT);
}

/* Into the first gap among the live sites, which are in order of offset and stay so. */
static void fit_site(struct site **live, int count, struct site *site)
{
    int at = 0;
    for (; at < count && live[at]->offset - site->offset < site->bytes; at++)
        site->offset = live[at]->offset + live[at]->bytes;
    for (int i = count; i > at; i--)
        live[i] = live[i - 1];
    live[at] = site;
}

static th_status address_sites(const struct layout *layout, const struct schedule *s,
                               th_error *error)
{
    int count;
    struct site **sites = working_sites(s, &count);
    if (!sites)
        return th_out_of_memory(error);
    for (int i = 0, live = 0; i < count; i++) {
        struct site *site = sites[i];
        int64_t *peak = &layout->memories[site->place].working_bytes;
        site->bytes = site_bytes(s, site);
        live = drop_dead(sites + count, live, site);
        fit_site(sites + count, live++, site);
        *peak = th_max(*peak, site->offset + site->bytes);
    }
    free(sites);
    return TH_OK;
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

static const char *fault_of_site(const struct layout *layout, const struct site *site,
                                 struct site *const *live, int count)
{
    if (site->offset + site->bytes > layout->memories[site->place].working_bytes)
        return "a value lies outside its memory";
    for (int i = 0; i < count; i++)
        if (site->offset < live[i]->offset + live[i]->bytes &&
            live[i]->offset < site->offset + site->bytes)
            return "two live values overlap";
    return NULL;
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
    int count;
    const char *fault = NULL;
    struct site **sites = working_sites(s, &count);
    if (!sites)
        return th_out_of_memory(error);
    for (int i = 0, live = 0; i < count && !fault; i++) {
        live = drop_dead(sites + count, live, sites[i]);
        fault = fault_of_site(layout, sites[i], sites + count, live);
        sites[count + live++] = sites[i];
    }
    free(sites);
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
