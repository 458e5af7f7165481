/* Cutting rollouts into micro-batches, and passing completions between processes. */
#include "unit.h"

#include <trainhost/private/rollouts.h>

enum { MOST_ROWS = 6, MOST_ANSWERS = 5, LONGEST = 20 };

/* Counts each sequence that the process runs. */
static int64_t run_part(const th_rows *batch, int64_t most, int rank, int processes, int *runs)
{
    th_arena arena = {0};
    const th_cuts *cuts = th_cut_rollouts(&arena, batch, most, rank, processes);
    require(cuts, "no memory");
    int64_t count = cuts->count, tokens = 0;
    for (int64_t number = 0; number < count; number++) {
        th_micro_batch m = {*batch, 0, batch->count, MOST_ROWS};
        m.batch.lengths = th_select_cut(cuts, number);
        assert_true(th_packed_tokens(&m) <= most);
        for (int64_t i = 0; i < cuts->sequences; i++) {
            runs[i] += m.batch.lengths[i] > 0;
            tokens += m.batch.lengths[i];
        }
    }
    assert_int_equal(tokens, cuts->tokens);
    th_arena_free(&arena);
    return count;
}

TEST(each_sequence_runs_once_and_no_micro_batch_overflows)
{
    struct dice dice = {1};
    for (int trial = 0; trial < 3000; trial++) {
        int64_t lengths[MOST_ROWS * MOST_ANSWERS], prefixes[MOST_ROWS];
        int runs[MOST_ROWS * MOST_ANSWERS] = {0}, processes = 1 + roll(&dice, 4);
        for (int i = 0; i < TH_COUNT(lengths); i++)
            lengths[i] = roll(&dice, 3) ? roll(&dice, LONGEST + 1) : 0;
        for (int i = 0; i < TH_COUNT(prefixes); i++)
            prefixes[i] = roll(&dice, LONGEST);
        th_rows batch = {.sequences = 1 + roll(&dice, MOST_ANSWERS), .lengths = lengths};
        batch.count = roll(&dice, MOST_ROWS + 1);
        batch.prefixes = roll(&dice, 2) ? prefixes : NULL;
        int64_t most = LONGEST + roll(&dice, 60);
        int64_t count = run_part(&batch, most, 0, processes, runs);
        for (int rank = 1; rank < processes; rank++)
            assert_int_equal(run_part(&batch, most, rank, processes, runs), count);
        for (int64_t i = 0; i < batch.count * batch.sequences; i++)
            assert_int_equal(runs[i], lengths[i] > 0);
    }
}

TEST(a_prefix_is_counted_once_even_if_the_first_sequence_is_empty)
{
    th_rows batch = {.sequences = 4,
                     .lengths = (int64_t[]){0, 12, 13, 15},
                     .count = 1,
                     .prefixes = (int64_t[]){10}};
    assert_int_equal(run_part(&batch, 20, 0, 1, (int[4]){0}), 1);
    assert_int_equal(run_part(&batch, 19, 0, 1, (int[4]){0}), 2);
}

TEST(sizes_fall_and_hold_the_budget)
{
    for (int64_t most = 1; most < 1 << 24; most += most / 3 + 1) {
        int64_t sizes[MAX_SIZES];
        int count = th_rollout_sizes(most, 40, sizes);
        assert_true(count >= 1 && count <= 26 && sizes[0] >= most && sizes[count - 1] > 40);
        for (int i = 1; i < count; i++)
            assert_true(sizes[i] < sizes[i - 1]);
    }
}

TEST(completions_survive_packing)
{
    th_completion given[] = {{(int32_t[]){7, 8, 9}, 3, "a\0b", 3, TH_FINISH_END_TOKEN},
                             {0},
                             {NULL, 0, "", 0},
                             {(int32_t[]){5}, 1, "text", 4, TH_FINISH_STOP}};
    th_completion taken[TH_COUNT(given)];
    th_arena arena = {0};
    int64_t bytes;
    const char *block = th_pack_completions(&arena, given, TH_COUNT(given), &bytes);
    th_unpack_completions(th_arena_copy(&arena, block, (size_t)bytes), taken, TH_COUNT(given));
    for (int i = 0; i < TH_COUNT(given); i++) {
        assert_int_equal(taken[i].count, given[i].count);
        assert_int_equal(taken[i].finish, given[i].finish);
        assert_int_equal(!taken[i].text, !given[i].text);
        if (given[i].count)
            assert_memory_equal(taken[i].ids, given[i].ids, (size_t)given[i].count * 4);
        if (given[i].text)
            assert_memory_equal(taken[i].text, given[i].text, (size_t)given[i].bytes + 1);
    }
    th_arena_free(&arena);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_sequence_runs_once_and_no_micro_batch_overflows),
        cmocka_unit_test(a_prefix_is_counted_once_even_if_the_first_sequence_is_empty),
        cmocka_unit_test(sizes_fall_and_hold_the_budget),
        cmocka_unit_test(completions_survive_packing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
