/* Telling what the compiler made of a job. */
#ifndef BACKENDS_WSE_REPORT_H
#define BACKENDS_WSE_REPORT_H

#include "../sim/description.h"
#include "compiler.h"

#include <trainhost/backend.h>

/* Of all the candidates that the core has had compiled, which differ in their micro-batches. */
struct history {
    bool searched;     /* the cache lacked one */
    int most_replicas; /* that fit with any, if those asked for do not */
};

struct account {
    const struct description *description;
    const struct request *request;
    struct compiled *compiled; /* its arena holds the report's texts */
    struct history history;
};

/* All but what the job costs the host. */
th_status fill_report(struct account account, th_compile_report *report, th_error *error);
th_status explain_plan(struct account account, const th_host *host, th_trace *trace,
                       th_error *error);

/* The share of the kernel's PE time that is work, while it has them. */
double kernel_utilisation(const struct plan *plan, int kernel);

/* The samples a second, if a batch takes this long; a dash if it takes no time. */
th_text rate_text(const struct plan *plan, double seconds);

/* For attach_drawing, whose context is a plan that fits. The first needs a pipelined one. */
void draw_wafer(FILE *svg, const void *context);
void draw_kernels(FILE *html, const void *context);

#endif
