/* Every op's gradient, against finite differences. */
#include "cases.h"

#define STEP 4e-3F

/* Distinct values, further than STEP from each other and from 0, where max and relu bend. */
static float *spread_out(struct rig *rig, int state)
{
    int64_t count = th_elements(rig->job->states[state]->shape);
    float *values = rig_read(rig, state), gap = 3 / (float)count;
    for (int64_t i = 0; i < count; i++)
        values[i] =
            ((float)(th_shuffled((uint64_t)state, 0, count, i) - (count >> 1)) + 0.4F) * gap;
    rig_write(rig, state, values);
    return values;
}

static double loss_at(struct rig *rig, int state, float *values, int64_t i, float value)
{
    float original = values[i];
    values[i] = value;
    rig_write(rig, state, values);
    rig_step(rig);
    double loss = *rig_output(rig, "loss");
    values[i] = original;
    rig_write(rig, state, values);
    return loss;
}

static void check_case(const struct op_case *op_case, struct target target)
{
    struct rig rig;
    assert_true(rig_open(&rig, target));
    build_case(rig.g, op_case, (struct sizes){2, 3, 5});
    rig_load(&rig);
    for (int state = 0; state < rig.job->state_count; state++)
        spread_out(&rig, state);
    double steepest = 0;
    for (int state = 0; state < rig.job->state_count; state++) {
        const th_state *weight = rig.job->states[state];
        float *values = rig_read(&rig, state);
        for (int64_t i = 0; i < th_elements(weight->shape); i++) {
            double rise = loss_at(&rig, state, values, i, values[i] + STEP) -
                          loss_at(&rig, state, values, i, values[i] - STEP);
            rig_step(&rig);
            double expected = rise / (2 * STEP), got = rig_output(&rig, weight->name)[i];
            require(fabs(got - expected) < 1.5e-3 * (1 + fabs(expected)),
                    "%s: %s[%lld] is %g, not %g", op_case->name, weight->name, (long long)i, got,
                    expected);
            steepest = fmax(steepest, fabs(expected));
        }
    }
    require(steepest > 0.05, "%s is too flat to show anything", op_case->name);
    rig_close(&rig);
}

TEST(lowered_gradients_match_finite_differences)
{
    for (const struct op_case *op_case = op_cases; op_case->name; op_case++)
        check_case(op_case, reference_target);
}

TEST(kernel_gradients_match_finite_differences)
{
    for (const struct op_case *op_case = op_cases; op_case->name; op_case++)
        check_case(op_case, (struct target){CPU_BACKEND, "{}", "1"});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lowered_gradients_match_finite_differences),
        cmocka_unit_test(kernel_gradients_match_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
