/* A progress bar over bytes. */
#include <string.h>
#include <trainhost/progress.h>
#include <trainhost/system.h>

#define SECONDS_BETWEEN_REDRAWS 0.1
#define SECONDS_BETWEEN_LINES 5.0

enum { WIDEST_BAR = 30 };

th_progress_bar th_bar_start(const th_host *host, const char *label, int64_t done, int64_t total)
{
    double now = th_seconds();
    return (th_progress_bar){host, label, total, now, now, done};
}

static th_text figures(const th_progress_bar *bar, int64_t done)
{
    th_text result,
        rate = th_bytes_text((int64_t)((double)(done - bar->first) / (bar->shown - bar->started)));
    if (bar->total > 0)
        snprintf(result.text, sizeof result.text, "%d%% of %.16s, %.16s/s",
                 (int)(th_min(done, bar->total) * 100 / bar->total), th_bytes_text(bar->total).text,
                 rate.text);
    else
        snprintf(result.text, sizeof result.text, "%.16s, %.16s/s", th_bytes_text(done).text,
                 rate.text);
    return result;
}

/* The line must not wrap, or it could not be drawn over. */
static void draw(const th_progress_bar *bar, int64_t done, int columns)
{
    th_text text = figures(bar, done);
    char line[256], marks[WIDEST_BAR + 1] = "";
    int64_t room = columns - (int64_t)(strlen(bar->label) + strlen(text.text) + sizeof " [] ");
    int64_t width = bar->total > 0 ? th_min(WIDEST_BAR, room) : 0;
    for (int64_t i = 0; i < width; i++)
        marks[i] = (i + 1) * bar->total <= done * width ? '#' : '-';
    snprintf(line, (size_t)th_min(columns, sizeof line), "%s [%s] %s", bar->label, marks,
             text.text);
    bar->host->show_status(line);
}

void th_bar_show(th_progress_bar *bar, int64_t done)
{
    double now = th_seconds();
    if (now - bar->shown < SECONDS_BETWEEN_REDRAWS)
        return;
    int columns = bar->host->terminal_width();
    if (!columns && now - bar->shown < SECONDS_BETWEEN_LINES)
        return;
    bar->shown = now;
    if (columns)
        draw(bar, done, columns);
    else
        bar->host->log(TH_INFO, "%s: %s", bar->label, figures(bar, done).text);
}

void th_bar_end(const th_progress_bar *bar)
{
    bar->host->show_status("");
}
