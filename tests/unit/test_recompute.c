/* Recomputation, on random graphs. */
#include "graphs.h"
#include "rig.h"

static void run(struct rig *rig, uint32_t seed, bool recomputes)
{
    assert_true(rig_open(rig, reference_target));
    build_random_graph(rig->g, seed, recomputes);
    rig_load(rig);
    rig_step(rig);
}

static int64_t working_bytes(const struct rig *rig)
{
    return rig->report.peak_bytes - th_job_state_bytes(rig->job);
}

TEST(random_graphs_keep_their_gradients_and_mostly_need_less_memory)
{
    enum { GRAPHS = 150 };
    int smaller = 0;
    for (uint32_t seed = 0; seed < GRAPHS; seed++) {
        struct rig plain, redone;
        run(&plain, seed, false);
        run(&redone, seed, true);
        for (int i = 0; i < plain.job->state_count; i++) {
            const th_state *each = plain.job->states[i];
            const float *expected = rig_read(&plain, i);
            require(isfinite(*expected), "seed %u: %s is not finite", seed, each->name);
            require(memcmp(rig_read(&redone, i), expected, (size_t)each->bytes) == 0,
                    "seed %u: %s differs", seed, each->name);
        }
        double ratio = (double)working_bytes(&redone) / (double)working_bytes(&plain);
        require(ratio < 1.2, "seed %u: %g times the memory", seed, ratio);
        smaller += ratio < 0.8;
        rig_close(&plain);
        rig_close(&redone);
    }
    require(smaller > GRAPHS / 3, "only %d are much smaller", smaller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_keep_their_gradients_and_mostly_need_less_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
