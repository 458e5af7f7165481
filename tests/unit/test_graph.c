/* The builder, its views, and the passes that turn a graph into a planned program. */
#include "cases.h"

enum { SIDE = 3, CELLS = SIDE * SIDE, STATES = 4, MAX_VALUES = 40 };

static th_value square_weight(th_graph *g, const char *name)
{
    return th_weight(g, name, TH_SHAPE(SIDE, SIDE), th_uniform(1));
}

TEST(the_first_error_names_the_scope_the_op_and_the_rule)
{
    th_job *job = th_job_create();
    th_graph *g = th_graph_create(job);
    th_enter(g, "block/%d", 3);
    th_value y =
        th_matmul(g, square_weight(g, "a"), th_weight(g, "b", TH_SHAPE(4, 5), th_filled(0)));
    th_loss(g, th_sum_all(g, th_linear(g, th_reshape(g, y, TH_SHAPE(7)), y, y)), "no such field");
    th_differentiate(g, false);
    th_error error = {0};
    assert_int_equal(th_finish_program(g, "", NULL, NULL, &error), TH_BAD_INPUT);
    assert_string_equal(error.message,
                        "cannot build the model: block/3: matmul: [3, 3] and [4, 5]: the "
                        "shapes must be [..., m, k] and [..., k, n]");
    th_graph_destroy(g);
    th_job_destroy(job);
}

static th_shape random_shape(struct dice *dice, int64_t elements)
{
    th_shape shape = {.rank = 1 + roll(dice, 4)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t length = axis == shape.rank - 1 ? elements : 1 + roll(dice, 6);
        shape.dims[axis] = elements % length ? 1 : length;
        elements /= shape.dims[axis];
    }
    return shape;
}

/* Permutes x, and a plain array of its elements beside it. */
static th_value permute_both(th_graph *g, struct dice *dice, th_value x, float *plain)
{
    th_shape order = {.rank = x->shape.rank};
    th_tensor before = th_dense_tensor(TH_F32, x->shape), after = before;
    uint64_t seed = (uint64_t)roll(dice, 1000);
    for (int axis = 0; axis < order.rank; axis++) {
        order.dims[axis] = th_shuffled(seed, 0, order.rank, axis);
        after.shape.dims[axis] = before.shape.dims[order.dims[axis]];
        after.strides[axis] = before.strides[order.dims[axis]];
    }
    float moved[72];
    for (int i = 0; i < TH_COUNT(moved); i++)
        moved[i] = plain[th_element_offset(&after, i)];
    memcpy(plain, moved, sizeof moved);
    return th_permute(g, x, order);
}

TEST(any_chain_of_views_keeps_the_elements_in_order)
{
    for (uint32_t seed = 0; seed < 300; seed++) {
        struct dice dice = {seed};
        struct rig rig;
        assert_true(
            rig_open(&rig, seed % 2 ? reference_target : (struct target){CPU_BACKEND, "{}", "1"}));
        float plain[72];
        for (int i = 0; i < TH_COUNT(plain); i++)
            plain[i] = (float)(i % 24);
        th_value x = th_broadcast(rig.g, th_iota(rig.g, 24), TH_SHAPE(3, 24));
        for (int link = 0; link < 6; link++)
            x = roll(&dice, 2) ? th_reshape(rig.g, x, random_shape(&dice, TH_COUNT(plain)))
                               : permute_both(rig.g, &dice, x, plain);
        th_output(rig.g, "x", x);
        rig_load(&rig);
        rig_step(&rig);
        assert_memory_equal(rig_output(&rig, "x"), plain, sizeof plain);
        rig_close(&rig);
    }
}

/* A value in a graph, and what it should hold. */
struct twin {
    th_value value;
    float cells[CELLS];
};

static struct twin random_op(th_graph *g, struct dice *dice, const struct twin *twins, int count)
{
    const struct twin *a = &twins[roll(dice, count)], *b = &twins[roll(dice, count)];
    int op = roll(dice, 5);
    struct twin y = {op == 0   ? th_add(g, a->value, b->value)
                     : op == 1 ? th_mul(g, a->value, b->value)
                     : op == 2 ? th_transpose(g, a->value)
                     : op == 3 ? th_activation(g, a->value, TH_TANH)
                               : th_matmul(g, a->value, b->value)};
    for (int i = 0; i < CELLS; i++) {
        int row = i / SIDE, column = i % SIDE;
        float dot = 0;
        for (int k = 0; k < SIDE; k++)
            dot += a->cells[row * SIDE + k] * b->cells[k * SIDE + column];
        float results[] = {a->cells[i] + b->cells[i], a->cells[i] * b->cells[i],
                           a->cells[column * SIDE + row], tanhf(a->cells[i]), dot};
        y.cells[i] = results[op];
    }
    return y;
}

static void require_cells(const float *got, const struct twin *expected, uint32_t seed)
{
    for (int i = 0; i < CELLS; i++)
        require(fabsf(got[i] - expected->cells[i]) < 1e-3F * (1 + fabsf(expected->cells[i])),
                "seed %u: %g, not %g", seed, got[i], expected->cells[i]);
}

/* Covers swaps of state, one value assigned twice, views, and reuse of memory in place. The
 * programs run fused on cpu, or in parts around ops that the backend declines, and some are tapped
 * as well. */
TEST(random_programs_assign_what_a_pure_reading_gives)
{
    for (uint32_t seed = 0; seed < 600; seed++) {
        static const char *const declined[] = {"", "add", "mul copy", "matmul exp",
                                               "copy add mul matmul"};
        const struct target targets[] = {{CPU_BACKEND, "{}", "1"}, reference_target};
        struct dice dice = {seed};
        struct rig rig;
        setenv("TEST_DECLINES", declined[seed % 5], 1);
        assert_true(rig_open(&rig, targets[seed % 2]));
        rig.device.allow_host_ops = true;
        if (seed % 3 == 0)
            rig_check_against(&rig, targets[1 - seed % 2]);
        struct twin twins[MAX_VALUES];
        for (int i = 0; i < STATES; i++) {
            twins[i].value = square_weight(rig.g, (char[]){(char)('a' + i), 0});
            const th_state *weight = rig.job->states[i];
            th_initialize(&weight->initializer, 1, weight->name, 0, CELLS, twins[i].cells);
        }
        int count = STATES, assigned[STATES];
        for (int end = STATES + roll(&dice, 16); count < end; count++)
            twins[count] = random_op(rig.g, &dice, twins, count);
        for (int i = 0; i < STATES; i++)
            th_assign(rig.g, twins[i].value, twins[assigned[i] = roll(&dice, count)].value);
        struct twin late = random_op(rig.g, &dice, twins, count);
        th_output(rig.g, "late", late.value);
        rig_load(&rig);
        rig_step(&rig);
        require_cells(rig_output(&rig, "late"), &late, seed);
        for (int i = 0; i < STATES; i++)
            require_cells(rig_read(&rig, i), &twins[assigned[i]], seed);
        rig_close(&rig);
    }
    unsetenv("TEST_DECLINES");
}

TEST(a_long_chain_needs_two_buffers)
{
    struct rig rig;
    assert_true(rig_open(&rig, reference_target));
    th_value w = square_weight(rig.g, "w"), x = w;
    for (int link = 0; link < 100; link++)
        x = th_exp(rig.g, th_matmul(rig.g, x, w));
    th_output(rig.g, "x", x);
    rig_compile(&rig);
    assert_int_equal(rig.report.peak_bytes, sizeof(float[1 + 2][CELLS]));
    rig_close(&rig);
}

TEST(a_lowered_gradient_keeps_its_scope_phase_and_source)
{
    struct rig rig;
    assert_true(rig_open(&rig, reference_target));
    th_graph *g = rig.g;
    th_enter(g, "outer");
    th_enter(g, "inner");
    th_value y = th_leave(g, th_activation(g, square_weight(g, "w"), TH_SILU));
    th_loss(g, th_leave(g, th_sum_all(g, y)), TH_SAMPLE_WEIGHT);
    th_output(g, "gradient", th_differentiate(g, false).items[0].gradient);
    rig_compile(&rig);
    int exponentials[TH_UPDATE + 1] = {0};
    for (int n = 0; n < rig.program->node_count; n++) {
        const th_node *node = rig.program->nodes[n];
        if (node->op == TH_OP_EXP) {
            assert_string_equal(node->scope, "outer/inner");
            assert_int_equal(node->source, rig.program->nodes[0]->source);
            exponentials[node->phase]++;
        }
    }
    assert_memory_equal(exponentials, ((int[]){1, 1, 0}), sizeof exponentials);
    rig_close(&rig);
}

TEST(logits_past_32_bits_are_sized_and_addressed_rightly)
{
    const int64_t rows = INT64_C(48) * 1024, classes = 50304;
    struct rig rig;
    assert_true(rig_open(&rig, reference_target));
    th_value x = th_features_field(rig.g, "x", TH_SHAPE(rows, 8));
    th_value logits =
        th_linear(rig.g, x, th_weight(rig.g, "w", TH_SHAPE(classes, 8), th_filled(0)), NULL);
    assert_int_equal(th_element_offset(th_transpose(rig.g, logits), rows * classes - 2),
                     rows * classes - classes - 1);
    th_output(rig.g, "top", th_largest(rig.g, logits, -1));
    rig_compile(&rig);
    assert_int_equal(rig.report.peak_bytes, 4 * (rows * classes + classes * 8 + rows));
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_names_the_scope_the_op_and_the_rule),
        cmocka_unit_test(any_chain_of_views_keeps_the_elements_in_order),
        cmocka_unit_test(random_programs_assign_what_a_pure_reading_gives),
        cmocka_unit_test(a_long_chain_needs_two_buffers),
        cmocka_unit_test(a_lowered_gradient_keeps_its_scope_phase_and_source),
        cmocka_unit_test(logits_past_32_bits_are_sized_and_addressed_rightly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
