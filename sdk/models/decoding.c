/* The slots in which a model keeps each row's context while it decodes: KV caches, recurrent
 * states, and the program that copies a slot. */
#include "decoding.h"

#include "../graph/internal.h"

#include <string.h>
#include <trainhost/blocks.h>

enum { MAX_EXACT = 1 << 24 }; /* fp32 counts exactly up to here */

/* The last part of a state's name tells th_build_slot_copy how it is laid out. */
#define BY_POSITION "by_position" /* [slots, length, width] */
#define BY_SLOT "by_slot"         /* [slots, width] */

static th_value as_floats(th_graph *g, th_value x)
{
    return th_copy(g, x, TH_F32);
}

static th_value as_column(th_graph *g, th_value x)
{
    return th_reshape(g, x, TH_SHAPE(th_elements(x->shape), 1));
}

/* Int ids, which where the condition is 0 gather zeros and scatter nothing. */
static th_value ids_where(th_graph *g, th_value condition, th_value ids)
{
    return th_copy(g, th_select(g, condition, ids, th_scalar(g, -1)), TH_I32);
}

/* The rows of a cache for those places in a slot that are wanted. All three are fp32. */
static th_value rows_in_slot(th_graph *g, th_value slot, int64_t length, th_value places,
                             th_value wanted)
{
    return ids_where(g, wanted, th_add(g, th_scale(g, slot, (double)length), places));
}

th_tokens decoded_tokens(th_graph *g, th_build request)
{
    if (request.slots < 1 || request.slots * request.length > MAX_EXACT)
        th_graph_fail(g,
                      "a KV cache needs at least one slot and at most %d tokens, but has %lld "
                      "slots of %lld; generate fewer or shorter rows at once",
                      MAX_EXACT, (long long)request.slots, (long long)request.length);
    th_shape rows = TH_SHAPE(request.rows);
    th_tokens tokens = {request};
    tokens.ids = th_input(g, TH_DECODE_TOKEN, TH_I32, TH_SHAPE(request.rows, request.tokens));
    tokens.offset = th_input(g, TH_DECODE_POSITION, TH_I32, rows);
    tokens.counts = th_input(g, TH_DECODE_COUNT, TH_I32, rows);
    th_value slots = as_floats(g, th_input(g, TH_DECODE_SLOT, TH_I32, rows));
    th_value counts = as_floats(g, tokens.counts), steps = th_iota(g, request.tokens);
    th_value places = th_add(g, as_column(g, as_floats(g, tokens.offset)), steps);
    th_value real = th_less(g, steps, as_column(g, counts));
    tokens.slots = ids_where(g, counts, slots);
    tokens.cache_rows = rows_in_slot(g, as_column(g, slots), request.length, places, real);
    /* Padding may lie past the context's end, where a table of positions has no row. */
    places = th_copy(g, th_select(g, real, places, th_scalar(g, 0)), TH_I32);
    tokens.positions = th_reshape(g, places, TH_SHAPE(request.rows * request.tokens));
    return tokens;
}

static th_value slot_state(th_graph *g, const char *name, const char *layout, th_shape shape)
{
    th_enter(g, "%s", name);
    return th_leave(g, th_zero_state(g, TH_STATE_SCRATCH, layout, shape));
}

/* Returns the state's new value. Its last axis is a row's, and the others count the rows. */
static th_value write_rows(th_graph *g, th_value state, th_value ids, th_value rows)
{
    int64_t width = th_dim(state, -1);
    th_value table = th_reshape(g, state, TH_SHAPE(th_elements(state->shape) / width, width));
    rows = th_reshape(g, rows, TH_SHAPE(th_elements(ids->shape), width));
    th_value written = th_reshape(g, th_scatter(g, table, ids, rows), state->shape);
    th_assign(g, state, written);
    return written;
}

th_value th_cache_tokens(th_graph *g, const th_tokens *tokens, const char *name, th_value x)
{
    int64_t slots = tokens->request.slots, length = tokens->request.length;
    int64_t width = th_elements(x->shape) / th_elements(tokens->ids->shape);
    th_value cache = slot_state(g, name, BY_POSITION, TH_SHAPE(slots, length, width));
    th_shape shape = x->shape;
    shape.dims[0] = slots;
    shape.dims[1] = length;
    return th_reshape(g, write_rows(g, cache, tokens->cache_rows, x), shape);
}

static th_value recurrent_state(th_graph *g, const th_tokens *tokens, const char *name,
                                th_shape shape)
{
    int64_t width = th_elements(shape) / tokens->request.rows;
    return slot_state(g, name, BY_SLOT, TH_SHAPE(tokens->request.slots, width));
}

th_value th_load_recurrent(th_graph *g, const th_tokens *tokens, const char *name, th_shape shape)
{
    th_value begun = ids_where(g, as_floats(g, tokens->offset), as_floats(g, tokens->slots));
    return th_reshape(g, th_gather(g, recurrent_state(g, tokens, name, shape), begun), shape);
}

void th_store_recurrent(th_graph *g, const th_tokens *tokens, const char *name, th_value x)
{
    write_rows(g, recurrent_state(g, tokens, name, x->shape), tokens->slots, x);
}

/* ---- Copying a slot */

static bool has_layout(const th_state *state, const char *layout)
{
    return state->kind == TH_STATE_SCRATCH && strcmp(strrchr(state->name, '/') + 1, layout) == 0;
}

bool keeps_only_kv_caches(const th_job *job)
{
    for (int i = 0; i < job->state_count; i++)
        if (job->states[i]->kind == TH_STATE_SCRATCH && !has_layout(job->states[i], BY_POSITION))
            return false;
    return true;
}

/* The rows that hold the context of the slot which this input names. */
static th_value context_rows(th_graph *g, const char *input, const th_state *state)
{
    th_value slot = th_input(g, input, TH_I32, TH_SCALAR);
    if (has_layout(state, BY_SLOT))
        return th_reshape(g, slot, TH_SHAPE(1));
    int64_t length = state->shape.dims[1];
    th_value places = th_iota(g, length);
    th_value fed = as_floats(g, th_input(g, TH_DECODE_POSITION, TH_I32, TH_SCALAR));
    return rows_in_slot(g, as_floats(g, slot), length, places, th_less(g, places, fed));
}

void th_build_slot_copy(th_graph *g)
{
    th_value sources[2] = {0}, targets[2] = {0}; /* for each layout */
    for (int i = 0; i < g->job->state_count; i++) {
        const th_state *state = g->job->states[i];
        bool by_slot = has_layout(state, BY_SLOT);
        if (!by_slot && !has_layout(state, BY_POSITION))
            continue;
        if (!sources[by_slot]) {
            sources[by_slot] = context_rows(g, TH_DECODE_SOURCE, state);
            targets[by_slot] = context_rows(g, TH_DECODE_TARGET, state);
        }
        th_value all =
            th_zero_state(g, TH_STATE_SCRATCH, strchr(state->name, '/') + 1, state->shape);
        int64_t width = th_dim(all, -1);
        th_value table = th_reshape(g, all, TH_SHAPE(th_elements(all->shape) / width, width));
        write_rows(g, all, targets[by_slot], th_gather(g, table, sources[by_slot]));
    }
}
