/* Generating within a run: the samples that an objective makes, and the completions themselves.
 *
 * The lengths of such samples are not known before the step, so their micro-batches are cut by
 * tokens and not by rows. Every micro-batch has all the batch's rows, but only some of the
 * sequences; the others have a length of 0 there. */
#ifndef TRAINHOST_PRIVATE_ROLLOUTS_H
#define TRAINHOST_PRIVATE_ROLLOUTS_H

#include <trainhost/private/feeding.h>
#include <trainhost/private/order.h>
#include <trainhost/private/packing.h>
#include <trainhost/private/scheduler.h>

/* ---- rollouts.c */

/* Gives the tokens of the programs for micro-batches of up to `most` tokens, falling, and returns
 * their count. `sequences` are those of a full batch. */
TH_API int th_rollout_sizes(int64_t most, int64_t sequences, int64_t sizes[MAX_SIZES]);

/* Checks and copies them into `batch`, of which only the fields and `sequences` are set. A sequence
 * may have up to `length` tokens. The message of a fault goes on from the objective's name. */
TH_API th_status th_copy_rollouts(th_arena *arena, const th_rollouts *rollouts, int64_t length,
                                  bool shares_prefixes, th_rows *batch, th_error *error);

/* One process's micro-batches. */
typedef struct th_cuts {
    int64_t count;        /* the same in every process, and at least 1 */
    int64_t *bounds;      /* micro-batch i has the sequences from bounds[i] up to bounds[i + 1] */
    int64_t tokens;       /* of its sequences, each counted whole */
    const int64_t *whole; /* the batch's lengths */
    int64_t *lengths;     /* those of the micro-batch that was selected last */
    int64_t sequences;    /* in either */
} th_cuts;

/* The processes take equal numbers of the sequences that are not empty, and each fills its
 * micro-batches in order, up to `most` tokens. Null for no memory. */
TH_API th_cuts *th_cut_rollouts(th_arena *arena, const th_rows *batch, int64_t most, int rank,
                                int processes);
/* Gives the lengths for a micro-batch, valid until the next call. */
TH_API const int64_t *th_select_cut(const th_cuts *cuts, int64_t number);

/* ---- completions.c */

/* Completions as one block of bytes for another process; null for no memory. Those that are
 * unpacked point into the block. An unfinished one keeps its null text. */
TH_API char *th_pack_completions(th_arena *arena, const th_completion *completions, int64_t count,
                                 int64_t *bytes);
TH_API void th_unpack_completions(const char *block, th_completion *completions, int64_t count);

enum { MOST_SHOWN = 8 };

/* An evaluation's first few completions. The owner sets the first three members, zeroes the rest,
 * and frees the arena. */
typedef struct th_showcase {
    const th_data_table *table;
    th_dataset *dataset;
    const th_data_info *scored; /* null unless the dataset's metrics are wanted */
    th_arena arena;
    int count;
    struct {
        int64_t row;
        const char *prompt, *completion, *answer, *verdict;
    } items[MOST_SHOWN];
} th_showcase;

/* Copies them, unless it is full or has this row already. `verdict` may be null. */
TH_API void th_showcase_offer(th_showcase *showcase, int64_t sample, const th_prompt *prompt,
                              const th_completion *completion, const char *verdict);
TH_API void th_showcase_log(const th_showcase *showcase, const th_host *host);
/* Adds them to report.html as a table, if there are any. */
TH_API th_status th_showcase_attach(const th_showcase *showcase, const th_host *host,
                                    const char *title, th_error *error);

/* Completing a dataset's prompts. */
typedef struct th_completing {
    const th_data_table *table;
    th_dataset *dataset;
    int64_t samples;
    th_order *order; /* in which they are taken; null for the dataset's */
    int64_t slots;   /* in each process */
    int processes;
    /* As th_scheduler_run. */
    th_status (*generate)(void *context, const th_requests *requests, th_arena *arena,
                          th_completion *completions, th_error *error);
    void *context;
    bool (*goes_on)(int64_t done, int64_t all); /* false ends the work */
    th_showcase *showcase;                      /* or null */
    int64_t done;                               /* starts at 0 */
} th_completing;

/* Hands the dataset each completion. `done` falls short if `goes_on` has ended the work. */
TH_API th_status th_complete_prompts(th_completing *work, th_error *error);

#endif
