/* Picking a choice from the log-likelihoods, for an evaluation's accuracies and for predictions. */
#include "dataset.h"

#include <math.h>
#include <stdlib.h>
#include <trainhost/json.h>

const th_data_metric choice_metrics[CHOICE_METRICS] = {{"acc"}, {"acc_norm"}};

/* For each metric, the first of the best. acc_norm divides by a choice's length in characters. */
static th_status pick(const th_dataset *d, const struct sample *sample, const float *scores,
                      int picks[CHOICE_METRICS], th_error *error)
{
    double best[CHOICE_METRICS] = {0};
    for (int number = 0; number < sample->choice_count; number++) {
        struct choice choice;
        TH_TRY(samples_choice(d, sample, number, &choice, error));
        double score = scores[number];
        const double values[CHOICE_METRICS] = {
            score, choice.characters ? score / (double)choice.characters : -INFINITY};
        for (int metric = 0; metric < CHOICE_METRICS; metric++)
            if (number == 0 || values[metric] > best[metric]) {
                best[metric] = values[metric];
                picks[metric] = number;
            }
    }
    return TH_OK;
}

th_status results_observe(th_dataset *d, int64_t index, const float *scores, int64_t count,
                          th_error *error)
{
    struct sample sample;
    int picks[CHOICE_METRICS] = {0};
    int64_t bytes = count * (int64_t)sizeof *scores;
    if (d->request.predicting && index * bytes != d->scores.bytes)
        return th_config_fail(error, d->request.params, "shuffle",
                              "would part the lines from their rows; leave it out");
    if (d->request.predicting)
        return spool_add(&d->scores, scores, bytes, error);
    TH_TRY(samples_get(d, index, &sample, error));
    TH_TRY(pick(d, &sample, scores, picks, error));
    for (int metric = 0; metric < CHOICE_METRICS; metric++)
        d->right[metric] += picks[metric] == sample.label;
    d->observed++;
    return TH_OK;
}

th_status results_score(th_dataset *d, double *values, th_error *error)
{
    (void)error;
    for (int metric = 0; metric < CHOICE_METRICS; metric++) {
        values[metric] = (double)d->right[metric] / (double)th_max(1, d->observed);
        d->right[metric] = 0;
    }
    d->observed = 0;
    return TH_OK;
}

/* ---- Predictions */

/* Nine digits read back as the same float. Null if memory has run out. */
static json_t *list_of(const float *scores, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        double rounded = strtod(th_path_of("%.9g", (double)scores[i]).text, NULL);
        if (json_array_append_new(list, json_real(rounded)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static th_status describe(const th_dataset *d, int64_t row, float *scores, void **text,
                          json_t **results, th_error *error)
{
    struct sample sample;
    int picks[CHOICE_METRICS] = {0};
    int64_t bytes = d->sequences * (int64_t)sizeof *scores;
    TH_TRY(samples_get(d, row, &sample, error));
    TH_TRY(spool_read(&d->scores, row * bytes, bytes, scores, error));
    for (int i = 0; i < sample.choice_count; i++)
        if (!isfinite(scores[i]))
            return th_fail(error, TH_FAILED, "row %lld: the model's output is not finite",
                           (long long)row + 1);
    TH_TRY(pick(d, &sample, scores, picks, error));
    TH_TRY(records_read(&d->texts, sample.first_choice + picks[ACC], text, error));
    *results = json_pack("{s:i, s:s, s:i, s:o}", "label", picks[ACC], "choice", (const char *)*text,
                         "label_norm", picks[ACC_NORM], "log_likelihoods",
                         list_of(scores, sample.choice_count));
    return *results ? TH_OK : th_out_of_memory(error);
}

static th_status make_results(const void *dataset, int64_t row, json_t **results, th_error *error)
{
    const th_dataset *d = dataset;
    float *scores = malloc((size_t)d->sequences * sizeof *scores);
    void *text = NULL;
    th_status status =
        scores ? describe(d, row, scores, &text, results, error) : th_out_of_memory(error);
    free(scores);
    free(text);
    return status;
}

th_status results_lines(const th_dataset *d, FILE *stream, th_error *error)
{
    for (int64_t row = 0; row < d->selection.all && !ferror(stream); row++) {
        json_t *results = NULL;
        TH_TRY(make_results(d, row, &results, error));
        char *line = th_json_text(results, JSON_REAL_PRECISION(9));
        json_decref(results);
        if (!line)
            return th_out_of_memory(error);
        print_json_text(line, stream);
        putc('\n', stream);
        free(line);
    }
    return TH_OK;
}

th_status results_sheet(const th_dataset *d, const char *format, FILE *stream, th_error *error)
{
    return sheet_write(&d->sheet, format, make_results, d, stream, error);
}
