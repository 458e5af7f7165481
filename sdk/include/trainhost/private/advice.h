/* What to tell the user of a compiled job: the settings that would make it fit its device, and
 * the speed that a simulator models for it. */
#ifndef TRAINHOST_PRIVATE_ADVICE_H
#define TRAINHOST_PRIVATE_ADVICE_H

#include <trainhost/private/device.h>
#include <trainhost/private/packing.h>
#include <trainhost/private/sharing.h>
#include <trainhost/reporter.h>

/* True too if nothing was compiled. */
static inline bool th_job_fits(const th_compile_report *report)
{
    return report->peak_bytes <= report->limit_bytes;
}

/* The memory that a compiled job needs, as a multiple of what there is. */
static inline double th_job_fullness(const th_compile_report *report)
{
    return (double)report->peak_bytes / (double)th_max(1, report->limit_bytes);
}

static inline bool th_is_modelled(const th_compile_report *report)
{
    return report->modelled.batch_seconds > 0;
}

/* ---- A job that does not fit */

/* One of its inputs. */
typedef struct th_input_size {
    th_text section;
    bool training;
    int64_t fixed_rows;        /* the micro-batch on each device, or 0 if it is `auto` */
    int64_t longest;           /* row */
    bool is_pretokenized;      /* so its rows cannot be made shorter */
    const th_lengths *lengths; /* null unless rows are packed */
} th_input_size;

/* The same job under other settings. */
typedef struct th_variant {
    th_config *keys;               /* a map from dotted paths to their new values */
    int64_t length;                /* the longest that any input's rows may be */
    int64_t train_rows, eval_rows; /* the largest that a fixed micro-batch may be */
    bool rough;                    /* of packed rows, only the largest size need be compiled */
} th_variant;

typedef struct th_misfit {
    const th_compile_report *report;
    const th_config *root; /* the params */
    const th_input_size *inputs;
    int input_count;
    th_sharing sharing;
    bool trains, recomputes;
    bool has_params_file; /* without one, only the backend's settings are offered */
    bool may_shorten, may_add_replicas, may_add_lora;
    bool may_quantize, may_change_state_bits;
    /* Compiles a variant, and gives its th_job_fullness; or HUGE_VAL if it cannot be compiled. */
    double (*fullness)(const struct th_misfit *job, const th_variant *variant);
    const void *context;
} th_misfit;

/* What to do, in words. Each setting that it names was tried, and did make the job fit. Check the
 * arena's `failed` afterwards. */
TH_API const char *th_find_remedy(th_arena *arena, const th_misfit *job);

/* ---- A simulated device. Its figures are always called modelled, and this host's measured. */

/* Refuses a simulation that so many processes cannot compute in this host's memory. */
TH_API th_status th_check_host_memory(const th_compile_report *report, int processes,
                                      th_error *error);
/* Has the backend explain the job, and logs what it models and, if the job `runs`, what simulating
 * will cost. Its trace goes under the folder `reports`, unless that is null. */
TH_API th_status th_explain_job(const th_host *host, const struct device *device,
                                const th_compilation *job, bool runs, const char *reports,
                                th_error *error);
/* The closing line of a run that took `seconds` on this host. */
TH_API void th_log_both_rates(const th_host *host, const th_compilation *job, int64_t samples,
                              double seconds);

#endif
