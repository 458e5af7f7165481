/* The delta rule, in its lowering and on cpu, against its recurrence in double precision. The
 * sequences span many chunks, which those of the finite-difference cases do not. */
#include "rig.h"

#include <math.h>
#include <string.h>

enum { TOKENS = 1100, HEADS = 2, KEY = 5, VALUE = 3, OPERANDS = TH_DELTA_BETA + 1 };

static const int64_t widths[OPERANDS] = {KEY, KEY, HEADS *VALUE, HEADS, HEADS};
static const char *const names[OPERANDS] = {"query", "key", "value", "log_decay", "beta"};

struct problem {
    float operands[OPERANDS][TOKENS * HEADS * VALUE];
    float dy[TOKENS * HEADS * VALUE];
    int32_t positions[TOKENS];
};

static void draw(float *values, const char *name, double low, double high)
{
    th_initialize(&(th_initializer){TH_UNIFORM, .low = low, .high = high}, 1, name, 0,
                  TOKENS * HEADS * VALUE, values);
}

/* Keys have length 1 and point much the same way, which makes the triangular system hard. */
static void set_up(struct problem *p, bool packed, bool forgets)
{
    const double ranges[OPERANDS][2] = {{-1, 1}, {-0.3, 1}, {-1, 1}, {-0.02, 0}, {0, 1}};
    for (int i = 0; i < OPERANDS; i++)
        draw(p->operands[i], names[i], ranges[i][0], ranges[i][1]);
    draw(p->dy, "dy", -1, 1);
    for (int t = 0; t < TOKENS; t++) {
        float *key = p->operands[TH_DELTA_KEY] + t * KEY, squares = 0;
        for (int i = 0; i < KEY; i++)
            squares += key[i] * key[i];
        for (int i = 0; i < KEY; i++)
            key[i] /= sqrtf(squares);
        bool starts = t == 0 || (packed && (t == 1 || t == 64 || t == 101 || t == 1099));
        p->positions[t] = starts ? 0 : p->positions[t - 1] + 1;
        if (forgets && t % 45 == 3)
            p->operands[TH_DELTA_LOG_DECAY][t * HEADS] = t % 2 ? -1e4F : -INFINITY;
    }
}

/* One element of one operand, moved. */
struct nudge {
    int operand;
    int64_t index;
    double by;
};

static double element(const struct problem *p, struct nudge nudge, int operand, int64_t index)
{
    bool moved = operand == nudge.operand && index == nudge.index;
    return p->operands[operand][index] + (moved ? nudge.by : 0);
}

/* Returns the sum of y * dy. Each column of a state goes its own way. */
static double recurrence(const struct problem *p, struct nudge nudge, double *y)
{
    double loss = 0;
    for (int column = 0; column < HEADS * VALUE; column++) {
        double state[KEY] = {0};
        for (int t = 0; t < TOKENS; t++) {
            int gate = t * HEADS + column / VALUE, at = t * HEADS * VALUE + column;
            double decay = p->positions[t] ? exp(element(p, nudge, TH_DELTA_LOG_DECAY, gate)) : 0;
            double error = element(p, nudge, TH_DELTA_VALUE, at);
            for (int i = 0; i < KEY; i++)
                error -= element(p, nudge, TH_DELTA_KEY, t * KEY + i) * (state[i] *= decay);
            error *= element(p, nudge, TH_DELTA_BETA, gate);
            y[at] = 0;
            for (int i = 0; i < KEY; i++) {
                state[i] += element(p, nudge, TH_DELTA_KEY, t * KEY + i) * error;
                y[at] += element(p, nudge, TH_DELTA_QUERY, t * KEY + i) * state[i];
            }
            loss += y[at] * p->dy[at];
        }
    }
    return loss;
}

static void run(struct rig *rig, struct target target, const struct problem *p, bool packed)
{
    const th_shape keys = TH_SHAPE(1, TOKENS, 1, KEY), gates = TH_SHAPE(1, TOKENS, HEADS);
    const th_shape shapes[] = {keys, keys, TH_SHAPE(1, TOKENS, HEADS, VALUE), gates, gates};
    th_value inputs[TH_DELTA_STATE + 1] = {0};
    assert_true(rig_open(rig, target));
    th_graph *g = rig->g;
    for (int i = 0; i < OPERANDS; i++)
        inputs[i] = th_weight(g, names[i], shapes[i], th_filled(0));
    if (packed)
        inputs[TH_DELTA_POSITIONS] = th_constant(g, TH_I32, TH_SHAPE(TOKENS), p->positions);
    th_value y = th_delta_rule(g, inputs, NULL);
    th_output(g, "y", y);
    th_loss(g, th_sum_all(g, th_mul(g, y, th_constant(g, TH_F32, y->shape, p->dy))),
            TH_SAMPLE_WEIGHT);
    th_gradients gradients = th_differentiate(g, false);
    for (int i = 0; i < gradients.count; i++)
        th_output(g, gradients.items[i].state->name, gradients.items[i].gradient);
    rig_load(rig);
    for (int i = 0; i < OPERANDS; i++)
        rig_write(rig, i, p->operands[i]);
    rig_step(rig);
}

static void require_near(const char *name, int64_t index, double got, double expected)
{
    require(fabs(got - expected) < 5e-5 * (1 + fabs(expected)), "%s[%lld] is %g, not %g", name,
            (long long)index, got, expected);
}

static void check(bool packed, bool forgets)
{
    enum { SAMPLES = 40 };
    static struct problem p;
    static double y[TOKENS * HEADS * VALUE];
    const struct target targets[] = {reference_target, {CPU_BACKEND, "{}", "2"}};
    struct rig rigs[TH_COUNT(targets)];
    set_up(&p, packed, forgets);
    recurrence(&p, (struct nudge){0}, y);
    for (int r = 0; r < TH_COUNT(rigs); r++) {
        run(&rigs[r], targets[r], &p, packed);
        for (int i = 0; i < TH_COUNT(y); i++)
            require_near("y", i, rig_output(&rigs[r], "y")[i], y[i]);
    }
    for (int operand = 0; operand < OPERANDS; operand++) {
        const char *name = rigs[0].job->states[operand]->name;
        const float *lowered = rig_output(&rigs[0], name), *kernel = rig_output(&rigs[1], name);
        int64_t count = TOKENS * widths[operand];
        for (int64_t i = 0; i < count; i++)
            require_near(name, i, kernel[i], lowered[i]);
        for (int64_t i = 0; i < count; i += count / SAMPLES) {
            double rise = recurrence(&p, (struct nudge){operand, i, 1e-5}, y) -
                          recurrence(&p, (struct nudge){operand, i, -1e-5}, y);
            require_near(name, i, kernel[i], rise / 2e-5);
        }
    }
    for (int r = 0; r < TH_COUNT(rigs); r++)
        rig_close(&rigs[r]);
}

TEST(a_long_sequence_follows_the_recurrence)
{
    check(false, false);
}

TEST(packed_sequences_each_start_from_a_state_of_zero)
{
    check(true, false);
}

TEST(weak_decays_stay_exact_after_one_that_forgets_everything)
{
    check(false, true);
}

static int nodes_in_lowering(int64_t length)
{
    th_tensor keys = th_dense_tensor(TH_F32, TH_SHAPE(1, length, 16, 128));
    th_tensor gates = th_dense_tensor(TH_F32, TH_SHAPE(1, length, 16));
    th_node node = {TH_OP_DELTA_RULE, .inputs = {&keys, &keys, &keys, &gates, &gates},
                    .outputs = {&keys}, .scope = ""};
    th_job *job = th_job_create();
    th_error error = {0};
    assert_int_equal(th_lower_alone(job, &node, &error), TH_OK);
    int count = job->programs[0]->node_count;
    th_job_destroy(job);
    return count;
}

TEST(the_lowering_does_not_unroll_the_sequence)
{
    assert_true(nodes_in_lowering(32768) < 2 * nodes_in_lowering(512));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_sequence_follows_the_recurrence),
        cmocka_unit_test(packed_sequences_each_start_from_a_state_of_zero),
        cmocka_unit_test(weak_decays_stay_exact_after_one_that_forgets_everything),
        cmocka_unit_test(the_lowering_does_not_unroll_the_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
