/* A job: the state that its programs share, found by name. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/experts.h>
#include <trainhost/random.h>

/* Each th_state of a job is one of these. */
struct state {
    th_state public;
    int64_t idle; /* the elements that any one token does not use */
};

struct job {
    th_job public;
    th_arena arena;
    const th_state **states;
    const th_program **programs;
    int *slots; /* open addressing; a state's number plus 1, or 0 */
    uint32_t slot_count;

    th_job *remote;     /* the states that other ranks own, or null */
    int *remote_places; /* for each of those, how many of `states` were declared before it */
    th_job *whole;      /* the last result of th_whole_states, or null */
};

th_job *th_job_create(void)
{
    struct job *job = calloc(1, sizeof *job);
    if (job)
        job->public.copies = 1;
    return (th_job *)job;
}

void th_job_destroy(th_job *job)
{
    if (!job)
        return;
    th_job_destroy(((struct job *)job)->remote);
    th_job_destroy(((struct job *)job)->whole);
    th_arena_free(job_arena(job));
    free(job);
}

th_arena *job_arena(th_job *job)
{
    return &((struct job *)job)->arena;
}

static int *slot_for(const struct job *job, const char *name)
{
    for (uint32_t probe = th_random_stream(name);; probe++) {
        int *slot = &job->slots[probe & (job->slot_count - 1)];
        if (*slot == 0 || strcmp(job->states[*slot - 1]->name, name) == 0)
            return slot;
    }
}

int th_find_state(const th_job *job, const char *name)
{
    return job->state_count ? *slot_for((const struct job *)job, name) - 1 : -1;
}

static bool make_room(struct job *job)
{
    int count = job->public.state_count;
    const th_state **states = th_arena_grow(&job->arena, job->states, count, sizeof(th_state *));
    if (!states)
        return false;
    job->public.states = job->states = states;
    if (2 * (uint32_t)count < job->slot_count)
        return true;
    uint32_t slot_count = job->slot_count ? 4 * job->slot_count : 64;
    int *slots = th_arena_alloc(&job->arena, slot_count * sizeof *slots);
    if (!slots)
        return false;
    job->slots = slots;
    job->slot_count = slot_count;
    for (int i = 0; i < count; i++)
        *slot_for(job, states[i]->name) = i + 1;
    return true;
}

int job_add_state(th_job *public, const th_state *state)
{
    struct job *job = (struct job *)public;
    int number = th_find_state(public, state->name);
    if (number >= 0)
        return number;
    th_state *copy = th_arena_alloc(&job->arena, sizeof(struct state));
    if (!copy || !make_room(job))
        return -1;
    *copy = *state;
    copy->name = th_arena_printf(&job->arena, "%s", state->name);
    job->states[public->state_count] = copy;
    *slot_for(job, copy->name) = ++public->state_count;
    return job->arena.failed ? -1 : public->state_count - 1;
}

bool job_add_remote_state(th_job *public, const th_state *state)
{
    struct job *job = (struct job *)public;
    if (!job->remote && !(job->remote = th_job_create()))
        return false;
    if (th_find_state(job->remote, state->name) >= 0)
        return true;
    int count = job->remote->state_count;
    int *places = th_arena_grow(&job->arena, job->remote_places, count, sizeof *places);
    if (!places)
        return false;
    job->remote_places = places;
    places[count] = public->state_count;
    return job_add_state(job->remote, state) >= 0;
}

static struct state *own_state(const th_state *shown)
{
    union {
        const th_state *shown;
        struct state *own;
    } state = {shown};
    return state.own;
}

void job_partition_states(th_job *job, int first, th_partition partition)
{
    for (int i = first; i < job->state_count; i++)
        own_state(job->states[i])->public.partition = partition;
}

void job_note_experts(const th_state *weight, int64_t active)
{
    int64_t count = th_elements(weight->shape);
    own_state(weight)->idle = count - count / weight->shape.dims[0] * active;
}

static bool add_whole_state(th_job *whole, th_state state)
{
    if (state.partition.kind == TH_SPLIT) {
        state.shape = state.partition.whole;
        state.bytes = th_bytes_of(state.type, th_elements(state.shape));
    }
    return job_add_state(whole, &state) >= 0;
}

const th_job *th_whole_states(th_job *public)
{
    struct job *job = (struct job *)public;
    int remote_count = job->remote ? job->remote->state_count : 0;
    bool partitioned = remote_count > 0;
    for (int i = 0; i < public->state_count; i++)
        partitioned |= job->states[i]->partition.kind != TH_REPLICATED;
    if (!partitioned)
        return public;

    th_job_destroy(job->whole);
    job->whole = th_job_create();
    for (int own = 0, remote = 0;
         job->whole && own + remote < public->state_count + remote_count;) {
        bool is_remote = remote < remote_count && job->remote_places[remote] <= own;
        if (!add_whole_state(job->whole,
                             is_remote ? *job->remote->states[remote++] : *job->states[own++]))
            return NULL;
    }
    return job->whole;
}

bool job_reorder_states(th_job *public, int first, const int *order)
{
    struct job *job = (struct job *)public;
    const th_state **old =
        th_arena_copy(&job->arena, job->states, (size_t) public->state_count * sizeof(th_state *));
    if (!old)
        return false;
    memset(job->slots, 0, job->slot_count * sizeof *job->slots);
    for (int i = 0; i < public->state_count; i++) {
        job->states[i] = old[i < first ? i : order[i - first]];
        *slot_for(job, job->states[i]->name) = i + 1;
    }
    return true;
}

bool job_add_program(th_job *public, const th_program *program)
{
    struct job *job = (struct job *)public;
    const th_program **programs =
        th_arena_grow(&job->arena, job->programs, public->program_count, sizeof(th_program *));
    if (job->arena.failed)
        return false;
    programs[public->program_count++] = program;
    public->programs = job->programs = programs;
    return true;
}

bool th_ends_bucket(const th_program *program, int node)
{
    const th_node *const *at = program->nodes + node;
    return node + 1 == program->node_count || at[1]->op != at[0]->op ||
           at[1]->source != at[0]->source;
}

static const th_port *find_port(const th_port *const *ports, int count, const char *name)
{
    for (int i = 0; i < count; i++)
        if (strcmp(ports[i]->name, name) == 0)
            return ports[i];
    return NULL;
}

const th_port *th_find_input(const th_program *program, const char *name)
{
    return find_port(program->inputs, program->input_count, name);
}

const th_port *th_find_output(const th_program *program, const char *name)
{
    return find_port(program->outputs, program->output_count, name);
}

bool th_is_other_weight(const th_state *state)
{
    return th_is_weight(state) &&
           strncmp(th_scope_of(state), TH_OTHER_SCOPE, strlen(TH_OTHER_SCOPE)) == 0;
}

static int64_t count_elements(const th_job *job, th_state_kind kind)
{
    int64_t count = 0;
    for (int i = 0; i < job->state_count; i++)
        if (job->states[i]->kind == kind && !th_is_other_weight(job->states[i]))
            count += th_elements(job->states[i]->shape);
    return count;
}

int64_t th_job_trained_parameters(const th_job *job)
{
    return count_elements(job, TH_STATE_WEIGHT);
}

int64_t th_job_parameters(const th_job *job)
{
    return count_elements(job, TH_STATE_WEIGHT) + count_elements(job, TH_STATE_FROZEN);
}

int64_t th_job_active_parameters(const th_job *job)
{
    int64_t count = th_job_parameters(job);
    for (int i = 0; i < job->state_count; i++)
        count -= th_is_own_weight(job->states[i]) ? own_state(job->states[i])->idle : 0;
    return count;
}

th_text th_parameters_text(int64_t all, int64_t active)
{
    th_text text;
    int length = snprintf(text.text, sizeof text.text, "%.26s parameters", th_count_text(all).text);
    if (active < all)
        snprintf(text.text + length, sizeof text.text - (size_t)length, " (%.26s active)",
                 th_count_text(active).text);
    return text;
}

int64_t th_job_state_bytes(const th_job *job)
{
    int64_t bytes = 0;
    for (int i = 0; i < job->state_count; i++)
        bytes += job->states[i]->bytes;
    return bytes;
}

const char *th_scope_of(const th_state *state)
{
    return state->name + strcspn(state->name, "/") + 1;
}
