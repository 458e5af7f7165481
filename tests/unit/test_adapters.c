/* Freezing and LoRA on random models, against the same models with th_detach and adapters written
 * into them by hand; and on random graphs, against plain ones whose weights have B A merged in. */
#include "graphs.h"
#include "rig.h"

#include <trainhost/lora.h>
#include <trainhost/rewrite.h>

enum { MODELS = 40, ROWS = 3, LENGTH = 4, WIDTH = 8, VOCABULARY = 5, RANK = 2, MOST_LAYERS = 6 };

#define LORA_PARAMS "{r: 2, alpha: 6, dropout: 0.25, target_modules: [up]}"

/* How a model is built. With neither set, it is plain and the passes do the work. */
struct by_hand {
    bool frozen, adapted;
};

static th_value weight(th_graph *g, const char *name, th_shape shape, struct by_hand hand)
{
    th_value w = th_weight(g, name, shape, th_uniform(0.4));
    return hand.frozen ? th_detach(g, w) : w;
}

static th_value linear(th_graph *g, const char *name, th_value x, struct by_hand hand)
{
    th_enter(g, "%s", name);
    th_value w = weight(g, "weight", TH_SHAPE(WIDTH, WIDTH), hand);
    th_value y = th_linear(g, x, w, weight(g, "bias", TH_SHAPE(WIDTH), hand));
    if (!hand.adapted || strcmp(name, "up") != 0)
        return th_leave(g, y);
    th_value a = th_weight(g, TH_LORA_A, TH_SHAPE(RANK, WIDTH), th_uniform(1 / sqrt(WIDTH)));
    th_enter(g, TH_LORA_A);
    x = th_leave(g, th_scale(g, th_linear(g, th_dropout(g, x, 0.25), a, NULL), 3));
    th_value b = th_weight(g, TH_LORA_B, TH_SHAPE(WIDTH, RANK), th_filled(0));
    return th_leave(g, th_add(g, y, th_linear(g, x, b, NULL)));
}

static th_value random_layer(th_graph *g, int kind, th_value x, struct by_hand hand)
{
    switch (kind) {
    case 0:
        return th_add(g, x,
                      linear(g, "down", th_activation(g, linear(g, "up", x, hand), TH_GELU), hand));
    case 1: /* on a strided input */
        x = th_permute(g, x, TH_SHAPE(0, 2, 1));
        return linear(g, "up", th_permute(g, th_copy(g, x, TH_F32), TH_SHAPE(0, 2, 1)), hand);
    case 2:
        return th_norm(g, x, weight(g, "gain", TH_SHAPE(WIDTH), hand), NULL, 1e-5, 0);
    default: /* through a view of a weight */
        return th_matmul(g, x, th_transpose(g, weight(g, "mix", TH_SHAPE(WIDTH, WIDTH), hand)));
    }
}

/* Logits from a tied embedding table: [ROWS, LENGTH, VOCABULARY] */
static th_value random_model(th_graph *g, const char *scope, uint32_t seed, struct by_hand hand)
{
    struct dice dice = {seed};
    int32_t tokens[ROWS * LENGTH];
    for (int i = 0; i < TH_COUNT(tokens); i++)
        tokens[i] = roll(&dice, VOCABULARY);
    th_enter(g, "%s", scope);
    th_value table = weight(g, "table", TH_SHAPE(VOCABULARY, WIDTH), hand);
    th_value x = th_embed(g, table, th_constant(g, TH_I32, TH_SHAPE(ROWS, LENGTH), tokens), 0);
    /* LoRA's dropout goes by the sample only where a layer's input comes from the batch. */
    x = th_add(g, x, th_scale(g, th_input(g, "batch", TH_F32, TH_SCALAR), 0));
    for (int n = 0, count = 1 + roll(&dice, MOST_LAYERS); n < count; n++) {
        th_enter(g, "%d", n);
        x = th_leave(g, random_layer(g, n == 0 ? 0 : roll(&dice, 4), x, hand));
    }
    return th_leave(g, th_logits(g, x, table, NULL));
}

/* A policy under LoRA, with a head that trains whole; the same weights with the adapters off; and a
 * frozen teacher, whose name starts as the policy's does. */
static void build_three_models(th_graph *g, uint32_t seed, bool by_hand)
{
    struct by_hand frozen = {by_hand}, adapted = {by_hand, by_hand};
    th_use_adapters(g, false);
    th_value reference = random_model(g, "policy", seed, frozen);
    th_use_adapters(g, true);
    th_value policy = random_model(g, "policy", seed, adapted);
    th_value teacher = random_model(g, "policy_teacher", seed + 1, frozen);
    th_enter(g, "policy/head");
    policy = th_leave(
        g, th_mul(g, policy, weight(g, "weight", TH_SHAPE(VOCABULARY), (struct by_hand){0})));
    th_value apart = th_add(g, th_sub(g, policy, reference), th_activation(g, teacher, TH_TANH));
    th_loss(g, th_sum_squares(g, apart), TH_SAMPLE_WEIGHT);
}

static th_lora lora_of(struct rig *rig, const char *yaml, const char *scope)
{
    const th_config *params = rig_section(rig, th_lora_keys, yaml);
    return (th_lora){params, .training = true, .scope = scope, .head = "policy/head"};
}

/* Adds each gradient to its weight. Returns how many there are. */
static int add_update(th_graph *g)
{
    th_gradients gradients = th_differentiate(g, false);
    for (th_weight_gradient *each = gradients.items; each < gradients.items + gradients.count;
         each++)
        th_assign(g, each->weight, th_add(g, each->weight, each->gradient));
    return gradients.count;
}

/* B must not be zero, or A would have no gradient. Both rigs get values that `narrow` can store. */
static void start_with_random_state(struct rig *wide, struct rig *narrow)
{
    rig_load(wide);
    rig_load(narrow);
    assert_int_equal(narrow->job->state_count, wide->job->state_count);
    for (int i = 0; i < narrow->job->state_count; i++) {
        const th_state *state = narrow->job->states[i];
        struct dice dice = {th_random_stream(state->name)};
        float values[WIDTH * WIDTH], stored[WIDTH * WIDTH];
        for (int at = 0; at < TH_COUNT(values); at++)
            values[at] = (float)(roll(&dice, 65) - 32) / 64;
        th_from_floats(state->type, values, TH_COUNT(values), stored);
        th_to_floats(state->type, stored, TH_COUNT(values), values);
        rig_write(wide, i, values);
        rig_write(narrow, i, stored);
    }
}

static bool is_trained(const th_state *state)
{
    return th_is_adapter(state) || strcmp(state->name, "model/policy/head/weight") == 0;
}

static th_type expected_type(const th_state *state, th_type type)
{
    if (is_trained(state) || state->shape.rank != 2)
        return TH_F32;
    return th_is_quantized(type) && !strstr(state->name, "/weight") ? TH_BF16 : type;
}

static void require_same_states(struct rig *written, struct rig *passed, th_type type,
                                uint32_t seed)
{
    for (int i = 0; i < passed->job->state_count; i++) {
        const th_state *state = passed->job->states[i];
        assert_string_equal(state->name, written->job->states[i]->name);
        assert_int_equal(th_find_state(passed->job, state->name), i);
        assert_int_equal(state->kind, is_trained(state) ? TH_STATE_WEIGHT : TH_STATE_FROZEN);
        assert_int_equal(state->type, expected_type(state, type));
        require(!is_trained(state) ||
                    memcmp(rig_read(passed, i), rig_read(written, i), (size_t)state->bytes) == 0,
                "seed %u: %s differs", seed, state->name);
    }
}

TEST(the_passes_give_the_states_and_bits_of_a_model_adapted_by_hand)
{
    for (uint32_t seed = 0; seed < MODELS; seed++) {
        struct rig written = {0}, passed = {0};
        th_error error = {0};
        th_type type = ((th_type[]){TH_F32, TH_BF16, TH_Q8, TH_NF4})[seed % 4];
        assert_true(rig_open(&written, reference_target) && rig_open(&passed, reference_target));
        build_three_models(written.g, seed, true);
        add_update(written.g);
        build_three_models(passed.g, seed, false);
        th_freeze(passed.g, "policy_teacher");
        th_lora lora = lora_of(&passed, LORA_PARAMS, seed / 4 % 2 ? "policy" : "");
        require_ok(th_add_adapters(passed.g, lora, &error), error);
        th_store_frozen(passed.g, "", type);
        if (th_is_quantized(type))
            th_store_frozen(passed.g, "", TH_BF16);
        int trained = add_update(passed.g);
        for (int i = 0; i < passed.job->state_count; i++)
            trained -= is_trained(passed.job->states[i]);
        assert_int_equal(trained, 0);

        start_with_random_state(&written, &passed);
        rig_step(&written);
        rig_step(&passed);
        assert_true(*rig_output(&written, "loss") > 0);
        assert_true(*rig_output(&passed, "loss") == *rig_output(&written, "loss"));
        require_same_states(&written, &passed, type, seed);
        if (type == TH_F32)
            assert_true(passed.program->node_count <= written.program->node_count);
        rig_close(&written);
        rig_close(&passed);
    }
}

/* ---- Against a plain graph that trains every weight. A step leaves each gradient in its weight.
 */

enum { GRAPHS = 64, MERGED_SCALE = 3 };

#define MERGED_PARAMS "{r: 2, alpha: 6}"

static bool is_frozen_layer(uint32_t seed, int layer)
{
    return roll(&(struct dice){seed, 1000 + layer}, 3) == 0;
}

/* "model/3/up" is in layer 3. The graph's input and its head are in none. */
static bool is_in_frozen_layer(uint32_t seed, const th_state *state)
{
    char *end;
    long layer = strtol(th_scope_of(state), &end, 10);
    return *end == '/' && is_frozen_layer(seed, (int)layer);
}

/* False if the graph has no linear layer left to adapt. */
static bool build_with_passes(struct rig *rig, uint32_t seed, bool adapts, th_type type)
{
    th_error error = {0};
    add_random_forward(rig->g, seed);
    for (int i = 0; i < rig->job->state_count; i++) {
        const char *name = th_scope_of(rig->job->states[i]);
        if (is_in_frozen_layer(seed, rig->job->states[i]))
            th_freeze(rig->g, th_path_of("%.*s", (int)strcspn(name, "/"), name).text);
    }
    if (adapts && th_add_adapters(rig->g, lora_of(rig, MERGED_PARAMS, ""), &error)) {
        require_says(error, "no linear layer");
        return false;
    }
    th_store_frozen(rig->g, "", type);
    add_random_backward(rig->g, seed, seed % 3 == 0);
    return true;
}

static float *read_floats(struct rig *rig, int number)
{
    const th_state *state = rig->job->states[number];
    float *values = th_arena_alloc(&rig->arena, sizeof(float) * (size_t)th_elements(state->shape));
    th_to_floats(state->type, rig_read(rig, number), th_elements(state->shape), values);
    return values;
}

/* A weight, as it was before the step. `a` and `b` are null if it has no adapter. */
struct merged {
    int number, a_number, b_number;
    int64_t out, in;
    float *weight, *a, *b;
};

/* Gives B random values, and the plain rig W + scale * B A. */
static struct merged merge(struct rig *plain, int number, struct rig *passed)
{
    const th_state *state = plain->job->states[number];
    struct merged m = {th_find_state(passed->job, state->name),
                       th_find_state(passed->job, th_path_of("%s/" TH_LORA_A, state->name).text),
                       th_find_state(passed->job, th_path_of("%s/" TH_LORA_B, state->name).text),
                       state->shape.dims[0], th_elements(state->shape) / state->shape.dims[0]};
    m.weight = read_floats(passed, m.number);
    float *sum = read_floats(passed, m.number);
    if (m.a_number >= 0) {
        m.a = rig_read(passed, m.a_number);
        m.b = rig_read(passed, m.b_number);
        th_initializer small = th_uniform(0.1);
        th_initialize(&small, 2, state->name, 0, m.out * RANK, m.b);
        rig_write(passed, m.b_number, m.b);
        for (int64_t i = 0; i < m.out * m.in; i++)
            for (int r = 0; r < RANK; r++)
                sum[i] += MERGED_SCALE * m.b[i / m.in * RANK + r] * m.a[r * m.in + i % m.in];
    }
    rig_write(plain, number, sum);
    return m;
}

static void require_gradient(struct rig *rig, int number, const float *expected, uint32_t seed)
{
    const th_state *state = rig->job->states[number];
    assert_int_equal(state->kind, TH_STATE_WEIGHT);
    require_close(state, rig_read(rig, number), expected, 1e-4, seed);
}

/* By the chain rule, dA = scale * B' dW and dB = scale * dW A'. */
static void require_adapter_gradients(struct rig *rig, struct merged m, const float *dw,
                                      uint32_t seed)
{
    float *da = th_arena_alloc(&rig->arena, sizeof(float) * RANK * (size_t)m.in);
    float *db = th_arena_alloc(&rig->arena, sizeof(float) * RANK * (size_t)m.out);
    for (int64_t i = 0; i < m.out * m.in; i++) {
        for (int r = 0; r < RANK; r++) {
            int64_t in_a = r * m.in + i % m.in, in_b = i / m.in * RANK + r;
            da[in_a] += MERGED_SCALE * m.b[in_b] * dw[i];
            db[in_b] += MERGED_SCALE * dw[i] * m.a[in_a];
        }
    }
    require_gradient(rig, m.a_number, da, seed);
    require_gradient(rig, m.b_number, db, seed);
}

/* Returns the number of adapters. */
static int require_plain_gradients(struct rig *plain, struct rig *passed, bool adapts,
                                   uint32_t seed)
{
    int count = plain->job->state_count, adapters = 0;
    struct merged *merged = th_arena_alloc(&plain->arena, sizeof *merged * (size_t)count);
    for (int i = 0; i < count; i++)
        if (th_is_weight(plain->job->states[i]))
            merged[i] = merge(plain, i, passed);
    rig_step(plain);
    rig_step(passed);
    for (int i = 0; i < count; i++) {
        const th_state *state = plain->job->states[i];
        struct merged m = merged[i];
        if (!m.weight)
            continue;
        bool frozen = is_in_frozen_layer(seed, state);
        bool linear = strstr(state->name, "/up") || strstr(state->name, "/down");
        assert_int_equal(m.a != NULL, adapts && linear && !frozen);
        if (m.a)
            require_adapter_gradients(passed, m, rig_read(plain, i), seed);
        if (adapts || frozen)
            require_close(state, read_floats(passed, m.number), m.weight, 0, seed);
        else
            require_gradient(passed, m.number, rig_read(plain, i), seed);
        adapters += m.a != NULL;
    }
    return adapters;
}

/* cpu holds the narrow types as they are, and the reference is given fp32 in their place. */
TEST(what_is_left_to_train_has_the_gradients_of_a_plain_graph)
{
    const struct target targets[] = {reference_target, {CPU_BACKEND, "{}", "1"}};
    int adapters = 0;
    for (uint32_t seed = 0; seed < GRAPHS; seed++) {
        struct rig plain = {0}, passed = {0};
        th_type type = ((th_type[]){TH_F32, TH_BF16, TH_Q8, TH_NF4})[seed / 2 % 4];
        bool adapts = seed / 8 % 2;
        require(rig_open(&plain, reference_target) && rig_open(&passed, targets[seed / 16 % 2]),
                "a backend does not open");
        if (build_with_passes(&passed, seed, adapts, type)) {
            build_random_graph(plain.g, seed, false);
            rig_load(&plain);
            rig_load(&passed);
            adapters += require_plain_gradients(&plain, &passed, adapts, seed);
        }
        rig_close(&plain);
        rig_close(&passed);
    }
    require(adapters > GRAPHS, "only %d adapters", adapters);
}

TEST(a_scope_does_not_take_in_another_that_starts_with_its_name)
{
    struct rig rig;
    assert_true(rig_open(&rig, reference_target));
    build_three_models(rig.g, 1, false);
    th_freeze(rig.g, "policy");
    for (int i = 0; i < rig.job->state_count; i++)
        assert_int_equal(rig.job->states[i]->kind == TH_STATE_FROZEN,
                         strstr(rig.job->states[i]->name, "model/policy/") != NULL);
    rig_close(&rig);
}

/* The job's first program has the teacher as `first` leaves it, and the second as `second` does. */
static th_error build_two_programs(void (*first)(th_graph *), void (*second)(th_graph *))
{
    th_error error = {0};
    th_job *job = th_job_create();
    for (int i = 0; i < 2 && !error.status; i++) {
        th_graph *g = th_graph_create(job);
        th_output(g, "logits", random_model(g, "teacher", 1, (struct by_hand){0}));
        (i == 0 ? first : second)(g);
        th_finish_program(g, "test", NULL, NULL, &error);
        th_graph_destroy(g);
    }
    th_job_destroy(job);
    return error;
}

static void leave_alone(th_graph *g)
{
    (void)g;
}

static void freeze_as_bf16(th_graph *g)
{
    th_freeze(g, "teacher");
    th_store_frozen(g, "teacher", TH_BF16);
}

static void freeze_as_nf4(th_graph *g)
{
    th_freeze(g, "teacher");
    th_store_frozen(g, "teacher", TH_NF4);
}

TEST(the_programs_of_a_job_must_agree_on_what_is_frozen)
{
    th_error agreeing = build_two_programs(freeze_as_bf16, freeze_as_bf16);
    th_error late = build_two_programs(leave_alone, freeze_as_bf16);
    th_error forgotten = build_two_programs(freeze_as_bf16, leave_alone);
    th_error quantized = build_two_programs(freeze_as_nf4, freeze_as_nf4);
    require_ok(agreeing.status, agreeing);
    require_ok(quantized.status, quantized);
    require_says(late, "model/teacher/table is used in another way by an earlier program");
    require_says(forgotten, "model/teacher/table is stored as bf16");
}

/* ---- Other passes over a graph */

/* Each layer becomes a matmul that the builder makes, and its readers are pointed at that. */
static th_status spell_out_layers(th_rewriter *r, void *count, th_error *error)
{
    (void)error;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node)) {
        if (!th_layer_of(r, node).input)
            continue;
        th_graph *g = th_build_before(r, node, NULL);
        th_value y = th_matmul(g, node->inputs[0], th_transpose(g, node->inputs[1]));
        y = node->inputs[2] ? th_add(g, y, node->inputs[2]) : y;
        th_redirect_readers(r, node->outputs[0], y);
        ++*(int *)count;
    }
    th_drop_unused_nodes(r);
    return TH_OK;
}

static th_status count_layers(th_rewriter *r, void *count, th_error *error)
{
    (void)error;
    for (const th_node *node = th_first_node(r); node; node = th_next_node(r, node))
        *(int *)count += th_layer_of(r, node).input != NULL;
    return TH_OK;
}

TEST(gradients_flow_through_what_a_pass_builds_and_redirects)
{
    int replaced = 0, left = 0;
    for (uint32_t seed = 0; seed < GRAPHS / 2; seed++) {
        struct rig plain = {0}, passed = {0};
        assert_true(rig_open(&plain, reference_target) && rig_open(&passed, reference_target));
        build_random_graph(plain.g, seed, false);
        add_random_forward(passed.g, seed);
        th_loss(passed.g, th_scalar(passed.g, 0), TH_SAMPLE_WEIGHT); /* no node reads the sum */
        th_rewrite_graph(passed.g, spell_out_layers, &replaced);
        th_rewrite_graph(passed.g, count_layers, &left);
        add_random_backward(passed.g, seed, seed % 3 == 0);
        rig_compile(&plain);
        rig_compile(&passed);
        rig_require_same_step(&plain, &passed, 1e-4, seed);
        rig_close(&plain);
        rig_close(&passed);
    }
    require(replaced > GRAPHS && left == 0, "%d layers replaced, and %d left", replaced, left);
}

enum mistake { DROPS_WRITER, WRITES_TWICE, DROPS_LOSS, RETYPES, MOVES, NESTS, FAILS, MISTAKES };

static th_status make_mistake(th_rewriter *r, void *mistake, th_error *error)
{
    const th_node *first = th_first_node(r);
    switch (*(enum mistake *)mistake) {
    case DROPS_WRITER:
        th_drop_node(r, first);
        break;
    case WRITES_TWICE:
        th_insert_after(r, first, *first);
        break;
    case DROPS_LOSS:
        th_drop_node(r, th_last_node(r));
        break;
    case RETYPES:
        th_retype_buffer(r, first->inputs[0], TH_BF16);
        break;
    case MOVES:
        th_move_buffer(r, first->outputs[0], TH_STATE, 0);
        break;
    case NESTS:
        th_freeze(th_build_before(r, first, NULL), "");
        break;
    default:
        return th_fail(error, TH_BAD_INPUT, "its own message");
    }
    return TH_OK;
}

TEST(a_pass_that_breaks_a_graph_fails_it)
{
    static const char *const messages[MISTAKES] = {
        "reads a value that nothing has written",
        "model: a pass has broken the graph: the gather writes a value that has been written",
        "the node that gives the loss",
        "takes only a frozen weight",
        "th_move_buffer is for a program",
        "cannot run inside another",
        "its own message"};
    for (enum mistake mistake = 0; mistake < MISTAKES; mistake++) {
        th_error error = {0};
        th_job *job = th_job_create();
        th_graph *g = th_graph_create(job);
        th_value sum = th_sum_all(g, random_model(g, "model", 1, (struct by_hand){0}));
        th_loss(g, sum, TH_SAMPLE_WEIGHT);
        th_loss(g, sum, TH_SAMPLE_WEIGHT);
        th_rewrite_graph(g, make_mistake, &mistake);
        th_differentiate(g, false);
        th_finish_program(g, "test", NULL, NULL, &error);
        require_says(error, messages[mistake]);
        th_graph_destroy(g);
        th_job_destroy(job);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_passes_give_the_states_and_bits_of_a_model_adapted_by_hand),
        cmocka_unit_test(what_is_left_to_train_has_the_gradients_of_a_plain_graph),
        cmocka_unit_test(a_scope_does_not_take_in_another_that_starts_with_its_name),
        cmocka_unit_test(the_programs_of_a_job_must_agree_on_what_is_frozen),
        cmocka_unit_test(gradients_flow_through_what_a_pass_builds_and_redirects),
        cmocka_unit_test(a_pass_that_breaks_a_graph_fails_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
