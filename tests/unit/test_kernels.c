/* The cpu backend's kernels, on each instruction set, against the reference. */
#include "cases.h"

#include <sys/wait.h>
#include <unistd.h>

static const struct target targets[] = {
    {CPU_BACKEND, "{kernels: portable}", "2"}, {CPU_BACKEND, "{kernels: avx2}", "2"},
    {CPU_BACKEND, "{kernels: avx512}", "2"},   {WIDE_BACKEND, "{}", "2"},
    {CPU_BACKEND, "{composites: false}", "2"},
};

typedef void graph_builder(th_graph *g, const void *context);

static bool run(struct rig *rig, struct target target, graph_builder *build, const void *context)
{
    if (!rig_open(rig, target))
        return false;
    build(rig->g, context);
    rig_load(rig);
    rig_step(rig);
    rig_step(rig); /* the second meets what the first left in the workspace */
    return true;
}

/* Within the tolerance of each output's largest finite value, with NaN and infinity in their
 * places. */
static void compare(const struct rig *got, const struct rig *expected, const char *name,
                    struct target target)
{
    for (int o = 0; o < expected->program->output_count; o++) {
        const th_port *port = expected->program->outputs[o];
        const float *a = rig_output(got, port->name), *b = rig_output(expected, port->name);
        int64_t count = port->role == TH_ROLE_LOSS ? 0 : th_elements(port->shape);
        float scale = 1;
        for (int64_t i = 0; i < count; i++)
            scale = isfinite(b[i]) ? fmaxf(scale, fabsf(b[i])) : scale;
        for (int64_t i = 0; i < count; i++)
            require(a[i] == b[i] || fabsf(a[i] - b[i]) <= 1e-5F * scale ||
                        (isnan(a[i]) && isnan(b[i])),
                    "%s on %s %s: %s%s[%lld] is %.9g, not %.9g", name, target.file, target.params,
                    port->name, th_shape_text(port->shape).text, (long long)i, a[i], b[i]);
    }
}

static void check_everywhere(const char *name, graph_builder *build, const void *context)
{
    struct rig expected, got;
    assert_true(run(&expected, reference_target, build, context));
    for (int t = 0; t < TH_COUNT(targets); t++) {
        if (run(&got, targets[t], build, context)) {
            compare(&got, &expected, name, targets[t]);
            rig_close(&got);
        }
    }
    rig_close(&expected);
}

struct sized_case {
    const struct op_case *op_case;
    struct sizes sizes;
};

static void build_sized(th_graph *g, const void *context)
{
    const struct sized_case *sized = context;
    build_case(g, sized->op_case, sized->sizes);
}

TEST(kernels_match_the_reference_on_odd_shapes)
{
    static const struct sizes shapes[] = {{1, 1, 1},   {1, 1, 70},  {2, 7, 17},
                                          {3, 29, 33}, {1, 64, 32}, {5, 53, 131}};
    for (const struct op_case *op_case = op_cases; op_case->name; op_case++)
        for (int i = 0; i < TH_COUNT(shapes); i++)
            check_everywhere(op_case->name, build_sized, &(struct sized_case){op_case, shapes[i]});
}

static const struct op_case *case_named(const char *name)
{
    const struct op_case *op_case = op_cases;
    while (strcmp(op_case->name, name) != 0)
        op_case++;
    return op_case;
}

TEST(tiles_and_chunks_join_up)
{
    check_everywhere("tiles", build_sized,
                     &(struct sized_case){case_named("matmul, transposed"), {1, 701, 9}});
    check_everywhere("chunks", build_sized,
                     &(struct sized_case){case_named("output loss with bias"), {1, 531, 2050}});
}

static void build_adam(th_graph *g, const void *context)
{
    th_shape shape = TH_SHAPE(*(const int64_t *)context);
    th_value inputs[] = {th_weight(g, "weight", shape, th_normal(1)),
                         th_weight(g, "gradient", shape, th_normal(1)),
                         th_zero_state(g, TH_STATE_OPTIMIZER, "mean", shape),
                         th_zero_state(g, TH_STATE_OPTIMIZER, "variance", shape),
                         th_scalar(g, 0.7),
                         th_scalar(g, 0.1),
                         th_scalar(g, 0.01),
                         th_scalar(g, 0.02),
                         th_scalar(g, 0.3)};
    th_output(g, "weight", inputs[TH_ADAM_WEIGHT]); /* as the step before left them */
    th_output(g, "mean", inputs[TH_ADAM_MEAN]);
    th_output(g, "variance", inputs[TH_ADAM_VARIANCE]);
    th_adam(g, inputs, 0.8, 0.6);
}

TEST(adam_matches_the_reference)
{
    for (int64_t count = 1; count < 100000; count = count * 6 + 1)
        check_everywhere("adam", build_adam, &count);
}

static th_value each_alone(th_graph *g, const float *values, int64_t count)
{
    return th_constant(g, TH_F32, TH_SHAPE(count), values);
}

static void build_extremes(th_graph *g, const void *context)
{
    (void)context;
    static const float specials[] = {NAN, INFINITY, -INFINITY, -200, -90, 89, 200, 0};
    th_value x = each_alone(g, specials, TH_COUNT(specials));
    th_output(g, "exp", th_exp(g, x));
    th_output(g, "large exp", th_exp(g, th_scalar(g, 88.5)));
    th_output(g, "relu", th_activation(g, x, TH_RELU));
    th_output(g, "max with NaN", th_largest(g, x, 0));
    th_output(g, "max", th_largest(g, each_alone(g, specials + 2, 3), 0));
    th_output(g, "bf16", th_copy(g, th_copy(g, th_shift(g, x, 0.3), TH_BF16), TH_F32));
}

TEST(nan_and_infinity_pass_through)
{
    check_everywhere("extremes", build_extremes, NULL);
}

static void require_finite_outputs(struct target target, graph_builder *build, const void *context)
{
    struct rig rig;
    if (!run(&rig, target, build, context))
        return;
    for (int o = 0; o < rig.program->output_count; o++) {
        const th_port *port = rig.program->outputs[o];
        for (int64_t i = 0; i < th_elements(port->shape); i++)
            require(isfinite(rig_output(&rig, port->name)[i]), "%s is not finite", port->name);
    }
    rig_close(&rig);
}

static th_value far_activation(th_graph *g, struct sizes s, uint32_t kind)
{
    return th_activation(g, th_weight(g, "x", TH_SHAPE(s.c), th_uniform(120)), kind);
}

TEST(activations_stay_finite_far_from_zero)
{
    for (uint32_t kind = TH_RELU; kind <= TH_TANH; kind <<= 1) {
        struct sized_case far = {&(struct op_case){"far", far_activation, kind}, {1, 1, 500}};
        require_finite_outputs(reference_target, build_sized, &far);
        check_everywhere("far", build_sized, &far);
    }
}

TEST(an_attention_row_masked_throughout_gives_no_nan)
{
    struct sized_case masked = {case_named("attention, key counts"), {1, 5, 8}};
    require_finite_outputs(reference_target, build_sized, &masked);
    for (int t = 0; t < TH_COUNT(targets); t++)
        require_finite_outputs(targets[t], build_sized, &masked);
}

TEST(any_number_of_threads_gives_the_same_bits)
{
    for (const struct op_case *op_case = op_cases; op_case->name; op_case++) {
        struct sized_case sized = {op_case, {5, 150, 203}};
        struct rig one, five;
        assert_true(run(&one, (struct target){CPU_BACKEND, "{}", "1"}, build_sized, &sized));
        assert_true(run(&five, (struct target){CPU_BACKEND, "{}", "5"}, build_sized, &sized));
        require(memcmp(one.outputs, five.outputs, (size_t)one.program->output_bytes) == 0,
                "%s differs", op_case->name);
        rig_close(&one);
        rig_close(&five);
    }
}

/* main asks OpenBLAS for a pool of its own threads, as a user's environment might. */
TEST(a_fork_after_a_threaded_product_does_not_hang)
{
    struct rig rig;
    struct sized_case sized = {case_named("linear"), {4, 150, 203}};
    assert_true(run(&rig, (struct target){CPU_BACKEND, "{}", "2"}, build_sized, &sized));
    float before = *rig_output(&rig, "loss");
    pid_t child = fork();
    alarm(60);
    rig_step(&rig);
    bool same = *rig_output(&rig, "loss") == before;
    if (child == 0)
        _exit(!same);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    alarm(0);
    assert_true(same && status == 0);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_match_the_reference_on_odd_shapes),
        cmocka_unit_test(tiles_and_chunks_join_up),
        cmocka_unit_test(adam_matches_the_reference),
        cmocka_unit_test(nan_and_infinity_pass_through),
        cmocka_unit_test(activations_stay_finite_far_from_zero),
        cmocka_unit_test(an_attention_row_masked_throughout_gives_no_nan),
        cmocka_unit_test(any_number_of_threads_gives_the_same_bits),
        cmocka_unit_test(a_fork_after_a_threaded_product_does_not_hang),
    };
    setenv("OPENBLAS_NUM_THREADS", "4", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
