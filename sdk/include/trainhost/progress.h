/* Progress through some bytes: a bar on a terminal, and otherwise a line now and then. */
#ifndef TRAINHOST_PROGRESS_H
#define TRAINHOST_PROGRESS_H

#include <trainhost/plugin.h>

typedef struct th_progress_bar {
    const th_host *host;
    const char *label; /* "Tokenizing" */
    int64_t total;     /* 0 if it is not known */
    double started, shown;
    int64_t first; /* what was done at the start, which the rate leaves out */
    TH_RESERVED(4);
} th_progress_bar;

TH_API th_progress_bar th_bar_start(const th_host *host, const char *label, int64_t done,
                                    int64_t total);
/* Cheap enough to call often, from one thread at a time. */
TH_API void th_bar_show(th_progress_bar *bar, int64_t done);
TH_API void th_bar_end(const th_progress_bar *bar);

#endif
