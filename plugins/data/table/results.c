/* Metrics as scikit-learn defines them, and predict's lines. */
#include "results.h"

#include "../common/lines.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <trainhost/json.h>

enum { CLASS_METRICS = 3 };

th_status results_name_metrics(th_arena *arena, const struct results *results, th_data_info *info,
                               th_error *error)
{
    static const th_data_metric errors[] = {{"mse", true}, {"mae", true}, {"pearson"}};
    const th_labels *labels = results->labels;
    info->metrics = errors;
    info->metric_count = TH_COUNT(errors);
    if (labels_are(labels, TH_REGRESSION))
        return TH_OK;
    th_data_metric *metrics = th_arena_alloc(arena, (3 + CLASS_METRICS * (size_t)labels->count) *
                                                        sizeof *metrics),
                   *next = metrics;
    if (!metrics)
        return th_out_of_memory(error);
    if (labels_are(labels, TH_MULTI_LABEL))
        next++->name = "accuracy";
    next++->name = "f1";
    for (int i = 0; i < labels->count; i++) {
        next++->name = th_arena_printf(arena, "precision/%s", labels->names[i]);
        next++->name = th_arena_printf(arena, "recall/%s", labels->names[i]);
        next++->name = th_arena_printf(arena, "support/%s", labels->names[i]);
    }
    if (results->two_sets) {
        next++->name = "accuracy_matched";
        next++->name = "accuracy_mismatched";
    }
    info->metrics = metrics;
    info->metric_count = (int)(next - metrics);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static double ratio(double part, double whole)
{
    return whole == 0 ? 0 : part / whole;
}

/* Adds one target's share of mse, mae and pearson. The moments are Welford's. */
static void score_target(const struct results *r, int target, double *values)
{
    double n = 0, squares = 0, distances = 0, mean_x = 0, mean_y = 0, xx = 0, yy = 0, xy = 0;
    for (const struct outcome *o = r->outcomes; o < r->outcomes + r->count; o++) {
        if (!o->observed)
            continue;
        double x = o->logits[target], y = o->targets[target], dx = x - mean_x, dy = y - mean_y;
        squares += (x - y) * (x - y);
        distances += fabs(x - y);
        mean_x += dx / ++n;
        mean_y += dy / n;
        xx += dx * (x - mean_x);
        yy += dy * (y - mean_y);
        xy += dx * (y - mean_y);
    }
    values[0] += ratio(squares, n) / r->labels->count;
    values[1] += ratio(distances, n) / r->labels->count;
    values[2] += ratio(xy, sqrt(xx * yy)) / r->labels->count;
}

/* Returns the share of the rows that have all their labels right. */
static double count_outcomes(const struct results *r, struct tally *tallies)
{
    bool single = labels_are(r->labels, TH_SINGLE_LABEL);
    double rows = 0, exact = 0;
    for (const struct outcome *o = r->outcomes; o < r->outcomes + r->count; o++) {
        if (!o->observed)
            continue;
        int best = likeliest(o->logits, r->labels->count), wrong = 0;
        for (int i = 0; i < r->labels->count; i++) {
            bool is = single ? i == (int)o->targets[0] : o->targets[i] == 1,
                 predicted = single ? i == best : o->logits[i] > 0;
            tallies[i].support += is;
            tallies[i].predicted += predicted;
            tallies[i].right += is && predicted;
            wrong += is != predicted;
        }
        exact += wrong == 0;
        rows++;
    }
    return ratio(exact, rows);
}

static double set_accuracy(const struct results *r, bool mismatched)
{
    double rows = 0, right = 0;
    for (const struct outcome *o = r->outcomes; o < r->outcomes + r->count; o++) {
        if (!o->observed || o->mismatched != mismatched)
            continue;
        right += likeliest(o->logits, r->labels->count) == (int)o->targets[0];
        rows++;
    }
    return ratio(right, rows);
}

static void score_labels(const struct results *r, struct tally *tallies, double *values)
{
    double accuracy = count_outcomes(r, tallies), f1 = 0, classes = 0;
    bool multiple = labels_are(r->labels, TH_MULTI_LABEL);
    if (multiple)
        *values++ = accuracy;
    for (int i = 0; i < r->labels->count; i++) {
        struct tally *t = &tallies[i];
        double *own = &values[1 + CLASS_METRICS * i];
        own[0] = ratio((double)t->right, (double)t->predicted);
        own[1] = ratio((double)t->right, (double)t->support);
        own[2] = (double)t->support;
        f1 += ratio(2 * (double)t->right, (double)(t->support + t->predicted));
        classes += multiple || t->support + t->predicted > 0;
    }
    values[0] = ratio(f1, classes);
    for (int set = 0; r->two_sets && set < 2; set++)
        values[1 + CLASS_METRICS * r->labels->count + set] = set_accuracy(r, set == 1);
}

th_status results_score(const th_host *host, const struct results *r, double *values,
                        th_error *error)
{
    if (labels_are(r->labels, TH_REGRESSION)) {
        values[0] = values[1] = values[2] = 0;
        for (int i = 0; i < r->labels->count; i++)
            score_target(r, i, values);
        return TH_OK;
    }
    struct tally *tallies = calloc((size_t)r->labels->count, sizeof *tallies);
    if (!tallies)
        return th_out_of_memory(error);
    score_labels(r, tallies, values);
    th_status status =
        labels_are(r->labels, TH_SINGLE_LABEL) ? figure_attach(host, r, tallies, error) : TH_OK;
    free(tallies);
    return status;
}

void results_forget(struct results *results)
{
    for (int64_t i = 0; i < results->count; i++)
        results->outcomes[i].observed = false;
}

static bool all_integers(const th_labels *labels)
{
    bool all = true;
    for (int i = 0; all && i < labels->count; i++) {
        json_t *value = json_loads(labels->names[i], JSON_DECODE_ANY, NULL);
        all = json_is_integer(value);
        json_decref(value);
    }
    return all;
}

static const char *result_name(const th_labels *labels)
{
    return labels_are(labels, RERANKING) ? "score" : "label";
}

/* Null if memory has run out or an output is not a number. */
static json_t *prediction(const th_labels *labels, bool integers, const float *logits)
{
    bool single = labels_are(labels, TH_SINGLE_LABEL), values = labels_are_numbers(labels);
    int best = likeliest(logits, labels->count), failed = 0;
    json_t *chosen = json_array(), *probabilities = values ? NULL : json_object();
    double total = 0;
    for (int i = 0; i < labels->count; i++)
        total += exp((double)logits[i] - logits[best]);
    for (int i = 0; i < labels->count; i++) {
        const char *name = labels->names[i];
        double logit = logits[i],
               share = single ? exp(logit - logits[best]) / total : 1 / (1 + exp(-logit));
        if (values || (single ? i == best : logit > 0))
            failed |=
                json_array_append_new(chosen, values     ? json_real(logit)
                                              : integers ? json_integer(strtoll(name, NULL, 10))
                                                         : json_string(name));
        if (!values)
            failed |= json_object_set_new(probabilities, name, json_real(share));
    }
    bool one = single || (values && labels->count == 1);
    json_t *line = failed ? NULL
                          : json_pack("{s:O, s:O*}", result_name(labels),
                                      one ? json_array_get(chosen, 0) : chosen, "probabilities",
                                      probabilities);
    json_decref(chosen);
    json_decref(probabilities);
    return line;
}

static th_status cannot_predict(int64_t row, th_error *error)
{
    return th_fail(error, TH_FAILED,
                   "row %lld: the model's output is not finite, or memory has run out",
                   (long long)row + 1);
}

th_status results_predict(const struct results *r, FILE *stream, th_error *error)
{
    bool integers = all_integers(r->labels);
    for (int64_t i = 0; i < r->count; i++) {
        json_t *line = prediction(r->labels, integers, r->outcomes[i].logits);
        char *text = line ? th_json_text(line, JSON_REAL_PRECISION(7)) : NULL;
        json_decref(line);
        if (!text)
            return cannot_predict(i, error);
        print_json_text(text, stream);
        fputc('\n', stream);
        free(text);
    }
    return TH_OK;
}

/* To the digits that a line of JSON has. */
static json_t *number_cell(const json_t *number)
{
    return json_sprintf("%.7g", json_real_value(number));
}

th_status results_cells(const void *results, int64_t row, json_t **cells, th_error *error)
{
    const struct results *r = results;
    const th_labels *labels = r->labels;
    bool values = labels_are_numbers(labels);
    json_t *line = prediction(labels, false, r->outcomes[row].logits),
           *label = json_object_get(line, result_name(labels)),
           *probabilities = json_object_get(line, "probabilities");
    *cells = json_object();
    int failed = !line;
    if (!values || labels->count == 1)
        failed |= json_object_set_new(*cells, result_name(labels),
                                      values ? number_cell(label) : json_incref(label));
    for (int i = 0; !failed && (!values || labels->count > 1) && i < labels->count; i++) {
        const char *name = labels->names[i];
        json_t *heading = json_sprintf("%s/%s", values ? "label" : "probability", name);
        failed = json_object_set_new(*cells, json_string_value(heading),
                                     number_cell(values ? json_array_get(label, (size_t)i)
                                                        : json_object_get(probabilities, name)));
        json_decref(heading);
    }
    json_decref(line);
    if (failed)
        json_decref(*cells);
    return failed ? cannot_predict(row, error) : TH_OK;
}
