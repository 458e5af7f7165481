/* GRPO's settings, and what its files share. */
#ifndef PLUGINS_OBJECTIVES_GRPO_OBJECTIVE_H
#define PLUGINS_OBJECTIVES_GRPO_OBJECTIVE_H

#include "rewards.h"

/* What `step` measures. With several rewards, each one's mean follows. */
enum { REWARD, REWARD_STD, EQUAL_GROUPS, COMPLETION_LENGTH, TRUNCATED, COMMON_METRICS };

struct th_objective {
    const th_host *host;
    const th_config *params;
    const th_instance *model;
    const th_instance *reference; /* null if that is the model with its adapters off */
    th_sampling sampling;
    double beta;
    int64_t iterations;
    struct rewards *rewards;
    th_data_metric metrics[COMMON_METRICS + MAX_REWARDS + 1];
    th_text metric_names[MAX_REWARDS];

    FILE *log;            /* completions.jsonl, once it has been opened */
    int64_t flat_batches; /* the latest batches in a row in which no completion had an advantage */
};

/* ---- loss.c */

enum { LOSS_PASS, LOG_PROBS_PASS };

/* The fields, each with a number for every token. PLACES is the token's index in a whole field. */
enum field {
    INPUT_IDS,
    LABELS,
    MASK,
    LOSS_WEIGHTS,
    ADVANTAGES,
    PLACES,
    OLD_LOG_PROBS,
    REFERENCE_LOG_PROBS,
    FIELDS
};
extern const char *const field_names[FIELDS];
/* A scalar input: 1 over the completions' tokens, with those that no pass is run on. */
#define TOKEN_SHARE "token_share"

void build_pass(const th_objective *o, th_graph *g, th_build request);

/* ---- groups.c: a batch's completions, a group for each prompt */

struct sequence {
    int64_t first, count; /* of the tokens */
    int64_t truncated;
    struct score score;
    double advantage;
};

struct token {
    int32_t id;
    float old_log_prob, reference_log_prob;
};

/* One block with no pointers, so that a checkpoint can hold it. The tokens follow the sequences. */
struct groups {
    uint64_t origin; /* a hash of the step, the prompts and the settings that made them */
    int64_t rows, each, token_count;
    struct sequence sequences[]; /* [rows, each] */
};

static inline struct token *tokens_of(struct groups *groups)
{
    return (struct token *)(groups->sequences + groups->rows * groups->each);
}

/* They live in the arena; null for no memory. */
struct groups *groups_create(const th_objective *o, const th_step *step, int each,
                             const th_completion *completions, const struct score *scores,
                             th_arena *arena);
/* Keeps them in checkpoints for as long as a later step needs them. */
th_status groups_keep(const th_objective *o, const th_step *step, const struct groups *groups,
                      th_error *error);
/* A copy of those that were kept for this step, or null. */
struct groups *groups_recall(const th_objective *o, const th_step *step, th_arena *arena);
void groups_measure(const th_objective *o, const th_step *step, const struct groups *groups);

/* ---- update.c */

/* Takes a step on them. If they are `fresh`, it first fills in their log-probabilities. */
th_status update(const th_objective *o, const th_step *step, struct groups *groups, bool fresh,
                 th_arena *arena, th_error *error);

/* ---- log.c */

/* Adds a step's completions to model_dir's completions.jsonl. */
th_status log_completions(th_objective *o, const th_step *step, const struct groups *groups,
                          const th_completion *completions, th_error *error);

#endif
