/* From the model's logits to entities: their metrics, as seqeval defines them, and predictions. */
#include "dataset.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/json.h>

enum { PRECISION, RECALL, F1, OVERALL_METRICS, SUPPORT = OVERALL_METRICS, TYPE_METRICS };

th_status results_name_metrics(th_dataset *d, th_data_info *info, th_error *error)
{
    static const char *const names[TYPE_METRICS] = {"precision", "recall", "f1", "support"};
    const struct names types = d->scheme.types;
    int count = OVERALL_METRICS + TYPE_METRICS * types.count;
    th_data_metric *metrics = th_arena_alloc(&d->arena, (size_t)count * sizeof *metrics);
    for (int i = 0; metrics && i < count; i++) {
        int at = i - OVERALL_METRICS;
        metrics[i].name = at < 0 ? names[i]
                                 : th_arena_printf(&d->arena, "%s/%s", names[at % TYPE_METRICS],
                                                   types.items[at / TYPE_METRICS]);
    }
    info->metrics = metrics;
    info->metric_count = count;
    return d->arena.failed ? th_out_of_memory(error) : TH_OK;
}

th_status results_observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                          th_error *error)
{
    struct window *window = &d->windows[index];
    const struct passage *p = window->passage;
    int tags = d->tags.count;
    if (count < samples_length(d, index) * tags)
        return th_fail(error, TH_BAD_INPUT,
                       "the model gives %lld outputs for a row, not %d for each token",
                       (long long)count, tags);
    for (int i = 0; i < window->word_count; i++) {
        struct word *w = &p->words[window->first_word + i];
        if (w->token < 0 || (w->tag < 0 && !d->request.predicting))
            continue;
        const float *own =
            logits + (int64_t)(opening_tokens(d) + w->token - window->first_token) * tags;
        double total = 0;
        w->guess = 0;
        for (int tag = 1; tag < tags; tag++)
            w->guess = own[tag] > own[w->guess] ? tag : w->guess;
        for (int tag = 0; tag < tags; tag++)
            total += exp((double)own[tag] - own[w->guess]);
        if (!isfinite(total))
            return th_fail(error, TH_FAILED, "%s: the model's output is not finite",
                           place_text(p->path, p->line).text);
        w->probability = (float)(1 / total);
    }
    window->observed = true;
    return TH_OK;
}

/* ---- Metrics */

struct counts {
    int64_t actual, predicted, right;
};

static th_status count_passage(const th_dataset *d, const struct passage *p, struct counts *by_type,
                               th_error *error)
{
    struct entity *guessed = malloc((2 * (size_t)p->word_count + 1) * sizeof *guessed);
    if (!guessed)
        return th_out_of_memory(error);
    struct entity *actual = p->split ? guessed + p->word_count : p->spans;
    int guesses = scheme_decode(&d->scheme, p->words, p->word_count, true, guessed);
    int count = p->split ? scheme_decode(&d->scheme, p->words, p->word_count, false, actual)
                         : p->span_count;
    for (int i = 0; i < count; i++)
        by_type[actual[i].type].actual++;
    for (int i = 0, k = 0; i < guesses; i++) {
        struct entity guess = guessed[i];
        while (k < count && actual[k].start < guess.start)
            k++;
        by_type[guess.type].predicted++;
        by_type[guess.type].right += k < count && actual[k].start == guess.start &&
                                     actual[k].end == guess.end && actual[k].type == guess.type;
    }
    free(guessed);
    return TH_OK;
}

/* eval_steps may end an evaluation within a row, which is then left out. */
static th_status count_observed(th_dataset *d, struct counts *by_type, th_error *error)
{
    struct window *window = d->windows, *end = window + d->window_count;
    bool is_whole = true;
    for (const struct window *each = window; each < end; each++)
        is_whole &= each->observed;
    for (int i = 0; i < d->chosen_count; i++) {
        bool observed = is_whole || (window < end && window->passage == d->chosen[i]);
        for (; window < end && window->passage == d->chosen[i]; window++) {
            observed &= window->observed;
            window->observed = false;
        }
        if (observed)
            TH_TRY(count_passage(d, d->chosen[i], by_type, error));
    }
    return TH_OK;
}

static double ratio(int64_t part, int64_t whole)
{
    return whole ? (double)part / (double)whole : 0;
}

static void put_rates(struct counts c, double *values)
{
    values[PRECISION] = ratio(c.right, c.predicted);
    values[RECALL] = ratio(c.right, c.actual);
    values[F1] = ratio(2 * c.right, c.predicted + c.actual);
}

th_status results_score(th_dataset *d, double *values, th_error *error)
{
    int types = d->scheme.types.count;
    struct counts *by_type = calloc((size_t)types + 1, sizeof *by_type), all = {0};
    if (!by_type)
        return th_out_of_memory(error);
    th_status status = count_observed(d, by_type, error);
    for (int i = 0; i < types; i++) {
        struct counts c = by_type[i];
        double *own = values + OVERALL_METRICS + (ptrdiff_t)TYPE_METRICS * i;
        put_rates(c, own);
        own[SUPPORT] = (double)c.actual;
        all = (struct counts){all.actual + c.actual, all.predicted + c.predicted,
                              all.right + c.right};
    }
    put_rates(all, values);
    free(by_type);
    return status;
}

/* ---- Predictions */

static json_t *entities_of(const th_dataset *d, const struct passage *p)
{
    struct entity *found = malloc(((size_t)p->word_count + 1) * sizeof *found);
    json_t *list = found ? json_array() : NULL;
    int count = found ? scheme_decode(&d->scheme, p->words, p->word_count, true, found) : 0;
    json_int_t characters = 0;
    for (int i = 0, at = 0; list && i < count; i++) {
        struct entity e = found[i];
        for (; at < e.start; at++)
            characters += starts_character(p->text[at]);
        json_int_t start = characters;
        for (; at < e.end; at++)
            characters += starts_character(p->text[at]);
        json_t *entity =
            json_pack("{s:s, s:I, s:I, s:s%, s:f}", "label", d->scheme.types.items[e.type], "start",
                      start, "end", characters, "text", p->text + e.start,
                      (size_t)(e.end - e.start), "score", (double)e.score);
        if (json_array_append_new(list, entity) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    free(found);
    return list;
}

/* A word that gives no token has a null. */
static int add_tags(const th_dataset *d, const struct passage *p, json_t *result)
{
    json_t *tags = json_array();
    int failed = 0;
    for (const struct word *w = p->words; w && w < p->words + p->word_count; w++)
        failed |= json_array_append_new(tags, w->guess < 0 ? json_null()
                                                           : json_string(d->tags.items[w->guess]));
    return json_object_set_new(result, "tags", tags) | failed;
}

static char *text_of(const json_t *value)
{
    return value ? th_json_text(value, JSON_REAL_PRECISION(6)) : NULL;
}

th_status results_predict(const th_dataset *d, FILE *stream, th_error *error)
{
    for (int i = 0; i < d->chosen_count; i++) {
        const struct passage *p = d->chosen[i];
        json_t *result = json_pack("{s:o}", "entities", entities_of(d, p));
        char *text = p->split && add_tags(d, p, result) != 0 ? NULL : text_of(result);
        json_decref(result);
        if (!text)
            return th_out_of_memory(error);
        print_json_text(text, stream);
        fputc('\n', stream);
        free(text);
    }
    return TH_OK;
}

/* A result_maker. */
static th_status cells_of(const void *dataset, int64_t row, json_t **cells, th_error *error)
{
    const th_dataset *d = dataset;
    json_t *entities = entities_of(d, d->chosen[row]);
    char *text = text_of(entities);
    *cells = text ? json_pack("{s:s}", "entities", text) : NULL;
    free(text);
    json_decref(entities);
    return *cells ? TH_OK : th_out_of_memory(error);
}

th_status results_predict_as(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    return sheet_write(&d->corpus.sheet, format, cells_of, d, stream, error);
}
