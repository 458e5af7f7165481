/* Sorting the lines of metrics.jsonl into curves. */
#include "history.h"

#include "../expert_load.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/safetensors.h>

/* The tasks' main metrics. */
static const char *const usual_metrics[CHARTED_METRICS - 1] = {
    "loss",     "accuracy", "f1",          "exact_match", "pearson",
    "spearman", "f1_score", "ndcg@10",     "reward",      "reward_accuracy",
    "acc",      "acc_norm", "number_match"};

int64_t integer_in(const json_t *line, const char *key)
{
    return th_max(0, json_integer_value(json_object_get(line, key)));
}

const char *text_in(const json_t *line, const char *key)
{
    const char *text = json_string_value(json_object_get(line, key));
    return text ? text : "";
}

bool flag_in(const json_t *line, const char *key)
{
    return json_is_true(json_object_get(line, key));
}

static void keep(json_t **place, json_t *line)
{
    json_decref(*place);
    *place = json_incref(line);
}

static void plot(struct curve *curve, const json_t *line, const char *key)
{
    const json_t *value = json_object_get(line, key);
    if (json_is_number(value))
        curve_add(curve, integer_in(line, "step"), json_number_value(value));
}

/* Release 0.1 wrote no series, so its lines are told apart by their sets and sizes. */
bool same_series(const json_t *a, const json_t *b)
{
    return strcmp(text_in(a, "series"), text_in(b, "series")) == 0 &&
           integer_in(a, "samples") == integer_in(b, "samples") &&
           integer_in(a, "set") == integer_in(b, "set");
}

/* A new series takes the slot of the shortest. */
static struct series *series_of(struct history *h, const json_t *line)
{
    struct series *shortest = &h->series[h->validation == h->series];
    for (struct series *s = h->series; s < h->series + MOST_SERIES; s++) {
        if (s->last && same_series(s->last, line))
            return s;
        if (s != h->validation && s->count < shortest->count)
            shortest = s;
    }
    json_decref(shortest->last);
    return memset(shortest, 0, sizeof *shortest);
}

static void forget_other(struct history *h, int index)
{
    json_decref(h->others[index]);
    for (h->other_count--; index < h->other_count; index++)
        h->others[index] = h->others[index + 1];
}

/* Of the training's later sets, only the latest result is listed. */
static void list_other(struct history *h, json_t *line)
{
    for (int i = h->other_count - 1; i >= 0 && !flag_in(line, "standalone"); i--)
        if (integer_in(line, "set") > 0 && same_series(h->others[i], line))
            forget_other(h, i);
    if (h->other_count == MOST_OTHERS) {
        forget_other(h, 0);
        h->others_left_out++;
    }
    h->others[h->other_count++] = json_incref(line);
}

/* A training evaluates each step once, so a line of release 0.1 that goes back is another run's. */
static bool is_validation(const struct history *h, const json_t *line)
{
    bool goes_back = h->validation && !json_object_get(line, "series") &&
                     integer_in(line, "step") <= integer_in(h->validation->last, "step");
    return !flag_in(line, "standalone") && integer_in(line, "set") == 0 && !goes_back;
}

static void take_evaluation(struct history *h, json_t *line)
{
    int64_t step = integer_in(line, "step");
    bool validates = is_validation(h, line);
    struct series *series = series_of(h, line);
    if (!series->last || step > integer_in(series->last, "step")) {
        for (int i = 0; i < h->charted_count; i++)
            plot(&series->curves[i], line, h->charted[i]);
        keep(&series->last, line);
        series->count++;
    }
    if (!validates) {
        list_other(h, line);
        return;
    }
    h->validation = series;
    if (flag_in(line, "baseline"))
        keep(&h->baseline, line);
    else if (*h->best_metric.text && step == h->best_step)
        keep(&h->best, line);
}

static void plot_step_metric(struct history *h, const json_t *line, const char *key)
{
    static const char *const common[] = {"mode",         "step",       "loss",
                                         "lr",           "grad_norm",  "samples_per_sec",
                                         BUSIEST_EXPERT, IDLEST_EXPERT};
    for (int i = 0; i < TH_COUNT(common); i++)
        if (strcmp(key, common[i]) == 0)
            return;
    int slot = 0;
    while (slot < h->step_metric_count && strcmp(h->step_metrics[slot].name.text, key) != 0)
        slot++;
    if (slot == STEP_METRICS)
        return;
    struct step_metric *metric = &h->step_metrics[slot];
    if (slot == h->step_metric_count) {
        snprintf(metric->name.text, sizeof metric->name.text, "%s", key);
        h->step_metric_count++;
    }
    plot(&metric->curve, line, key);
}

static void take_step(struct history *h, json_t *line)
{
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value)
        plot_step_metric(h, line, key);
    plot(&h->loss, line, "loss");
    plot(&h->speed, line, "samples_per_sec");
    plot(&h->rate, line, "lr");
    plot(&h->busiest_expert, line, BUSIEST_EXPERT);
    plot(&h->idlest_expert, line, IDLEST_EXPERT);
    keep(&h->last_step, line);
}

/* The file is asked, since it is what generate and export will take. */
static void read_best(struct history *h, const char *model_dir)
{
    th_safetensors file;
    th_path path = th_path_of("%s/checkpoint_best.mdl", model_dir);
    if (th_safetensors_open(&file, path.text, &(th_error){0}) == TH_OK) {
        const char *metric = th_safetensors_metadata(&file, "best_metric"),
                   *value = th_safetensors_metadata(&file, "best_value"),
                   *step = th_safetensors_metadata(&file, "step");
        if (metric && value && step) {
            snprintf(h->best_metric.text, sizeof h->best_metric.text, "%s", metric);
            h->best_value = strtod(value, NULL);
            h->best_step = strtoll(step, NULL, 10);
        }
    }
    th_safetensors_close(&file);
}

static void choose_charts(struct history *h)
{
    const char *best = h->best_metric.text;
    h->charted[h->charted_count++] = usual_metrics[0];
    if (*best && strcmp(best, usual_metrics[0]) != 0)
        h->charted[h->charted_count++] = best;
    for (int i = 1; i < TH_COUNT(usual_metrics); i++)
        if (strcmp(best, usual_metrics[i]) != 0)
            h->charted[h->charted_count++] = usual_metrics[i];
}

void history_read(struct history *h, const char *model_dir)
{
    memset(h, 0, sizeof *h);
    read_best(h, model_dir);
    choose_charts(h);
    FILE *file = fopen(th_path_of("%s/metrics.jsonl", model_dir).text, "re");
    char *text = NULL;
    size_t capacity = 0;
    while (file && getline(&text, &capacity, file) > 0) {
        json_t *line = json_loads(text, 0, NULL);
        if (strcmp(text_in(line, "mode"), "train") == 0)
            take_step(h, line);
        else if (strcmp(text_in(line, "mode"), "eval") == 0)
            take_evaluation(h, line);
        json_decref(line);
    }
    free(text);
    if (file)
        fclose(file);
}

void history_free(struct history *h)
{
    for (int i = 0; i < MOST_SERIES; i++)
        json_decref(h->series[i].last);
    for (int i = 0; i < h->other_count; i++)
        json_decref(h->others[i]);
    json_decref(h->last_step);
    json_decref(h->baseline);
    json_decref(h->best);
}
