/* Drawing a token against a plain sort of them all, and where a generated text ends. */
#include "unit.h"

#include <trainhost/prompting.h>

enum { LARGEST = 3000 };

static float logits[LARGEST];

static int likeliest_first(const void *a, const void *b)
{
    int32_t x = *(const int32_t *)a, y = *(const int32_t *)b;
    return logits[x] == logits[y] ? x - y : logits[x] > logits[y] ? -1 : 1;
}

/* The token at which the probabilities, from the likeliest down, sum to `share`. */
static int32_t token_at(const th_sampling *s, int count, double share)
{
    static int32_t ids[LARGEST];
    static double sums[LARGEST];
    for (int32_t id = 0; id < count; id++)
        ids[id] = id;
    qsort(ids, (size_t)count, sizeof *ids, likeliest_first);
    for (int i = 0; i < count; i++)
        sums[i] =
            (i ? sums[i - 1] : 0) + exp(((double)logits[ids[i]] - logits[ids[0]]) / s->temperature);
    int last = (int)(s->top_k ? th_min(count, s->top_k) : count) - 1, at = 0;
    for (double enough = s->top_p * sums[last]; s->top_p && last && sums[last - 1] >= enough;)
        last--;
    while (at < last && sums[at] < share * sums[last])
        at++;
    return ids[at];
}

static int32_t drawn(const th_sampling *sampling, int64_t number, int count)
{
    th_error error = {0};
    int32_t token;
    require_ok(th_sample_token(sampling, number, logits, count, NULL, 0, &token, &error), error);
    return token;
}

/* Few levels make ties, and the widest spread leaves most tokens no chance. */
TEST(a_draw_is_that_of_a_full_sort)
{
    static const double temperatures[] = {0.05, 0.7, 1, 3, 1e30}, top_ps[] = {0, 0.301, 0.953};
    struct dice dice = {1};
    for (uint32_t trial = 0; trial < 400; trial++) {
        int count = 1 + roll(&dice, trial % 2 ? LARGEST : 40), levels = trial % 3 ? 1 << 20 : 7;
        float spread = (float)(1 << roll(&dice, 9));
        for (int id = 0; id < count; id++)
            logits[id] = spread * ((float)roll(&dice, levels) / (float)levels - 0.7F);
        th_sampling sampling = {temperatures[roll(&dice, 5)], roll(&dice, 2) ? roll(&dice, 60) : 0,
                                top_ps[roll(&dice, 3)], .seed = 5, .key = {trial, 2, 3}};
        th_random_run run = {{th_random_seed(5), th_random_stream("generate")}, {trial, 2, 3}};
        float uniform;
        th_random_uniform(run, trial % 9, 1, &uniform);
        int32_t token = drawn(&sampling, trial % 9, count);
        require(token == token_at(&sampling, count, uniform * (1 - 1e-6)) ||
                    token == token_at(&sampling, count, uniform * (1 + 1e-6)),
                "trial %u drew %d", trial, token);
    }
}

TEST(the_first_highest_and_any_nan_are_found_wherever_they_lie)
{
    for (int count = 1; count < 50; count++) {
        for (int place = 0; place < count; place++) {
            for (int id = 0; id < count; id++)
                logits[id] = id == place || id == count - 1 ? -2 : -3;
            assert_int_equal(drawn(&(th_sampling){0}, 0, count), place);
            assert_int_equal(drawn(&(th_sampling){1e-320, .top_k = 1}, 0, count), place);
            th_error error = {0};
            logits[place] = place % 2 ? NAN : -INFINITY;
            th_sample_token(&(th_sampling){0}, 0, logits, count, NULL, 0, &(int32_t){0}, &error);
            require_says(error, "NaN or infinity");
        }
    }
}

TEST(a_growing_text_stops_where_a_search_of_the_whole_would)
{
    static const char *const stops[] = {"abab", "bbba", "aac", NULL};
    struct dice dice = {2};
    for (int trial = 0; trial < 2000; trial++) {
        char text[40] = "";
        int64_t bytes = 0, settled = 0;
        for (bool stopped = false; !stopped && bytes < 30;) {
            for (int more = roll(&dice, 4); more > 0; more--)
                text[bytes++] = (char)('a' + roll(&dice, 3));
            settled = th_text_before_stop(text, settled, bytes, stops, &stopped);
            int64_t first = bytes;
            for (const char *const *stop = stops; *stop; stop++)
                first = strstr(text, *stop) ? th_min(first, strstr(text, *stop) - text) : first;
            require(stopped ? settled == first : first == bytes && bytes - settled < 4, "%s", text);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_draw_is_that_of_a_full_sort),
        cmocka_unit_test(the_first_highest_and_any_nan_are_found_wherever_they_lie),
        cmocka_unit_test(a_growing_text_stops_where_a_search_of_the_whole_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
