/* Turning a program into steps. Each node gets a place and the earliest tick that its inputs allow,
 * and a move brings it whatever lies elsewhere. Parcels advance by one kernel a tick. */
#include "schedule.h"

#include <string.h>

struct scheduler {
    struct layout *layout;
    struct schedule *s;
    int *origins;     /* by buffer: the site where it first is */
    int *copies;      /* chains of sites, by a hash of their buffer and place */
    int *state_sites; /* by state */
    int node;
    int tick, place; /* where the first parcel has got to */
};

static const th_buffer *buffer_of(const struct scheduler *c, th_value x)
{
    return c->s->flow->program->buffers[x->buffer];
}

static int add_site(const struct scheduler *c, th_value x, int place)
{
    const th_job *job = c->layout->flows->job;
    const th_buffer *buffer = buffer_of(c, x);
    bool split = place >= 0 && c->s->flow->split[x->buffer];
    bool streamed = c->layout->streams && place >= 0 && buffer->space == TH_STATE &&
                    th_is_weight(job->states[buffer->position]);
    c->s->sites[c->s->site_count] = (struct site){
        place,          x->buffer,
        .split = split, .next = NO_SITE,
        .slots = 1,     .narrow = job->mixed_precision && x->type == TH_F32 && (split || streamed)};
    return c->s->site_count++;
}

static int state_site(const struct scheduler *c, th_value x)
{
    int64_t state = buffer_of(c, x)->position;
    if (c->state_sites[state] == NO_SITE) {
        c->state_sites[state] = add_site(c, x, home_of(c->layout, state));
        c->s->sites[c->state_sites[state]].is_state = true;
    }
    return c->state_sites[state];
}

static struct step new_step(const struct scheduler *c, enum step_kind kind, enum pace pace,
                            int place)
{
    struct step step = {kind, pace, c->node, place};
    memset(step.sites, NO_SITE, sizeof step.sites);
    return step;
}

/* A state's new value must also wait for the last reader of its old one. */
static int earliest_tick(const struct schedule *s, const struct step *step, int64_t tick)
{
    for (int i = 0; i < OPERANDS; i++) {
        if (step->sites[i] == NO_SITE)
            continue;
        const struct site *site = &s->sites[step->sites[i]];
        bool follows = site->split && step->pace == BY_PARCEL;
        tick = th_max(tick, i >= TO   ? site->last.tick
                            : follows ? site->first.tick
                                      : site->complete);
    }
    return (int)tick;
}

/* A ring holds a parcel from the tick that writes it to the last that reads it. */
static int add_step(const struct scheduler *c, struct step step, int tick)
{
    struct schedule *s = c->s;
    step.tick = earliest_tick(s, &step, tick);
    struct moment end = {step.tick + (step.pace == BY_PARCEL ? s->parcels - 1 : 0), s->step_count};
    for (int i = 0; i < OPERANDS; i++) {
        if (step.sites[i] == NO_SITE)
            continue;
        struct site *site = &s->sites[step.sites[i]];
        if (i >= TO && step.kind != SUM)
            site->first = (struct moment){step.tick, s->step_count};
        if (i >= TO)
            site->complete = end.tick;
        if (is_before(site->last, end))
            site->last = end;
        int wait = step.pace == BY_PARCEL ? step.tick - site->first.tick + 1 : s->parcels;
        if (site->split)
            site->slots = (int)th_min(s->parcels, th_max(site->slots, wait));
    }
    s->ticks = (int)th_max(s->ticks, end.tick + 1);
    s->steps[s->step_count++] = step;
    return step.tick;
}

static void add_move(const struct scheduler *c, int from, int to, int tick)
{
    const struct site *sites = c->s->sites;
    struct step step =
        new_step(c, MOVE, sites[from].split || sites[to].split ? BY_PARCEL : ONCE, sites[to].place);
    step.sites[FROM] = from;
    step.sites[TO] = to;
    add_step(c, step, tick);
}

/* A kernel keeps what it has been sent. Streamed weights are sent again for each use. */
static int fetch(const struct scheduler *c, th_value x, int place, int tick)
{
    struct site *sites = c->s->sites;
    bool is_state = buffer_of(c, x)->space == TH_STATE;
    if (c->origins[x->buffer] == NO_SITE)
        c->origins[x->buffer] = is_state ? state_site(c, x) : add_site(c, x, HOST);
    int origin = c->origins[x->buffer];
    if (sites[origin].place == place)
        return origin;
    int *chain =
        &c->copies[((int64_t)x->buffer + place - HOST) % c->s->flow->program->buffer_count];
    for (int at = *chain; at != NO_SITE; at = sites[at].next)
        if (sites[at].place == place && sites[at].buffer == x->buffer)
            return at;
    int copy = add_site(c, x, place);
    add_move(c, origin, copy, tick);
    if (!(is_state && c->layout->streams)) {
        sites[copy].next = *chain;
        *chain = copy;
    }
    return copy;
}

/* A state is the same in every copy, so it never holds one copy's term of a sum. */
static int output_site(const struct scheduler *c, th_value y, int place, enum pace pace)
{
    const th_buffer *buffer = buffer_of(c, y);
    bool at_home = buffer->space == TH_STATE && home_of(c->layout, buffer->position) == place;
    bool is_term = pace == BY_PARCEL && c->layout->copies > 1;
    return c->origins[y->buffer] = at_home && !is_term ? state_site(c, y) : add_site(c, y, place);
}

/* A weight's gradient leaves for the servers at once: together, they may outweigh the wafer. */
static void deliver(const struct scheduler *c, th_value y, int site, enum pace pace)
{
    const struct site *made = &c->s->sites[site];
    if (pace == BY_PARCEL && !made->split && c->layout->copies > 1) {
        struct step sum = new_step(c, SUM, ONCE, made->place);
        sum.sites[TO] = site;
        add_step(c, sum, 0);
    }
    if (buffer_of(c, y)->space == TH_OUTPUT)
        add_move(c, site, add_site(c, y, HOST), 0);
    else if (buffer_of(c, y)->space == TH_STATE && !made->is_state)
        add_move(c, site, state_site(c, y), 0);
    else if (c->layout->streams && c->s->flow->summed[y->buffer])
        fetch(c, y, SERVERS, 0);
}

static void schedule_node(struct scheduler *c, const th_node *node)
{
    const struct flow *flow = c->s->flow;
    bool streams = c->layout->streams;
    int place = !streams ? flow->kernels[c->node] : tends_weights(flow, node) ? SERVERS : 0;
    struct step step = new_step(c, RUN, place < 0 ? ONCE : flow->paces[c->node], place);
    int tick = step.pace == ONCE ? 0 : c->tick + (place != c->place);
    for (int i = 0; i < OPERANDS; i++)
        if (operand_of(node, i))
            step.sites[i] = i < TO ? fetch(c, node->inputs[i], place, tick)
                                   : output_site(c, operand_of(node, i), place, step.pace);
    tick = add_step(c, step, tick);
    if (step.pace != ONCE) {
        c->tick = tick;
        c->place = place;
    }
    for (int i = TO; i < OPERANDS; i++)
        if (operand_of(node, i))
            deliver(c, operand_of(node, i), step.sites[i], step.pace);
}

static int *no_sites(th_arena *arena, int count)
{
    int *sites = th_arena_alloc(arena, (size_t)count * sizeof(int));
    return sites ? memset(sites, NO_SITE, (size_t)count * sizeof(int)) : NULL;
}

/* An operand adds at most two sites and two steps. */
static size_t most_needed(const th_program *program)
{
    size_t count = (size_t)program->node_count;
    for (int n = 0; n < program->node_count; n++)
        for (int i = 0; i < OPERANDS; i++)
            count += operand_of(program->nodes[n], i) ? 2 : 0;
    return count;
}

th_status schedule_program(struct layout *layout, struct schedule *s, th_error *error)
{
    const struct flow *flow = s->flow;
    const th_program *program = flow->program;
    th_arena *arena = &layout->arena;
    s->share = s->parcel = th_divide_up(flow->units, layout->copies);
    if (!layout->streams)
        s->parcel = th_min(s->share, th_divide_up(layout->parcel_tokens, flow->unit_rows));
    s->parcels = (int)th_divide_up(s->share, s->parcel);
    s->sites = th_arena_alloc(arena, most_needed(program) * sizeof *s->sites);
    s->steps = th_arena_alloc(arena, most_needed(program) * sizeof *s->steps);
    struct scheduler c = {layout, s, no_sites(arena, program->buffer_count),
                          no_sites(arena, program->buffer_count),
                          no_sites(arena, layout->flows->job->state_count)};
    if (arena->failed)
        return th_out_of_memory(error);
    for (; c.node < program->node_count; c.node++)
        schedule_node(&c, program->nodes[c.node]);
    return TH_OK;
}
