/* Random numbers, shuffles, initial weights and dropout. */
#include "rig.h"

enum { DRAWS = 200000 };

static float values[DRAWS];

/* The known answer for the digits of pi, from the authors of Philox. */
TEST(words_are_philox_4x32_10)
{
    th_random_run run = {{0xA4093822, 0x299F31D0}, {0x85A308D3, 0x13198A2E, 0x03707344}};
    uint32_t words[4];
    th_random_words(run, 4 * INT64_C(0x243F6A88), 4, words);
    assert_memory_equal(words, ((uint32_t[]){0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}),
                        sizeof words);
}

TEST(a_shuffle_takes_each_index_once)
{
    for (int64_t count = 1; count < 3000; count += 1 + count / 3) {
        bool seen[3000] = {0};
        for (int64_t i = 0; i < count; i++) {
            int64_t place = th_shuffled(3, 1, count, i);
            require(place >= 0 && place < count && !seen[place], "%lld repeats", (long long)place);
            seen[place] = true;
        }
    }
}

TEST(over_epochs_each_index_lands_everywhere_alike)
{
    enum { COUNT = 10, EPOCHS = 10000, EXPECTED = EPOCHS / COUNT };
    int landings[COUNT][COUNT] = {0};
    for (int epoch = 0; epoch < EPOCHS; epoch++)
        for (int i = 0; i < COUNT; i++)
            landings[i][th_shuffled(0, epoch, COUNT, i)]++;
    for (int i = 0; i < COUNT * COUNT; i++) /* five deviations */
        assert_in_range(landings[i / COUNT][i % COUNT], EXPECTED - 150, EXPECTED + 150);
}

static double share_below(double bound)
{
    int count = 0;
    for (int i = 0; i < DRAWS; i++)
        count += values[i] < bound;
    return (double)count / DRAWS;
}

static double normal_share(double z)
{
    return erfc(-z / sqrt(2)) / 2;
}

static void require_share(double bound, double expected)
{
    double allowed = 5 * sqrt(expected * (1 - expected) / DRAWS);
    require(fabs(share_below(bound) - expected) <= allowed, "%g are below %g, not %g",
            share_below(bound), bound, expected);
}

TEST(initial_weights_follow_their_distribution)
{
    th_initialize(&(th_initializer){TH_NORMAL, 1, 2}, 0, "w", 0, DRAWS, values);
    for (int z = -7; z <= 7; z++)
        require_share(1 + z, normal_share(z / 2.0));
    th_initializer truncated = th_truncated_normal(0.5), uniform = th_uniform(3);
    th_initialize(&truncated, 0, "w", 0, DRAWS, values);
    for (int z = -4; z <= 4; z++)
        require_share(z / 4.0 + (z == 4) * 1e-6, (normal_share(z / 2.0) - normal_share(-2)) /
                                                     (normal_share(2) - normal_share(-2)));
    th_initialize(&uniform, 0, "w", 0, DRAWS, values);
    for (int bound = -3; bound <= 3; bound++)
        require_share(bound, (bound + 3) / 6.0);
}

TEST(a_piece_of_a_weight_is_the_same_made_alone)
{
    th_initializer normal = th_normal(1);
    float piece[3001];
    th_initialize(&normal, 5, "w", 0, DRAWS, values);
    th_initialize(&normal, 5, "w", 1022, TH_COUNT(piece), piece);
    assert_memory_equal(piece, values + 1022, sizeof piece);
    th_initialize(&normal, 5, "v", 1022, TH_COUNT(piece), piece);
    assert_memory_not_equal(piece, values + 1022, sizeof piece);
}

TEST(dropout_drops_its_share_and_ignores_padding)
{
    struct rig rig;
    assert_true(rig_open(&rig, (struct target){CPU_BACKEND, "{}", "2"}));
    th_value one = th_scalar(rig.g, 1);
    th_output(rig.g, "padded",
              th_dropout(rig.g, th_broadcast(rig.g, one, TH_SHAPE(2, 100, 1000)), 0.25));
    th_output(rig.g, "short",
              th_dropout(rig.g, th_broadcast(rig.g, one, TH_SHAPE(2, 7, 1000)), 0.25));
    rig_load(&rig);
    rig_step(&rig);
    memcpy(values, rig_output(&rig, "padded"), sizeof values);
    require_share(1e-9, 0.25);
    require_share(1.333, 0.25);
    require_share(1.334, 1);
    assert_memory_equal(values + 100000, rig_output(&rig, "short") + 7000, sizeof(float[7000]));
    assert_memory_not_equal(values, values + 100000, sizeof(float[1000]));
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_are_philox_4x32_10),
        cmocka_unit_test(a_shuffle_takes_each_index_once),
        cmocka_unit_test(over_epochs_each_index_lands_everywhere_alike),
        cmocka_unit_test(initial_weights_follow_their_distribution),
        cmocka_unit_test(a_piece_of_a_weight_is_the_same_made_alone),
        cmocka_unit_test(dropout_drops_its_share_and_ignores_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
