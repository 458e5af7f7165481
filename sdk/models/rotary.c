/* The angles of rotary positions, with linear, llama3, YaRN and LongRoPE scaling. */
#include <math.h>
#include <stdlib.h>
#include <trainhost/blocks.h>

/* From 0 at `from` to 1 at `to`. */
static double ramp(double x, double from, double to)
{
    return fmin(1, fmax(0, (x - from) / (to - from)));
}

/* The pair, not a whole number, whose wave turns so many times in the original context. */
static double pair_turning(const th_rotary *r, double turns)
{
    return (double)r->turned * log(r->original_length / (2 * M_PI * turns)) / (2 * log(r->theta));
}

static double kept_by_yarn(const th_rotary *r, int64_t pair)
{
    double fast = fmax(0, floor(pair_turning(r, r->high)));
    double slow = fmin((double)r->turned - 1, ceil(pair_turning(r, r->low)));
    return (1 - ramp((double)pair, fast, slow == fast ? slow + 0.001 : slow)) * r->extrapolation;
}

double th_rotary_frequency(const th_rotary *r, const double *factors, int64_t pair)
{
    double plain = pow(r->theta, -2 * (double)pair / (double)r->turned), kept = 0;
    if (factors)
        return plain / factors[pair];
    if (r->scaling == TH_LLAMA3_SCALING)
        kept = ramp(r->original_length * plain / (2 * M_PI), r->low, r->high);
    else if (r->scaling == TH_YARN_SCALING)
        kept = kept_by_yarn(r, pair);
    return plain * (kept + (1 - kept) / r->factor);
}

static void fill(float *values, const th_rotary *r, const double *factors, int64_t positions,
                 double (*wave)(double))
{
    int64_t pairs = r->head_size / 2;
    for (int64_t pair = 0; pair < pairs; pair++) {
        bool turns = 2 * pair < r->turned;
        double step = turns ? th_rotary_frequency(r, factors, pair) : 0;
        double amplitude = turns ? r->amplitude : 1;
        for (int64_t position = 0; position < positions; position++)
            values[position * pairs + pair] = (float)(amplitude * wave((double)position * step));
    }
}

static bool may_be_long(const th_rotary *r, int64_t length)
{
    return r->scaling == TH_LONGROPE_SCALING && (double)length > r->original_length;
}

/* A row for each position. Those of LongRoPE's long sequences follow the original context's. */
static th_value table(th_graph *g, const th_rotary *r, int64_t length, double (*wave)(double))
{
    int64_t pairs = r->head_size / 2, long_rows = may_be_long(r, length) ? length : 0;
    int64_t rows = long_rows ? (int64_t)r->original_length : length;
    float *values = malloc((size_t)th_max(1, (rows + long_rows) * pairs) * sizeof *values);
    if (!values)
        return th_graph_fail(g, "no memory for the angles of %lld positions", (long long)length);
    fill(values, r, r->short_factors, rows, wave);
    fill(values + rows * pairs, r, r->long_factors, long_rows, wave);
    th_value result = th_constant(g, TH_F32, TH_SHAPE(rows + long_rows, pairs), values);
    free(values);
    return result;
}

/* Whether each packed token's sequence has a token at position `limit`. */
static th_value reaches(th_graph *g, th_value places, int64_t limit)
{
    int64_t count = th_dim(places, 0);
    th_value last = th_scalar(g, (double)count - 1);
    th_value at = th_shift(g, th_sub(g, th_iota(g, count), places), (double)limit);
    at = th_copy(g, th_select(g, th_less(g, last, at), last, at), TH_I32);
    th_value found = th_gather(g, th_reshape(g, places, TH_SHAPE(count, 1)), at);
    return th_less(g, th_scalar(g, (double)limit - 1), th_reshape(g, found, places->shape));
}

/* int [tokens]: each token's row in LongRoPE's table. transformers chooses for a whole batch. Here
 * each sequence chooses as if it were alone, so that micro-batches do not change the result. */
static th_value long_or_short_rows(th_graph *g, const th_tokens *tokens, int64_t original)
{
    int64_t length = tokens->request.length;
    th_value places =
        tokens->positions ? th_copy(g, tokens->positions, TH_F32) : th_iota(g, length);
    th_value is_long;
    if (tokens->offset) {
        th_value context = th_input(g, TH_DECODE_LENGTH, TH_I32, tokens->offset->shape);
        context = th_reshape(g, context, TH_SHAPE(tokens->request.rows, 1));
        places = th_reshape(g, places, tokens->ids->shape);
        is_long = th_less(g, th_scalar(g, (double)original), th_copy(g, context, TH_F32));
    } else if (tokens->positions) {
        is_long = reaches(g, places, original);
    } else {
        th_value beyond = th_slice(g, tokens->mask, 1, original, length - original);
        is_long = th_less(g, th_scalar(g, 0), th_largest(g, beyond, 1));
    }
    th_value rows = th_select(g, is_long, th_shift(g, places, (double)original), places);
    return th_copy(g, th_reshape(g, rows, TH_SHAPE(th_elements(tokens->ids->shape))), TH_I32);
}

th_angles th_rotary_angles(th_graph *g, const th_rotary *rotary, const th_tokens *tokens)
{
    th_rotary r = *rotary;
    r.turned = r.turned ? r.turned : r.head_size;
    r.factor = r.factor != 0 ? r.factor : 1;
    r.amplitude = r.amplitude != 0 ? r.amplitude : 1;
    th_angles angles = {table(g, &r, tokens->request.length, cos)};
    angles.sin = table(g, &r, tokens->request.length, sin);
    th_value rows = may_be_long(&r, tokens->request.length)
                        ? long_or_short_rows(g, tokens, (int64_t)r.original_length)
                        : tokens->positions;
    if (rows) {
        angles.cos = th_gather(g, angles.cos, rows);
        angles.sin = th_gather(g, angles.sin, rows);
    }
    return angles;
}
