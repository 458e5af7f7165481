/* Cutting programs into parts. A temporary that outlives its part gets a scratch state, and gives
 * that back once the last part to read it is over. */
#include "copier.h"

struct splitter {
    th_job *job;
    th_arena *arena;
    th_claim_function *claims;
    void *context;
    bool singly;
    th_part *parts;
    int part_count;
    int first_scratch;
    int *held_until; /* by scratch state: the last part that reads it */
};

/* Numbers run on through all programs, so one program's states are free for the next. */
struct cuts {
    int *part;      /* by node */
    bool *declined; /* by node */
    int *last_part; /* by buffer: the last that reads it */
    int *state;     /* by buffer: its scratch state plus 1, or 0 */
};

static struct cuts find_cuts(const struct splitter *s, const th_program *program)
{
    size_t nodes = (size_t)program->node_count, buffers = (size_t)program->buffer_count;
    struct cuts cuts = {th_arena_alloc(s->arena, nodes * sizeof(int)),
                        th_arena_alloc(s->arena, nodes * sizeof(bool)),
                        th_arena_alloc(s->arena, buffers * sizeof(int)),
                        th_arena_alloc(s->arena, buffers * sizeof(int))};
    for (int n = 0, part = s->part_count; n < program->node_count && !s->arena->failed; n++) {
        const th_node *node = program->nodes[n];
        cuts.declined[n] = !s->claims(s->context, node);
        part += n > 0 && (s->singly || cuts.declined[n] || cuts.declined[n - 1]);
        cuts.part[n] = part;
        for (int i = 0; i < TH_MAX_INPUTS; i++)
            if (node->inputs[i])
                cuts.last_part[node->inputs[i]->buffer] = part;
    }
    return cuts;
}

static int take_scratch(struct splitter *s, th_value value, int64_t bytes, int until)
{
    int count = s->job->state_count - s->first_scratch, i = 0;
    for (; i < count; i++) {
        const th_state *state = s->job->states[s->first_scratch + i];
        if (s->held_until[i] < s->part_count && state->bytes == bytes && state->type == value->type)
            break;
    }
    if (i == count) {
        th_state state = {th_arena_printf(s->arena, "scratch/between/%d", s->job->state_count),
                          TH_STATE_SCRATCH, value->type,
                          TH_SHAPE(bytes / th_type_bytes(value->type)), bytes};
        s->held_until = th_arena_grow(s->arena, s->held_until, count, sizeof(int));
        job_add_state(s->job, &state);
    }
    if (!s->arena->failed)
        s->held_until[i] = until;
    return s->first_scratch + i;
}

static void move_to_state(struct copier *c, struct cuts cuts, th_value value)
{
    if (value && cuts.state[value->buffer] && !c->numbers[value->buffer])
        copier_replace(c, value->buffer,
                       (th_buffer){TH_STATE, c->from->buffers[value->buffer]->bytes,
                                   cuts.state[value->buffer] - 1});
}

static void add_node(struct splitter *s, struct copier *c, struct cuts cuts, const th_node *node)
{
    for (int i = 0; i < TH_MAX_INPUTS; i++)
        move_to_state(c, cuts, node->inputs[i]);
    for (int i = 0; i < TH_MAX_OUTPUTS && !s->arena->failed; i++) {
        th_value y = node->outputs[i];
        const th_buffer *buffer = y ? c->from->buffers[y->buffer] : NULL;
        if (buffer && buffer->space == TH_TEMPORARY && cuts.last_part[y->buffer] > s->part_count)
            cuts.state[y->buffer] =
                1 + take_scratch(s, y, buffer->bytes, cuts.last_part[y->buffer]);
        move_to_state(c, cuts, y);
    }
    copier_node(c, node);
}

static void end_part(struct splitter *s, struct copier *c, bool declined)
{
    th_part part = {copier_finish(c), declined ? -1 : s->job->program_count};
    if (!declined)
        job_add_program(s->job, part.program);
    if ((s->parts = th_arena_grow(s->arena, s->parts, s->part_count, sizeof part)))
        s->parts[s->part_count++] = part;
}

static void split_program(struct splitter *s, const th_program *program)
{
    struct cuts cuts = find_cuts(s, program);
    struct copier c = copier_create(s->job, program);
    for (int n = 0; n < program->node_count && !s->arena->failed; n++) {
        add_node(s, &c, cuts, program->nodes[n]);
        if (n + 1 == program->node_count || cuts.part[n + 1] != cuts.part[n])
            end_part(s, &c, cuts.declined[n]);
    }
}

th_status th_split_job(const th_job *job, th_claim_function *claims, void *context, bool singly,
                       th_split *split, th_error *error)
{
    *split = (th_split){copy_states(job)};
    if (!split->job)
        return th_out_of_memory(error);
    struct splitter s = {split->job, job_arena(split->job),
                         claims,     context,
                         singly,     .first_scratch = job->state_count};
    int *starts = th_arena_alloc(s.arena, ((size_t)job->program_count + 1) * sizeof *starts);
    for (int i = 0; i < job->program_count && !s.arena->failed; i++) {
        split_program(&s, job->programs[i]);
        starts[i + 1] = s.part_count;
    }
    split->parts = s.parts;
    split->starts = starts;
    return s.arena->failed ? th_out_of_memory(error) : TH_OK;
}
