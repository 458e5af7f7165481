/* Progress: a bar on a terminal, and otherwise the Model Zoo's lines. run.log has the lines. */
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/reporter.h>
#include <trainhost/system.h>
#include <trainhost/text.h>

#define SECONDS_BETWEEN_REDRAWS 0.1

enum { LINE_BYTES = 512, WIDEST_BAR = 30, NARROWEST_BAR = 5, WIDE_WINDOW = 100 };

struct th_reporter {
    const th_host *host;
    const th_run_info *run;
    double drawn_at;
};

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    if (!(*reporter = malloc(sizeof **reporter)))
        return th_out_of_memory(error);
    **reporter = (th_reporter){host, run, 0};
    return TH_OK;
}

static th_status close_reporter(th_reporter *r, th_error *error)
{
    (void)error;
    r->host->show_status("");
    free(r);
    return TH_OK;
}

static void write_log(const th_reporter *r, const char *line, bool to_console)
{
    if (to_console)
        r->host->log(TH_INFO, "%s", line);
    else
        r->host->record(line);
}

static void add_metric(th_path *line, th_named_number metric)
{
    *line =
        th_path_of("%s%s%s=%.6g", line->text, *line->text ? ", " : "", metric.name, metric.value);
}

static void write_line(const th_reporter *r, const th_progress *p, bool to_console)
{
    char where[96], extras[160] = "", tokens[64] = "";
    if (p->evaluating)
        snprintf(where, sizeof where, "GlobalStep=%lld, Batch=%lld", (long long)p->step,
                 (long long)p->done);
    else
        snprintf(where, sizeof where, "Step=%lld", (long long)p->step);
    /* What the Model Zoo's line lacks comes after all that it has, for the scripts that parse it.
     */
    if (p->tokens_per_sec > 0)
        snprintf(tokens, sizeof tokens, ", Tokens=%.0f tokens/sec", p->tokens_per_sec);
    if (!p->evaluating)
        snprintf(extras, sizeof extras, ", Compute=%.4g TFLOP/s, Epoch=%.2f, LR=%.3g%s",
                 p->tflops_per_sec, p->epoch, p->learning_rate, tokens);
    th_path line = th_path_of(
        "| %s Device=%.64s, %s, Loss=%.5f, Rate=%.2f samples/sec, GlobalRate=%.2f samples/sec%s",
        p->evaluating ? "Eval" : "Train", r->run->target, where, p->loss, p->samples_per_sec,
        p->mean_samples_per_sec, extras);
    for (int i = 0; i < p->metric_count; i++)
        add_metric(&line, p->metrics[i]);
    write_log(r, line.text, to_console);
}

static th_text time_left(const th_progress *p)
{
    double estimate = (double)(p->total - p->done) / p->mean_steps_per_sec + 0.5;
    long long seconds = estimate < 1e12 ? (long long)estimate : 0;
    th_text result;
    if (seconds >= 3600)
        snprintf(result.text, sizeof result.text, "%lld:%02lld:%02lld", seconds / 3600,
                 seconds / 60 % 60, seconds % 60);
    else
        snprintf(result.text, sizeof result.text, "%lld:%02lld", seconds / 60, seconds % 60);
    return result;
}

static th_text speed(const th_progress *p)
{
    bool tokens = p->mean_tokens_per_sec > 0;
    double rate = tokens ? p->mean_tokens_per_sec : p->mean_samples_per_sec;
    double scale = rate >= 999500 ? 1e6 : rate >= 999.5 ? 1e3 : 1;
    th_text result;
    snprintf(result.text, sizeof result.text, "%.3g%s %s/s", rate / scale,
             scale == 1e6   ? "M"
             : scale == 1e3 ? "k"
                            : "",
             tokens ? "tokens" : "samples");
    return result;
}

/* The objective's first metric is its main one. */
static th_path figures_of(const th_progress *p, const char *gap)
{
    th_path training = th_path_of("epoch %.2f%slr %.2g%s", p->epoch, gap, p->learning_rate, gap);
    th_path metric = {""};
    if (p->metric_count)
        metric = th_path_of("%s %.3g%s", p->metrics[0].name, p->metrics[0].value, gap);
    return th_path_of("%lld/%lld%sloss %.4f%s%s%s%s%s%s left", (long long)p->done,
                      (long long)p->total, gap, p->loss, gap, metric.text,
                      p->evaluating ? "" : training.text, speed(p).text, gap, time_left(p).text);
}

/* The line must not wrap, or it could not be drawn over. In a narrow window the gaps shrink, and
 * then the bar gives way to the figures. */
static void draw_bar(const th_reporter *r, const th_progress *p, int columns)
{
    int64_t room = columns - (int)strlen("train [] ") - 1;
    th_path figures = figures_of(p, columns >= WIDE_WINDOW ? "  " : " ");
    int64_t width = th_min(WIDEST_BAR, room - (int64_t)strlen(figures.text));
    char bar[WIDEST_BAR + 1] = "";
    for (int i = 0; i < width; i++)
        bar[i] = (i + 1) * p->total <= p->done * width ? '#' : '-';
    const char *doing = p->evaluating ? "eval" : "train";
    th_path line = width >= NARROWEST_BAR ? th_path_of("%-5s [%s] %s", doing, bar, figures.text)
                                          : th_path_of("%-5s %s", doing, figures.text);
    line.text[th_min(columns - 1, LINE_BYTES)] = '\0';
    r->host->show_status(line.text);
}

static void on_progress(th_reporter *r, const th_progress *p)
{
    bool redraws = th_seconds() - r->drawn_at >= SECONDS_BETWEEN_REDRAWS;
    int columns = redraws || p->logged ? r->host->terminal_width() : 0;
    bool ends = p->done == p->total;
    if (p->logged) /* the last line of the training stays on a terminal too */
        write_line(r, p, columns == 0 || (ends && !p->evaluating));
    if (ends)
        r->host->show_status("");
    else if (redraws && columns > 0)
        draw_bar(r, p, columns);
    if (redraws || ends) /* after an evaluation, the training's bar comes back at once */
        r->drawn_at = ends ? 0 : th_seconds();
}

/* A line for each class. On a terminal they would soon bury all else, so there the evaluations in
 * the middle of a training leave them to run.log. */
static void write_classes(const th_reporter *r, const th_evaluation *result)
{
    bool to_console =
        result->standalone || result->step == r->run->end_step || r->host->terminal_width() == 0;
    th_path line = {""};
    for (int i = 0; i < result->metric_count; i++) {
        const char *class = strchr(result->metrics[i].name, '/');
        const char *next =
            i + 1 < result->metric_count ? strchr(result->metrics[i + 1].name, '/') : NULL;
        if (!class)
            continue;
        add_metric(&line, result->metrics[i]);
        if (next && strcmp(class, next) == 0)
            continue;
        write_log(r, th_path_of("  %s", line.text).text, to_console);
        line.text[0] = '\0';
    }
}

static th_status on_evaluation(th_reporter *r, const th_evaluation *result, th_error *error)
{
    (void)error;
    th_path metrics = {""};
    for (int i = 0; i < result->metric_count; i++)
        if (!strchr(result->metrics[i].name, '/'))
            add_metric(&metrics, result->metrics[i]);
    r->host->log(
        TH_INFO, "Evaluation at global step %lld%s: %s%s (%sdata: %s, %lld sample(s); weights: %s)",
        (long long)result->step,
        result->set_count > 1 ? th_path_of(" on set %d", result->set).text : "", metrics.text,
        result->on_training_data ? " (on training data)" : "", result->baseline ? "baseline; " : "",
        result->data, (long long)result->samples, result->weights);
    write_classes(r, result);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "progress",
         .summary = "Shows progress on the console."},
        .open = open_reporter,
        .close = close_reporter,
        .evaluation = on_evaluation,
        .progress = on_progress,
    };
    return &table.plugin;
}
