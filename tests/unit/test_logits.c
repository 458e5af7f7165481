/* Per-token log-probabilities, the distillation loss and sums over sequences: their values against
 * plain loops in double, and what they cost. test_gradients.c has their gradients. */
#include "rig.h"

#include <trainhost/files.h>
#include <trainhost/lora.h>
#include <trainhost/objective.h>

static const struct target kernels = {CPU_BACKEND, "{}", "2"};
static const struct target lowered = {CPU_BACKEND, "{composites: false}", "2"};

struct layer_sizes {
    int64_t width, classes;
    double cap;
    th_type type; /* of the weight */
};

struct problem {
    int64_t rows;
    struct layer_sizes student, teacher; /* with no teacher, it is the log-probabilities */
    double temperature, beta;
    int64_t shared;
};

static th_output_layer layer_in(th_graph *g, const char *scope, int64_t rows, struct layer_sizes s)
{
    th_value x =
        th_weight(g, th_path_of("%s_x", scope).text, TH_SHAPE(rows, s.width), th_normal(1));
    th_enter(g, "%s", scope);
    th_shape shape = TH_SHAPE(s.classes, s.width);
    th_value weight = s.type == TH_F32 ? th_weight(g, "weight", shape, th_normal(1))
                                       : th_stored_weight(g, "weight", shape, s.type, th_normal(1));
    th_value bias = th_leave(g, th_weight(g, "bias", TH_SHAPE(s.classes), th_normal(1)));
    return (th_output_layer){x, weight, bias, s.cap};
}

static int32_t label_of(const struct problem *p, int64_t row)
{
    return (int32_t)((p->student.classes - 1 + row * 7919) % p->student.classes);
}

/* Some rows count for one term alone, and some for neither. */
static float weight_of(int64_t row, int period)
{
    return (float)(row % period) / 2;
}

static th_value row_weights(struct rig *rig, int64_t rows, int period)
{
    float *values = th_arena_alloc(&rig->arena, (size_t)rows * sizeof *values);
    for (int64_t row = 0; row < rows; row++)
        values[row] = weight_of(row, period);
    return th_constant(rig->g, TH_F32, TH_SHAPE(rows), values);
}

static th_distillation operands(struct rig *rig, const struct problem *p)
{
    int32_t *labels = th_arena_alloc(&rig->arena, (size_t)p->rows * sizeof *labels);
    for (int64_t row = 0; row < p->rows; row++)
        labels[row] = label_of(p, row);
    th_distillation spec = {layer_in(rig->g, TH_OUTPUT_LAYER, p->rows, p->student),
                            .labels = th_constant(rig->g, TH_I32, TH_SHAPE(p->rows), labels),
                            .label_weights = row_weights(rig, p->rows, 3),
                            .teacher_weights = row_weights(rig, p->rows, 4),
                            .temperature = p->temperature,
                            .beta = p->beta,
                            .classes = p->shared};
    if (p->teacher.classes)
        spec.teacher = layer_in(rig->g, "teacher", p->rows, p->teacher);
    return spec;
}

/* Returns a scalar to train on. */
static th_value build(struct rig *rig, const struct problem *p)
{
    th_graph *g = rig->g;
    th_distillation spec = operands(rig, p);
    if (p->teacher.classes) {
        th_distillation_sums sums = th_distillation_loss(g, spec);
        th_output(g, "sum", sums.loss);
        th_output(g, "cross_entropy", sums.cross_entropy);
        th_output(g, "divergence", sums.divergence);
        return sums.loss;
    }
    th_log_probs each =
        th_token_log_probs(g, spec.student, spec.labels, spec.label_weights, p->temperature);
    th_output(g, "log_probs", each.of_labels);
    th_output(g, "entropy", each.entropy);
    return th_sum_squares(g, each.of_labels);
}

static void output_gradients(th_graph *g, th_value loss)
{
    th_loss(g, loss, TH_SAMPLE_WEIGHT);
    th_gradients gradients = th_differentiate(g, false);
    for (int i = 0; i < gradients.count; i++)
        th_output(g, gradients.items[i].state->name, gradients.items[i].gradient);
}

/* ---- Values */

struct stored_layer {
    struct layer_sizes sizes;
    const float *x, *weight, *bias;
    double *log_probs; /* of one row */
};

static const float *read_floats(struct rig *rig, const char *scope, const char *name)
{
    int number = th_find_state(rig->job, th_path_of("model/%s%s", scope, name).text);
    const th_state *state = rig->job->states[number];
    int64_t count = th_elements(state->shape);
    float *values = th_arena_alloc(&rig->arena, (size_t)count * sizeof *values);
    th_to_floats(state->type, rig_read(rig, number), count, values);
    return values;
}

static struct stored_layer read_layer(struct rig *rig, const char *scope, struct layer_sizes sizes)
{
    return (struct stored_layer){
        sizes, read_floats(rig, scope, "_x"), read_floats(rig, scope, "/weight"),
        read_floats(rig, scope, "/bias"),
        th_arena_alloc(&rig->arena, (size_t)sizes.classes * sizeof(double))};
}

static const double *log_softmax(struct stored_layer l, int64_t row, int64_t classes,
                                 double temperature)
{
    double sum = 0, cap = l.sizes.cap;
    for (int64_t c = 0, width = l.sizes.width; c < classes; c++) {
        double logit = l.bias[c];
        for (int64_t i = 0; i < width; i++)
            logit += (double)l.x[row * width + i] * l.weight[c * width + i];
        l.log_probs[c] = (cap != 0 ? cap * tanh(logit / cap) : logit) / temperature;
        sum += exp(l.log_probs[c]);
    }
    for (int64_t c = 0; c < classes; c++)
        l.log_probs[c] -= log(sum);
    return l.log_probs;
}

static void require_near(const struct rig *rig, const char *name, int64_t at, double expected)
{
    double got = rig_output(rig, name)[at];
    require(fabs(got - expected) <= 2e-5 * (1 + fabs(expected)), "%s[%lld] is %.9g, not %.9g", name,
            (long long)at, got, expected);
}

static void check_log_probs(struct rig *rig, const struct problem *p)
{
    struct stored_layer layer = read_layer(rig, TH_OUTPUT_LAYER, p->student);
    for (int64_t row = 0; row < p->rows; row++) {
        const double *log_q = log_softmax(layer, row, p->student.classes, p->temperature);
        double entropy = 0;
        for (int64_t c = 0; c < p->student.classes; c++)
            entropy -= exp(log_q[c]) * log_q[c];
        require_near(rig, "log_probs", row, weight_of(row, 3) * log_q[label_of(p, row)]);
        require_near(rig, "entropy", row, weight_of(row, 3) * entropy);
    }
}

static double divergence_term(double p, double q, double beta)
{
    double m = beta * p + (1 - beta) * q;
    if (beta == 0 || beta == 1)
        return beta == 0 ? p * log(p / q) : q * log(q / p);
    return beta * p * log(p / m) + (1 - beta) * q * log(q / m);
}

static void check_distillation(struct rig *rig, const struct problem *p)
{
    struct stored_layer student = read_layer(rig, TH_OUTPUT_LAYER, p->student);
    struct stored_layer teacher = read_layer(rig, "teacher", p->teacher);
    int64_t shared = p->shared ? p->shared : th_min(p->student.classes, p->teacher.classes);
    double cross_entropy = 0, divergence = 0;
    for (int64_t row = 0; row < p->rows; row++) {
        cross_entropy -=
            weight_of(row, 3) * log_softmax(student, row, p->student.classes, 1)[label_of(p, row)];
        const double *log_p = log_softmax(teacher, row, shared, p->temperature);
        const double *log_q = log_softmax(student, row, shared, p->temperature);
        for (int64_t c = 0; c < shared; c++)
            divergence +=
                weight_of(row, 4) * divergence_term(exp(log_p[c]), exp(log_q[c]), p->beta);
    }
    require_near(rig, "cross_entropy", 0, cross_entropy);
    require_near(rig, "divergence", 0, divergence);
    require_near(rig, "sum", 0, cross_entropy + divergence);
}

/* At a temperature of 0.1, most probabilities round to 0. The largest take several chunks. */
TEST(the_values_are_those_of_plain_loops)
{
    static const struct problem problems[] = {
        {11, {5, 37}, .temperature = 1},   {11, {5, 37, 3}, .temperature = 0.6},
        {11, {5, 37}, .temperature = 0.1}, {800, {2, 2100}, .temperature = 2},
        {11, {5, 37}, {7, 37}, 1},         {11, {5, 37, 3}, {7, 40, 4}, 2},
        {11, {5, 37}, {3, 33, 4}, 0.7, 1}, {11, {5, 37, 3}, {7, 40}, 1.5, 0.3, 29},
        {11, {5, 37}, {7, 37}, 0.1, 0.5},  {600, {2, 2100}, {3, 2090}, 2},
    };
    for (int i = 0; i < 2 * TH_COUNT(problems); i++) {
        const struct problem *p = &problems[i / 2];
        struct rig rig;
        assert_true(rig_open(&rig, i % 2 ? lowered : kernels));
        build(&rig, p);
        rig_load(&rig);
        rig_step(&rig);
        (p->teacher.classes ? check_distillation : check_log_probs)(&rig, p);
        rig_close(&rig);
    }
}

/* ---- Costs */

/* A matmul that read the first row would spread its NaN over the weight's gradient. */
TEST(the_kernels_never_read_a_row_that_weighs_nothing)
{
    for (int taught = 0; taught < 2; taught++) {
        struct problem p = {5, {3, 9}, {4, taught ? 9 : 0}, 2};
        struct rig rig;
        assert_true(rig_open(&rig, kernels));
        output_gradients(rig.g, build(&rig, &p));
        rig_load(&rig);
        int x = th_find_state(rig.job, "model/head_x");
        float *values = rig_read(&rig, x);
        values[0] = NAN;
        rig_write(&rig, x, values);
        rig_step(&rig);
        for (int o = 0; o < rig.program->output_count; o++) {
            const th_port *port = rig.program->outputs[o];
            for (int64_t i = 0; i < th_elements(port->shape); i++)
                require(isfinite(rig_output(&rig, port->name)[i]), "%s is NaN", port->name);
        }
        rig_close(&rig);
    }
}

/* In matmuls of the student's size. */
static double matmuls_of(const struct problem *p, bool frozen)
{
    struct rig rig;
    assert_true(rig_open(&rig, kernels));
    th_value loss = build(&rig, p);
    if (frozen)
        th_freeze(rig.g, TH_OUTPUT_LAYER);
    output_gradients(rig.g, loss);
    rig_compile(&rig);
    double flops = 0;
    for (int n = 0; n < rig.program->node_count; n++)
        flops += th_node_cost(rig.program->nodes[n]).flops;
    rig_close(&rig);
    return flops / (double)(2 * p->rows * p->student.width * p->student.classes);
}

TEST(logits_are_computed_twice_only_for_the_log_probabilities_of_a_learned_layer)
{
    struct problem alone = {6, {4, 9}, .temperature = 2}, taught = {6, {4, 9}, {4, 9}, 2};
    assert_true(matmuls_of(&alone, true) == 2 && matmuls_of(&alone, false) == 4);
    assert_true(matmuls_of(&taught, true) == 3 && matmuls_of(&taught, false) == 4);
}

/* The bias is learned, so the backward pass reads the student's weight too. */
TEST(in_mixed_precision_bf16_weights_are_read_as_they_are_stored)
{
    for (int taught = 0; taught < 2; taught++) {
        struct problem p = {2, {512, 9000, 0, TH_BF16}, {512, taught ? 9000 : 0, 0, TH_BF16}, 2};
        struct rig rig;
        assert_true(rig_open(&rig, (struct target){CPU_BACKEND, "{bf16: emulated}", "1"}));
        rig.job->mixed_precision = true;
        output_gradients(rig.g, build(&rig, &p));
        rig_compile(&rig);
        int64_t table = 2 * p.student.width * p.student.classes;
        require(rig.report.peak_bytes < (2 + taught) * table, "it takes %lld bytes",
                (long long)rig.report.peak_bytes);
        rig_close(&rig);
    }
}

static void adapt(struct rig *rig, const char *yaml)
{
    th_error error = {0};
    th_lora lora = {rig_section(rig, th_lora_keys, yaml), .training = true,
                    .output_weight = TH_OUTPUT_WEIGHT};
    require_ok(th_add_adapters(rig->g, lora, &error), error);
}

TEST(a_vocabulary_of_256000_needs_less_memory_than_its_logits)
{
    for (int i = 0; i < 8; i++) {
        struct problem p = {4096, {16, 256000, 30}, {32, i & 1 ? 256128 : 0}, 2};
        struct rig rig;
        assert_true(rig_open(&rig, i & 2 ? lowered : kernels));
        th_value loss = build(&rig, &p);
        if (i & 4)
            adapt(&rig, "{target_modules: [head]}");
        output_gradients(rig.g, loss);
        rig_compile(&rig);
        double share = (double)rig.report.peak_bytes / (double)(4 * p.rows * p.student.classes);
        require(share < (i & 2 ? 0.5 : 0.2), "case %d takes %g of the whole logits", i, share);
        rig_close(&rig);
    }
}

/* ---- Adapters on the output layer */

static th_value whole_log_softmax(th_graph *g, th_output_layer layer, double temperature)
{
    th_cap_logits(g, layer.weight, layer.cap);
    th_value x = th_scale(g, th_logits(g, layer.x, layer.weight, layer.bias), 1 / temperature);
    return th_sub(g, x, th_log(g, th_sum(g, th_exp(g, x), -1)));
}

static th_value weighted_rows(th_graph *g, th_value x, th_value weights)
{
    return th_mul(g, th_reshape(g, th_sum(g, x, -1), weights->shape), weights);
}

/* As `build` with a beta of 0, from whole logits, which LoRA adapts as it does any linear layer. */
static th_value build_whole(struct rig *rig, const struct problem *p)
{
    th_graph *g = rig->g;
    th_distillation spec = operands(rig, p);
    th_value target = th_one_hot(g, spec.labels, p->student.classes);
    th_value log_q = whole_log_softmax(g, spec.student, p->temperature);
    th_value picked = weighted_rows(g, th_mul(g, log_q, target), spec.label_weights);
    if (!p->teacher.classes)
        return th_sum_squares(g, picked);
    th_value log_p = th_detach(g, whole_log_softmax(g, spec.teacher, p->temperature));
    th_value terms = th_mul(g, th_exp(g, log_p), th_sub(g, log_p, log_q));
    return th_sum_all(g, th_sub(g, weighted_rows(g, terms, spec.teacher_weights), picked));
}

/* A new adapter changes nothing, so each gets other values. */
static void step_with_adapters(struct rig *rig, th_value loss, const char *yaml)
{
    adapt(rig, yaml);
    th_output(rig->g, "value", loss);
    output_gradients(rig->g, loss);
    rig_load(rig);
    for (int i = 0; i < rig->job->state_count; i++) {
        const th_state *state = rig->job->states[i];
        float *values = rig_read(rig, i);
        th_initializer random = th_normal(0.6);
        if (th_is_adapter(state))
            th_initialize(&random, 2, state->name, 0, th_elements(state->shape), values);
        rig_write(rig, i, values);
    }
    rig_step(rig);
}

TEST(an_adapted_output_layer_gives_what_its_whole_logits_do)
{
    static const char *const adapters[] = {
        "{r: 2, target_modules: [head], modules_to_save: [head_x]}",
        "{r: 3, target_modules: [head], modules_to_save: [head_x], dropout: 0.3}",
        "{r: 2, target_modules: [head], modules_to_save: [head_x], use_dora: true}",
        "{r: 2, target_modules: [head], modules_to_save: [head_x], use_dora: true, dropout: 0.3}",
    };
    for (uint32_t i = 0; i < 2 * TH_COUNT(adapters); i++) {
        struct problem p = {7, {5, 11, 6}, {4, i % 2 ? 11 : 0}, i % 2 ? 1 : 0.8};
        struct rig chunked, whole;
        assert_true(rig_open(&chunked, kernels));
        assert_true(rig_open(&whole, kernels));
        step_with_adapters(&chunked, build(&chunked, &p), adapters[i / 2]);
        step_with_adapters(&whole, build_whole(&whole, &p), adapters[i / 2]);
        require_near(&chunked, "value", 0, *rig_output(&whole, "value"));
        int learned = 0;
        for (int s = 0; s < whole.job->state_count; s++) {
            const th_state *weight = whole.job->states[s];
            if (weight->kind == TH_STATE_FROZEN)
                continue;
            require_close(weight, rig_output(&chunked, weight->name),
                          rig_output(&whole, weight->name), 1e-4, i);
            learned++;
        }
        assert_true(learned >= 3);
        rig_close(&chunked);
        rig_close(&whole);
    }
}

TEST(settings_that_have_no_meaning_are_refused)
{
    static const struct {
        struct problem problem;
        const char *message;
    } mistakes[] = {
        {{2, {3, 9}, .temperature = 0}, "token_log_probs: the temperature is 0"},
        {{2, {3, 9}, {4, 8}, NAN}, "distillation_loss: the temperature is nan"},
        {{2, {3, 9}, {4, 8}, 1, 1.5}, "beta is 1.5, but must be from 0 to 1"},
        {{2, {3, 9}, {4, 8}, 1, 0, 9}, "classes is 9, but must be from 1 to 8"},
    };
    for (int i = 0; i < TH_COUNT(mistakes); i++) {
        struct rig rig;
        th_error error = {0};
        assert_true(rig_open(&rig, kernels));
        build(&rig, &mistakes[i].problem);
        th_graph_status(rig.g, &error);
        require_says(error, mistakes[i].message);
        rig_close(&rig);
    }
}

/* ---- Sequences */

static void feed(const struct rig *rig, const char *name, const int32_t *values)
{
    const th_port *port = th_find_input(rig->program, name);
    if (port)
        memcpy(rig->inputs + port->offset, values, (size_t)port->bytes);
}

/* Token t has the value t + 1, and sequence s the value s + 1. */
static void require_sequences(th_build request, const float *sums, const float *spread)
{
    struct rig rig;
    assert_true(rig_open(&rig, reference_target));
    th_graph *g = rig.g;
    th_tokens tokens = {request};
    th_shape shape = th_token_shape(request);
    int64_t count = th_sequence_count(request), total = th_elements(shape);
    th_value x = th_reshape(g, th_shift(g, th_iota(g, total), 1), shape);
    th_value pairs = th_mul(g, th_reshape(g, x, TH_SHAPE(shape.dims[0], shape.dims[1], 1)),
                            th_shift(g, th_iota(g, 2), 1));
    th_output(g, "sums", th_sequence_sums(g, &tokens, x));
    th_output(g, "pairs", th_sequence_sums(g, &tokens, pairs));
    th_output(g, "spread", th_spread_over_tokens(g, &tokens, th_shift(g, th_iota(g, count), 1)));
    rig_load(&rig);
    feed(&rig, TH_STARTS_INPUT, (int32_t[]){0, 0, 3, 4});
    feed(&rig, TH_LENGTHS_INPUT, (int32_t[]){3, 0, 1, 2});
    rig_step(&rig);
    assert_memory_equal(rig_output(&rig, "sums"), sums, (size_t)count * sizeof *sums);
    assert_memory_equal(rig_output(&rig, "spread"), spread, (size_t)total * sizeof *spread);
    for (int64_t s = 0; s < count; s++)
        assert_true(rig_output(&rig, "pairs")[2 * s + 1] == 2 * sums[s]);
    rig_close(&rig);
}

TEST(tokens_go_with_their_sequences_packed_or_not)
{
    th_build request = {TH_EVALUATE, .rows = 2, .length = 2, .sequences = 2};
    require_sequences(request, (float[]){3, 7, 11, 15}, (float[]){1, 1, 2, 2, 3, 3, 4, 4});
    request.length = 3;
    request.tokens = 8; /* one sequence is empty, and two tokens are padding */
    require_sequences(request, (float[]){6, 0, 4, 11}, (float[]){1, 1, 1, 3, 4, 4, 0, 0});
    request.tokens = 6;
    require_sequences(request, (float[]){6, 0, 4, 11}, (float[]){1, 1, 1, 3, 4, 4});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_values_are_those_of_plain_loops),
        cmocka_unit_test(the_kernels_never_read_a_row_that_weighs_nothing),
        cmocka_unit_test(
            logits_are_computed_twice_only_for_the_log_probabilities_of_a_learned_layer),
        cmocka_unit_test(in_mixed_precision_bf16_weights_are_read_as_they_are_stored),
        cmocka_unit_test(a_vocabulary_of_256000_needs_less_memory_than_its_logits),
        cmocka_unit_test(an_adapted_output_layer_gives_what_its_whole_logits_do),
        cmocka_unit_test(settings_that_have_no_meaning_are_refused),
        cmocka_unit_test(tokens_go_with_their_sequences_packed_or_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
