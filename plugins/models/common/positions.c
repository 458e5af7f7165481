/* Learned, fixed, rotary and ALiBi positions. */
#include "positions.h"

#include <math.h>
#include <stdlib.h>

/* The first of them that says anything, or null. Resolved params hold the defaults too. */
static const char *rotary_key_given(const th_config *params)
{
    if (th_config_get(params, "rotary_dim"))
        return "rotary_dim";
    if (th_config_number(params, "rope_theta") != 10000)
        return "rope_theta";
    if (!th_config_is(params, "pos_scaling_type", "linear"))
        return "pos_scaling_type";
    return th_config_length(th_config_get(params, "pos_scaling_extra_args"))
               ? "pos_scaling_extra_args"
               : NULL;
}

void positions_read(const th_host *host, const th_config *params, int64_t heads, int64_t head_size,
                    struct positions *positions, th_error *error)
{
    static const char *const kinds[] = {"learned", "fixed", "rotary", "alibi"};
    *positions = (struct positions){LEARNED, th_config_integer(params, "max_position_embeddings"),
                                    heads, th_config_number(params, "pos_scaling_factor")};
    while (positions->kind < NO_POSITIONS &&
           !th_config_is(params, "position_embedding_type", kinds[positions->kind]))
        positions->kind++;
    if (positions->kind == ROTARY)
        positions->factors = rotary_read(params, head_size, &positions->rotary, error);
    else if (positions->kind != ALIBI && positions->stretch != 1)
        th_config_fail(error, params, "pos_scaling_factor",
                       "needs position_embedding_type: rotary or alibi");
    else if (positions->kind == ALIBI && !th_config_is(params, "pos_scaling_type", "linear"))
        th_config_fail(error, params, "pos_scaling_type", "alibi takes only linear");
    else if (rotary_key_given(params))
        host->log(TH_WARNING, "model.%s has no effect without position_embedding_type: rotary",
                  rotary_key_given(params));
}

/* Each sine is followed by its cosine, and the waves slow from 1 to 1/10000 radians a position. */
static th_value sinusoids(th_graph *g, int64_t length, int64_t width)
{
    int64_t waves = width / 2;
    float *values = calloc((size_t)(length * width), sizeof *values);
    if (!values)
        return th_graph_fail(g, "no memory for %lld fixed positions", (long long)length);
    for (int64_t wave = 0; wave < waves; wave++) {
        double step = pow(1e-4, (double)wave / (double)th_max(1, waves - 1));
        for (int64_t position = 0; position < length; position++) {
            values[position * width + 2 * wave] = (float)sin((double)position * step);
            values[position * width + 2 * wave + 1] = (float)cos((double)position * step);
        }
    }
    th_value table = th_constant(g, TH_F32, TH_SHAPE(length, width), values);
    free(values);
    return table;
}

th_value add_positions(th_graph *g, const struct positions *is, th_value x, th_value places,
                       int64_t length, th_initializer first)
{
    if (is->kind != LEARNED && is->kind != FIXED)
        return x;
    th_value table = is->kind == FIXED
                         ? sinusoids(g, length, th_dim(x, -1))
                         : th_weight(g, "positions", TH_SHAPE(is->count, th_dim(x, -1)), first);
    return th_add(g, x, th_gather(g, table, places));
}

/* The first power of two of the heads fall evenly to 2^-8. The others lie halfway between those. */
static th_value alibi_slopes(th_graph *g, const struct positions *is)
{
    int64_t even = 1;
    while (2 * even <= is->heads)
        even *= 2;
    float *values = malloc((size_t)is->heads * sizeof *values);
    if (!values)
        return th_graph_fail(g, "no memory for ALiBi's slopes");
    for (int64_t head = 0; head < is->heads; head++) {
        double steps = head < even ? (double)(head + 1) : (double)(head - even) + 0.5;
        values[head] = (float)(exp2(-8 * steps / (double)even) / is->stretch);
    }
    th_value slopes = th_constant(g, TH_F32, TH_SHAPE(is->heads), values);
    free(values);
    return slopes;
}

void add_distances(th_graph *g, const struct positions *is, const th_tokens *tokens,
                   th_attention_spec *attention)
{
    if (is->kind == ROTARY)
        attention->angles = th_rotary_angles(g, &is->rotary, tokens);
    if (is->kind == ALIBI)
        attention->slopes = alibi_slopes(g, is);
}
