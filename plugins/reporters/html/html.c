/* report.html: one page, with no scripts and nothing fetched. Its curves come from metrics.jsonl,
 * so they cover earlier runs in the folder too. */
#include "load_map.h"
#include "tables.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/experts.h>
#include <trainhost/files.h>
#include <trainhost/reporter.h>
#include <trainhost/system.h>

/* A page takes longer as metrics.jsonl grows, so the pause grows with it. */
enum { SECONDS_BETWEEN_PAGES = 60, PAUSE_PER_SECOND_OF_WORK = 100 };
enum { LOAD_PERIODS = 10 }; /* in a run */

struct th_reporter {
    const th_run_info *run;
    double due; /* when the next page is */
    struct history history;
    struct load_map load;
};

static const char page_start[] =
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
    "<meta name='viewport' content='width=device-width'><title>trainhost report</title><style>\n"
    ":root{color-scheme:light dark}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:800px;margin:2em auto;padding:0 1em}\n"
    "h1{font-size:1.5em;overflow-wrap:anywhere}h2{font-size:1.05em;margin:1.6em 0 0}\n"
    "th{text-align:left;font-weight:400;opacity:.7;padding-right:2em;vertical-align:top;white-"
    "space:nowrap}\n"
    ".wide{overflow-x:auto}.figures{font-size:14px;border-collapse:collapse;font-variant-numeric:"
    "tabular-nums}\n"
    ".figures td,.figures th{text-align:right;padding:.15em .45em;border-bottom:1px solid #8883}\n"
    ".figures th:first-child,.figures .text{text-align:left;white-space:normal}\n"
    ".figures .text{overflow-wrap:anywhere}\n"
    ".figures th[colspan]{text-align:center;white-space:normal;overflow-wrap:anywhere}\n"
    ".legend{font-size:13px;margin:.2em 0}.legend>span{margin-right:1.2em;overflow-wrap:anywhere}\n"
    "pre{overflow-x:auto;font-size:13px}svg{width:100%}svg text{font-size:12px;fill:currentColor}\n"
    ".map rect{stroke:#8883;stroke-width:.5}\n"
    ".grid{stroke:#8884}.best{stroke:#888;stroke-dasharray:3 3}\n"
    "polyline{fill:none;stroke-width:1.5;stroke:var(--c)}circle.train,circle.eval,circle.other{"
    "fill:var(--c)}\n"
    ".legend span span{color:var(--c)}.train{--c:#4c8dd6}.eval{--c:#e08a3c}\n"
    ".c0{--c:#3a9d6e}.c1{--c:#a569bd}.c2{--c:#d1495b}.c3{--c:#8c6d46}.c4{--c:#17a2b8}.c5{--c:#888}"
    "\n"
    "</style></head><body>\n";

static void write_row(FILE *html, const char *name, const char *text)
{
    fprintf(html, "<tr><th>%s<td>", name);
    write_escaped(html, text);
    fputc('\n', html);
}

static void write_last_step(FILE *html, json_t *line)
{
    fputs("<h2>Last logged step</h2>\n<div class='wide'><table class='figures'>\n<tr>", html);
    const char *key;
    json_t *value;
    json_object_foreach (line, key, value) {
        if (json_is_number(value)) {
            fputs("<th>", html);
            write_escaped(html, key);
        }
    }
    const char *cell = "\n<tr><td class='text'>";
    json_object_foreach (line, key, value) {
        if (json_is_number(value)) {
            fprintf(html, "%s%.*g", cell, json_is_integer(value) ? 15 : 5,
                    json_number_value(value));
            cell = "<td>";
        }
    }
    fputs("\n</table></div>\n", html);
}

static void write_summary(FILE *html, const th_run_info *run, const struct history *h)
{
    fputs("<table>\n", html);
    write_row(html, "Model",
              th_path_of("%s, %s", run->model,
                         th_parameters_text(run->parameters, run->active_parameters).text)
                  .text);
    write_row(html, "Backend",
              th_path_of("%s, %s", run->backend, run->device ? run->device : "").text);
    if (*h->best_metric.text)
        write_row(html, "Best checkpoint",
                  th_path_of("checkpoint_best.mdl, of step %lld, with %s %.5g: the one that "
                             "generate, predict and export use",
                             (long long)h->best_step, h->best_metric.text, h->best_value)
                      .text);
    else if (h->last_step)
        write_row(html, "Best checkpoint",
                  "none is kept, so generate, predict and export use the newest");
    fputs("</table>\n", html);
    write_validation_table(html, h);
    write_others_table(html, h);
    if (h->last_step)
        write_last_step(html, h->last_step);
}

/* A lone evaluation by another command is left to the table. */
static bool is_drawn(const struct series *series)
{
    return series->count > (flag_in(series->last, "standalone") ? 1 : 0);
}

static void widen(struct steps *steps, const struct curve *curve)
{
    if (curve->count == 0)
        return;
    steps->first = th_min(steps->first, curve->first_step);
    steps->last = th_max(steps->last, curve->last_step);
}

static void write_metric_chart(FILE *html, const struct history *h, int metric, struct steps steps)
{
    static const char *const styles[MOST_SERIES] = {"other c0", "other c1", "other c2",
                                                    "other c3", "other c4", "other c5"};
    struct trace traces[1 + MOST_SERIES] = {{&h->loss, "train", "training"}};
    th_path labels[MOST_SERIES];
    int count = metric == 0;
    for (int i = 0; i < MOST_SERIES; i++) {
        const struct series *series = &h->series[i];
        if (!is_drawn(series))
            continue;
        bool validates = series == h->validation;
        const char *origin = flag_in(series->last, "standalone") ? "saved checkpoints"
                             : validates                         ? "validation"
                                                                 : "other evaluation";
        labels[i] = th_path_of("%s: %s", origin, describe_data(series->last).text);
        traces[count++] = (struct trace){&series->curves[metric], validates ? "eval" : styles[i],
                                         labels[i].text, true};
    }
    chart_write(html, metric ? th_path_of("Evaluation %s", h->charted[metric]).text : "Loss",
                traces, count, steps, false);
}

static void write_charts(FILE *html, const struct history *h)
{
    struct steps steps = {INT64_MAX, 0, *h->best_metric.text ? h->best_step : -1};
    widen(&steps, &h->loss);
    for (int i = 0; i < MOST_SERIES; i++)
        for (int metric = 0; is_drawn(&h->series[i]) && metric < h->charted_count; metric++)
            widen(&steps, &h->series[i].curves[metric]);
    for (int i = 0; i < h->charted_count; i++)
        write_metric_chart(html, h, i, steps);
    for (int i = 0; i < h->step_metric_count; i++)
        chart_write(html, th_path_of("Training %s", h->step_metrics[i].name.text).text,
                    &(struct trace){&h->step_metrics[i].curve, "train"}, 1, steps, false);
    chart_write(html, "Samples a second", &(struct trace){&h->speed, "train"}, 1, steps, true);
    chart_write(html, "Learning rate", &(struct trace){&h->rate, "train"}, 1, steps, true);
    struct trace load[] = {{&h->busiest_expert, "c2", "busiest expert of any layer"},
                           {&h->idlest_expert, "train", "idlest"}};
    chart_write(html, "Experts' load, as a multiple of an even share", load, TH_COUNT(load), steps,
                true);
}

static void write_figure(FILE *html, const th_attachment *figure)
{
    fputs("<h2>", html);
    write_escaped(html, figure->title);
    fputs("</h2>\n<p class='legend'>", html);
    write_escaped(html, figure->caption);
    fprintf(html, "</p>\n%s\n", figure->html);
}

static void write_params(FILE *html, const th_config *params)
{
    char *text = NULL;
    size_t length = 0;
    FILE *yaml = open_memstream(&text, &length);
    if (!yaml)
        return;
    th_config_write_yaml(params, yaml);
    fclose(yaml);
    fputs("<h2>Params</h2>\n<pre>", html);
    write_escaped(html, text);
    fputs("</pre>\n", html);
    free(text);
}

static void write_page(FILE *html, const th_run_info *run, const struct history *h,
                       const struct load_map *load)
{
    fprintf(html, "%s<h1>", page_start);
    write_escaped(html, run->model_dir);
    fputs("</h1>\n", html);
    write_summary(html, run, h);
    write_charts(html, h);
    load_map_write(html, load);
    write_class_table(html, h);
    for (const th_attachment *figure = run->attachments; figure; figure = figure->next)
        write_figure(html, figure);
    write_params(html, run->params);
    fputs("</body></html>\n", html);
}

static th_status write_report(th_reporter *r, th_error *error)
{
    th_draft page;
    double started = th_seconds();
    TH_TRY(th_draft_open(&page, th_path_of("%s/report.html", r->run->model_dir).text, error));
    history_read(&r->history, r->run->model_dir);
    write_page(page.stream, r->run, &r->history, &r->load);
    history_free(&r->history);
    double now = th_seconds();
    r->due = now + SECONDS_BETWEEN_PAGES + PAUSE_PER_SECOND_OF_WORK * (now - started);
    return th_draft_commit(&page, error);
}

static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    (void)host;
    if (!(*reporter = calloc(1, sizeof **reporter)))
        return th_out_of_memory(error);
    (*reporter)->run = run;
    (*reporter)->load.period = th_max(1, (run->end_step - run->first_step) / LOAD_PERIODS);
    (*reporter)->due = th_seconds() + SECONDS_BETWEEN_PAGES;
    return TH_OK;
}

static th_status close_reporter(th_reporter *r, th_error *error)
{
    th_status status = write_report(r, error);
    load_map_free(&r->load);
    free(r);
    return status;
}

static void on_progress(th_reporter *r, const th_progress *progress)
{
    if (progress->expert_load)
        load_map_add(&r->load, progress->step, progress->expert_load);
}

/* So that a long run has a page before it ends. */
static th_status on_checkpoint(th_reporter *r, const char *path, int64_t step, th_error *error)
{
    (void)path, (void)step;
    return th_seconds() < r->due ? TH_OK : write_report(r, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "html",
         .summary = "Writes report.html."},
        .open = open_reporter,
        .close = close_reporter,
        .checkpoint = on_checkpoint,
        .progress = on_progress,
        .describes_whole_run = true,
    };
    return &table.plugin;
}
