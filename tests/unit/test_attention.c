/* Attention's masks and biases, and the soft caps, in the lowerings and on cpu, against plain loops
 * over rows that share nothing. */
#include "rig.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 16, SIZE = 3, LONGEST = 9, REACH = 3 };

static const struct target cpu = {CPU_BACKEND, "{}", "1"};
static const float SLOPE = 0.3F, SCALE = 0.7F;

/* The tokens of each row, ending with -1. Three rows start with the same four. */
static const int shared_rows[][LONGEST] = {{0, 1, -1},
                                           {2, 3, 4, 5, 6, 7, 8, -1},
                                           {2, 3, 4, 5, 9, -1},
                                           {10, 11, 12, -1},
                                           {2, 3, 4, 5, 13, 14, 15, -1}};
static const int32_t shared_positions[TOKENS] = {0, 1, 0, 1, 2, 3, 4, 5, 6, 4, 0, 1, 2, 4, 5, 6};
static const int32_t prefixes[TOKENS][2] = {[9] = {2, 4}, [13] = {2, 4}, {2, 4}, {2, 4}};

static const int separate_rows[][LONGEST] = {{0, 1, 2, 3, 4, 5, 6, 7, -1},
                                             {8, 9, 10, 11, 12, 13, 14, 15, -1}};
static const int32_t separate_positions[TOKENS] = {0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};

static float element(int operand, int token, int column)
{
    return sinf((float)(operand * 100 + token * SIZE + column) * 1.7F);
}

static th_value operand(th_graph *g, int which)
{
    float values[TOKENS * SIZE];
    for (int i = 0; i < TOKENS * SIZE; i++)
        values[i] = element(which, i / SIZE, i % SIZE);
    return th_constant(g, TH_F32, TH_SHAPE(1, TOKENS, 1, SIZE), values);
}

/* Each bias is an operand of its own, so there are SIZE buckets. */
static const int32_t buckets[2 * REACH + 1] = {2, 0, 0, 0, 1, 1, 1};

static th_value bias(th_graph *g, int which)
{
    return th_reshape(g, operand(g, which), TH_SHAPE(1, 1, TOKENS, SIZE));
}

static double expected(const int *row, int place, int column, th_attention_options options)
{
    double sum = 0, total = 0;
    for (int other = 0; row[other] >= 0; other++) {
        int distance = abs(other - place);
        if ((options.causal && other > place) || (options.window && distance >= options.window))
            continue;
        double dot = 0;
        for (int i = 0; i < SIZE; i++)
            dot += element(TH_ATTENTION_QUERY, row[place], i) *
                   element(TH_ATTENTION_KEY, row[other], i);
        double score = options.cap ? options.cap * tanh(SCALE * dot / options.cap) : SCALE * dot;
        score -= SLOPE * (double)distance;
        int bucket = buckets[REACH + th_max(-REACH, th_min(REACH, other - place))];
        if (options.buckets)
            score += element(TH_ATTENTION_QUERY_BIAS, row[place], bucket) +
                     element(TH_ATTENTION_KEY_BIAS, row[other], bucket);
        double weight = exp(score);
        sum += weight * element(TH_ATTENTION_VALUE, row[other], column);
        total += weight;
    }
    return sum / total;
}

static void require_rows(struct target target, bool shared, int window, bool biased, double cap)
{
    struct rig rig;
    assert_true(rig_open(&rig, target));
    th_graph *g = rig.g;
    th_attention_options options = {
        .scale = SCALE,
        .causal = shared,
        .positions = th_constant(g, TH_I32, TH_SHAPE(TOKENS),
                                 shared ? shared_positions : separate_positions),
        .window = window,
        .slopes = th_constant(g, TH_F32, TH_SHAPE(1), &SLOPE),
        .prefixes = shared ? th_constant(g, TH_I32, TH_SHAPE(TOKENS, 2), prefixes) : NULL,
        .cap = cap};
    if (biased) {
        options.buckets = th_constant(g, TH_I32, TH_SHAPE(TH_COUNT(buckets)), buckets);
        options.query_bias = bias(g, TH_ATTENTION_QUERY_BIAS);
        options.key_bias = bias(g, TH_ATTENTION_KEY_BIAS);
    }
    th_output(g, "y",
              th_attention(g, operand(g, TH_ATTENTION_QUERY), operand(g, TH_ATTENTION_KEY),
                           operand(g, TH_ATTENTION_VALUE), options));
    rig_load(&rig);
    rig_step(&rig);
    const float *y = rig_output(&rig, "y");
    for (int r = 0; r < (shared ? TH_COUNT(shared_rows) : TH_COUNT(separate_rows)); r++) {
        const int *row = shared ? shared_rows[r] : separate_rows[r];
        for (int place = 0; row[place] >= 0; place++)
            for (int i = 0; i < SIZE; i++)
                assert_true(fabs(y[row[place] * SIZE + i] - expected(row, place, i, options)) <
                            1e-5);
    }
    rig_close(&rig);
}

static void a_shared_prefix_gives_each_row_what_its_own_copy_would(void **state)
{
    (void)state;
    for (int window = 0; window <= 4; window++) {
        require_rows(reference_target, true, window, false, 0);
        require_rows(cpu, true, window, false, 0);
    }
}

static void a_window_that_is_not_causal_reaches_both_ways(void **state)
{
    (void)state;
    for (int window = 0; window <= 4; window++) {
        require_rows(reference_target, false, window, false, 0);
        require_rows(cpu, false, window, false, 0);
    }
}

static void a_bias_goes_by_the_bucket_of_the_distance(void **state)
{
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        require_rows(reference_target, shared, 0, true, 0);
        require_rows(cpu, shared, 0, true, 0);
    }
}

static void a_soft_cap_of_any_size_comes_before_alibi(void **state)
{
    static const double caps[] = {1e-3, 0.5, 4, 50, 1e9};
    (void)state;
    for (int i = 0; i < TH_COUNT(caps); i++) {
        require_rows(reference_target, false, 3, false, caps[i]);
        require_rows(cpu, false, 3, false, caps[i]);
    }
}

/* The keys are two slots of 8. Each row has two queries, which are those of its own places. */
static void require_cached_rows(struct target target, int window, double cap)
{
    enum { ROWS = 4, QUERIES = 2, KEYS = 8 };
    static const int32_t slots[ROWS] = {1, -1, 0, 2}, offsets[ROWS] = {6, 0, 1, 3};
    struct rig rig;
    assert_true(rig_open(&rig, target));
    th_graph *g = rig.g;
    float queries[ROWS * QUERIES * SIZE];
    for (int i = 0; i < TH_COUNT(queries); i++) {
        int row = i / SIZE / QUERIES;
        queries[i] = element(TH_ATTENTION_QUERY,
                             slots[row] * KEYS + offsets[row] + i / SIZE % QUERIES, i % SIZE);
    }
    th_attention_options options = {.scale = SCALE,
                                    .causal = true,
                                    .offset = th_constant(g, TH_I32, TH_SHAPE(ROWS), offsets),
                                    .window = window,
                                    .slopes = th_constant(g, TH_F32, TH_SHAPE(1), &SLOPE),
                                    .cap = cap,
                                    .slots = th_constant(g, TH_I32, TH_SHAPE(ROWS), slots)};
    th_shape cache = TH_SHAPE(2, KEYS, 1, SIZE);
    th_output(g, "y",
              th_attention(g, th_constant(g, TH_F32, TH_SHAPE(ROWS, QUERIES, 1, SIZE), queries),
                           th_reshape(g, operand(g, TH_ATTENTION_KEY), cache),
                           th_reshape(g, operand(g, TH_ATTENTION_VALUE), cache), options));
    rig_load(&rig);
    rig_step(&rig);
    const float *y = rig_output(&rig, "y");
    for (int i = 0; i < TH_COUNT(queries); i++) {
        int row = i / SIZE / QUERIES, place = offsets[row] + i / SIZE % QUERIES;
        double wanted = row % 2 ? 0 : expected(separate_rows[slots[row]], place, i % SIZE, options);
        assert_true(fabs(y[i] - wanted) < 1e-5);
    }
    rig_close(&rig);
}

static void a_cached_row_sees_its_own_slot_up_to_its_own_place(void **state)
{
    (void)state;
    for (int window = 0; window <= 3; window++) {
        require_cached_rows(reference_target, window, window % 2);
        require_cached_rows(cpu, window, window % 2);
    }
}

/* Token i has the label i, and each token of the second operand is a class. */
static void require_capped_logits(struct target target, double cap)
{
    struct rig rig;
    assert_true(rig_open(&rig, target));
    th_graph *g = rig.g;
    th_value x = th_reshape(g, operand(g, 0), TH_SHAPE(TOKENS, SIZE));
    th_value weight = th_reshape(g, operand(g, 1), x->shape), iota = th_iota(g, TOKENS);
    th_cap_logits(g, weight, cap);
    th_output(g, "logits", th_logits(g, x, weight, NULL));
    th_output(g, "loss", th_output_loss(g, x, weight, NULL, th_copy(g, iota, TH_I32), iota).loss);
    rig_load(&rig);
    rig_step(&rig);
    const float *logits = rig_output(&rig, "logits");
    double loss = 0;
    for (int row = 0; row < TOKENS; row++) {
        double sum = 0;
        for (int label = 0; label < TOKENS; label++) {
            double dot = 0;
            for (int i = 0; i < SIZE; i++)
                dot += element(0, row, i) * element(1, label, i);
            double logit = cap * tanh(dot / cap);
            assert_true(fabs(logits[row * TOKENS + label] - logit) < 1e-5);
            sum += exp(logit);
            loss -= label == row ? row * logit : 0;
        }
        loss += row * log(sum);
    }
    assert_true(fabs(*rig_output(&rig, "loss") / loss - 1) < 1e-6);
    rig_close(&rig);
}

static void a_weights_soft_cap_reaches_its_logits_and_its_loss(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        require_capped_logits(reference_target, i ? 30 : 0.5);
        require_capped_logits(cpu, i ? 30 : 0.5);
    }
}

static void a_soft_cap_that_is_negative_or_would_be_lost_is_refused(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++) {
        struct rig rig;
        assert_true(rig_open(&rig, reference_target));
        th_value x = th_reshape(rig.g, operand(rig.g, 0), TH_SHAPE(TOKENS, SIZE));
        th_value weight = th_reshape(rig.g, operand(rig.g, 1), x->shape);
        th_cap_logits(rig.g, weight, i == 0 ? -1 : 30);
        if (i == 1)
            th_linear(rig.g, x, weight, NULL);
        if (i == 2)
            th_matmul(rig.g, x, th_transpose(rig.g, weight));
        th_error error = {0};
        assert_int_not_equal(th_graph_status(rig.g, &error), TH_OK);
        assert_non_null(strstr(error.message, "soft cap"));
        rig_close(&rig);
    }
}

static void buckets_out_of_range_or_in_two_pieces_are_refused(void **state)
{
    static const int32_t wrong[][3] = {{0, 1, 0}, {0, 1, SIZE}, {-1, 0, 1}};
    (void)state;
    for (int i = 0; i < TH_COUNT(wrong); i++) {
        struct rig rig;
        assert_true(rig_open(&rig, reference_target));
        th_value x = operand(rig.g, TH_ATTENTION_QUERY);
        th_attention(
            rig.g, x, x, x,
            (th_attention_options){.scale = SCALE,
                                   .buckets = th_constant(rig.g, TH_I32, TH_SHAPE(3), wrong[i]),
                                   .query_bias = bias(rig.g, TH_ATTENTION_QUERY_BIAS)});
        th_error error = {0};
        assert_int_not_equal(th_graph_status(rig.g, &error), TH_OK);
        assert_non_null(strstr(error.message, "consecutive"));
        rig_close(&rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shared_prefix_gives_each_row_what_its_own_copy_would),
        cmocka_unit_test(a_window_that_is_not_causal_reaches_both_ways),
        cmocka_unit_test(a_bias_goes_by_the_bucket_of_the_distance),
        cmocka_unit_test(a_soft_cap_of_any_size_comes_before_alibi),
        cmocka_unit_test(a_cached_row_sees_its_own_slot_up_to_its_own_place),
        cmocka_unit_test(a_weights_soft_cap_reaches_its_logits_and_its_loss),
        cmocka_unit_test(a_soft_cap_that_is_negative_or_would_be_lost_is_refused),
        cmocka_unit_test(buckets_out_of_range_or_in_two_pieces_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
