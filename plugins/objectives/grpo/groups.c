/* A batch's completions with their advantages, and keeping them from one step to the next. */
#include "objective.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#define GROUPS_ASSET "grpo_completions"
#define STD_FLOOR 1e-4 /* TRL's */

/* ---- Advantages */

struct spread {
    double mean, std;
};

/* Equal rewards give exactly that mean and a deviation of 0, whatever their sum rounds to. */
static struct spread spread_of(const struct sequence *sequences, int64_t count)
{
    double first = sequences[0].score.total, sum = 0, squares = 0;
    for (int64_t i = 0; i < count; i++)
        sum += sequences[i].score.total - first;
    double mean = first + sum / (double)count;
    for (int64_t i = 0; i < count; i++)
        squares += (sequences[i].score.total - mean) * (sequences[i].score.total - mean);
    return (struct spread){mean, sqrt(squares / (double)th_max(1, count - 1))};
}

static void set_advantages(const th_objective *o, struct groups *groups)
{
    struct spread batch = spread_of(groups->sequences, groups->rows * groups->each);
    for (int64_t row = 0; row < groups->rows; row++) {
        struct sequence *group = groups->sequences + row * groups->each;
        struct spread own = spread_of(group, groups->each);
        double scale = th_config_is(o->params, "scale_rewards", "group")   ? own.std + STD_FLOOR
                       : th_config_is(o->params, "scale_rewards", "batch") ? batch.std + STD_FLOOR
                                                                           : 1;
        for (int64_t i = 0; i < groups->each; i++)
            group[i].advantage = (group[i].score.total - own.mean) / scale;
    }
}

void groups_measure(const th_objective *o, const th_step *step, const struct groups *groups)
{
    int64_t count = groups->rows * groups->each;
    int parts = rewards_count(o->rewards);
    for (const struct sequence *s = groups->sequences; s < groups->sequences + count; s++) {
        step->measure(step, REWARD, s->score.total, 1);
        step->measure(step, COMPLETION_LENGTH, (double)s->count, 1);
        step->measure(step, TRUNCATED, (double)s->truncated, 1);
        for (int i = 0; parts > 1 && i < parts; i++)
            step->measure(step, COMMON_METRICS + i, s->score.parts[i], 1);
    }
    if (step->purpose != TH_TRAIN)
        return;
    step->measure(step, REWARD_STD, spread_of(groups->sequences, count).std, 1);
    for (int64_t i = 0; i < count; i += groups->each)
        step->measure(step, EQUAL_GROUPS, spread_of(groups->sequences + i, groups->each).std == 0,
                      1);
}

/* ---- The block */

static size_t bytes_of(const struct groups *groups)
{
    return sizeof *groups + (size_t)(groups->rows * groups->each) * sizeof(struct sequence) +
           (size_t)groups->token_count * sizeof(struct token);
}

/* The same for every step that is taken on one batch. */
static uint64_t origin_of(const th_objective *o, const th_step *step)
{
    const double settings[] = {(double)(step->number - step->repeat), o->sampling.temperature,
                               o->beta > 0, rewards_count(o->rewards)};
    uint64_t hash = XXH3_64bits(settings, sizeof settings);
    for (int64_t row = 0; row < step->rows; row++) {
        const th_generation *request = &step->prompts[row].request;
        hash = XXH3_64bits_withSeed(request->prompt,
                                    (size_t)request->prompt_tokens * sizeof(int32_t), hash);
    }
    return hash;
}

struct groups *groups_create(const th_objective *o, const th_step *step, int each,
                             const th_completion *completions, const struct score *scores,
                             th_arena *arena)
{
    struct groups head = {origin_of(o, step), step->rows, each};
    for (int64_t i = 0; i < step->rows * each; i++)
        head.token_count += completions[i].count;
    struct groups *groups = th_arena_alloc(arena, bytes_of(&head));
    if (!groups)
        return NULL;
    *groups = head;
    for (int64_t i = 0, first = 0; i < step->rows * each; first += completions[i++].count) {
        const th_completion *c = &completions[i];
        groups->sequences[i] =
            (struct sequence){first, c->count, c->finish == TH_FINISH_LENGTH, scores[i]};
        for (int64_t place = 0; place < c->count; place++)
            tokens_of(groups)[first + place].id = c->ids[place];
    }
    set_advantages(o, groups);
    return groups;
}

th_status groups_keep(const th_objective *o, const th_step *step, const struct groups *groups,
                      th_error *error)
{
    TH_TRY(o->host->keep_asset(GROUPS_ASSET, NULL, 0, error));
    bool needed = step->repeat + 1 < o->iterations;
    return needed ? o->host->keep_asset(GROUPS_ASSET, groups, bytes_of(groups), error) : TH_OK;
}

/* They may come from a file, and the params may have changed since it was written. */
static bool fit(const th_objective *o, const th_step *step, struct groups *groups, size_t bytes)
{
    if (bytes < sizeof *groups || groups->origin != origin_of(o, step) ||
        groups->rows != step->rows || groups->each != step->sequences ||
        (uint64_t)groups->token_count > bytes || bytes_of(groups) != bytes)
        return false;
    int64_t next = 0;
    for (int64_t i = 0; i < groups->rows * groups->each; next += groups->sequences[i++].count) {
        const struct sequence *s = &groups->sequences[i];
        if (s->first != next || s->count < 0 ||
            s->count > step->prompts[i / groups->each].request.max_tokens)
            return false;
    }
    for (int64_t i = 0; i < groups->token_count; i++)
        if (tokens_of(groups)[i].id < 0 || tokens_of(groups)[i].id >= o->model->info.vocabulary)
            return false;
    return next == groups->token_count;
}

struct groups *groups_recall(const th_objective *o, const th_step *step, th_arena *arena)
{
    size_t bytes = 0;
    const void *kept = step->repeat > 0 ? o->host->asset(GROUPS_ASSET, &bytes) : NULL;
    struct groups *groups = kept ? th_arena_copy(arena, kept, bytes) : NULL;
    return groups && fit(o, step, groups, bytes) ? groups : NULL;
}
