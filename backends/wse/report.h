/* Telling what the compiler made of a job. */
#ifndef BACKENDS_WSE_REPORT_H
#define BACKENDS_WSE_REPORT_H

#include "../common/sim/description.h"
#include "compiler.h"

#include <trainhost/backend.h>
#include <trainhost/files.h>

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

/* ---- Figures of a plan */

extern const char *const mode_names[MODES];

th_path reason_for_mode(struct account account);
/* Null if published runs cover the job. */
const char *why_unvalidated(struct account account);

const th_workload *workload_of(const struct plan *plan);
int replicas_of(const struct plan *plan);
/* Of one wafer. */
int64_t active_pes(const struct plan *plan);
/* The share of their time that is work. */
double utilisation(const struct plan *plan);
/* The share of the kernel's PE time that is work, while it has them. */
double kernel_utilisation(const struct plan *plan, int kernel);

/* The samples a second, if a batch takes this long; a dash if it takes no time. */
th_text rate_text(const struct plan *plan, double seconds);

/* For attach_drawing, whose context is a plan that fits. The first needs a pipelined one. */
void draw_wafer(FILE *svg, const void *context);
void draw_kernels(FILE *html, const void *context);

#endif
