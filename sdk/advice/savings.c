/* The settings that save memory: which of them a job has left, and what each level of one sets. */
#include "savings.h"

#include <string.h>
#include <trainhost/lora.h>

enum { MOST_REPLICAS = 1024, SHORTEST_SEQUENCE = 64 };

/* A shorter max_sequence_length must leave this share of packed rows whole. */
#define WHOLE_ROWS 0.8

/* ---- What is left */

static int halvings_to_one(int64_t count)
{
    int halvings = 0;
    for (; count > 1; count = th_divide_up(count, 2))
        halvings++;
    return halvings;
}

/* The largest micro-batch that the params fix, for the training or for any evaluation; or 0. */
static int64_t fixed_rows(const th_misfit *job, bool training)
{
    int64_t rows = 0;
    for (int i = 0; i < job->input_count; i++)
        if (job->inputs[i].training == training)
            rows = th_max(rows, job->inputs[i].fixed_rows);
    return rows;
}

static int64_t shortest_length(const th_input_size *input)
{
    const th_lengths *lengths = input->lengths;
    if (input->is_pretokenized)
        return input->longest;
    int64_t length = 0;
    for (int64_t rows = 0;
         lengths && (double)rows < WHOLE_ROWS * (double)lengths->samples * lengths->sequences;)
        rows += lengths->counts[++length];
    return th_max(length, SHORTEST_SEQUENCE);
}

/* The power of two that is `level` steps below the longest row of any input. */
static int64_t length_at(const th_misfit *job, int level)
{
    int64_t longest = 0;
    for (int i = 0; i < job->input_count; i++)
        longest = th_max(longest, job->inputs[i].longest);
    return (INT64_C(1) << halvings_to_one(longest)) >> level;
}

static int length_levels(const th_misfit *job)
{
    int64_t shortest = 1;
    for (int i = 0; i < job->input_count; i++)
        shortest = th_max(shortest, shortest_length(&job->inputs[i]));
    int levels = 0;
    while (length_at(job, levels + 1) >= shortest)
        levels++;
    return levels;
}

/* Null if the backend gave fewer lines. */
static const char *backend_line(const th_misfit *job, int number)
{
    const char *line = job->report->modelled.settings_to_try;
    for (; line && number > 0; number--)
        line = strchr(line, '\n') ? strchr(line, '\n') + 1 : NULL;
    return line && *line ? line : NULL;
}

/* Only frozen weights are quantised. Trying shows whether the job has any. */
static int quantize_levels(const th_misfit *job)
{
    const th_config *model = th_config_get(job->root, "model");
    return !job->may_quantize || th_config_is(model, "quantize", "nf4") ? 0 : 2;
}

static bool may_take_8_bits(const th_misfit *job)
{
    const th_config *optimizer = th_config_get(job->root, "optimizer");
    return job->may_change_state_bits && th_config_integer(optimizer, "state_bits") != 8 &&
           !th_config_bool(optimizer, "amsgrad") &&
           (th_config_is(optimizer, "optimizer_type", "AdamW") ||
            th_config_is(optimizer, "optimizer_type", "Adam"));
}

struct levels highest_levels(const th_misfit *job)
{
    struct levels most = {0};
    for (int line = 0; line < MOST_BACKEND_SAVINGS; line++)
        most.of[BACKEND_SAVING + line] = backend_line(job, line) != NULL;
    if (!job->has_params_file)
        return most;
    most.of[SMALLER_EVALUATION_BATCH] = halvings_to_one(fixed_rows(job, false));
    most.of[MIXED_PRECISION] =
        !th_config_bool(th_config_get(job->root, "model"), "mixed_precision");
    most.of[SHORTER_SEQUENCES] = job->may_shorten ? length_levels(job) : 0;
    most.of[QUANTIZE] = quantize_levels(job);
    if (!job->trains)
        return most;
    most.of[SMALLER_TRAINING_BATCH] = halvings_to_one(fixed_rows(job, true));
    most.of[RECOMPUTE] = !job->recomputes &&
                         !th_config_is(th_config_get(job->root, "runconfig"), "recompute", "auto");
    most.of[SHARD_OPTIMIZER] = job->sharing.count > 1 && !job->sharing.sharding;
    most.of[MORE_REPLICAS] =
        job->may_add_replicas ? halvings_to_one(MOST_REPLICAS / job->sharing.count) : 0;
    most.of[STATE_BITS] = may_take_8_bits(job);
    most.of[LORA] = job->may_add_lora;
    return most;
}

/* ---- Making the changes */

struct changes {
    th_arena *arena;
    th_config *keys;  /* as in th_variant */
    th_config *shown; /* the same as text, with those of the inputs */
    th_error error;
};

static void set_key(struct changes *c, const char *path, const char *yaml)
{
    th_config *value;
    if (th_config_parse(c->arena, yaml, "a remedy", &value, &c->error) == TH_OK)
        th_config_put(c->keys, path, value);
    th_config_put(c->shown, path, th_config_new(c->arena, TH_STRING, yaml, NULL));
}

static void show_limit(struct changes *c, const th_input_size *input, const char *key,
                       int64_t value, int64_t limit)
{
    if (value > limit)
        th_config_putf(c->arena, c->shown,
                       th_arena_printf(c->arena, "%s.%s", input->section.text, key), "%lld",
                       (long long)limit);
}

/* KEY=VALUE, with spaces between, up to the end of the line. */
static void set_backend_line(struct changes *c, const char *line)
{
    while (*line && *line != '\n') {
        int key = (int)strcspn(line, "= \n"), whole = (int)strcspn(line, " \n");
        if (key == whole)
            th_fail(&c->error, TH_FAILED, "settings_to_try: expected KEY=VALUE");
        else
            set_key(c, th_arena_printf(c->arena, "%.*s", key, line),
                    th_arena_printf(c->arena, "%.*s", whole - key - 1, line + key + 1));
        line += whole + (line[whole] == ' ');
    }
}

static void set_keys(struct changes *c, const th_misfit *job, const int *level, const th_variant *v)
{
    if (level[LORA])
        set_key(c, "model.lora_params.r",
                th_key_find((const th_key *[]){th_lora_keys, NULL}, "r")->fallback);
    if (level[QUANTIZE])
        set_key(c, "model.quantize", level[QUANTIZE] == 1 ? "int8" : "nf4");
    if (level[STATE_BITS])
        set_key(c, "optimizer.state_bits", "8");
    if (level[MORE_REPLICAS])
        set_key(c, "runconfig.num_replicas",
                th_arena_printf(c->arena, "%d", job->sharing.count << level[MORE_REPLICAS]));
    for (const th_input_size *input = job->inputs; input < job->inputs + job->input_count;
         input++) {
        show_limit(c, input, "max_sequence_length", input->longest, v->length);
        show_limit(c, input, "micro_batch_size", input->fixed_rows,
                   input->training ? v->train_rows : v->eval_rows);
    }
    if (level[RECOMPUTE])
        set_key(c, "runconfig.recompute", "true");
    bool shards = th_config_bool(th_config_get(job->root, "runconfig"), "shard_optimizer");
    if (level[SHARD_OPTIMIZER] || (level[MORE_REPLICAS] && !shards))
        set_key(c, "runconfig.shard_optimizer", "true");
    for (int line = 0; line < MOST_BACKEND_SAVINGS; line++)
        if (level[BACKEND_SAVING + line])
            set_backend_line(c, backend_line(job, line));
    if (level[MIXED_PRECISION])
        set_key(c, "model.mixed_precision", "true");
}

const char *apply_savings(th_arena *arena, const th_misfit *job, struct levels levels,
                          th_variant *variant)
{
    const int *level = levels.of;
    struct changes c = {arena, th_config_new(arena, TH_MAP, NULL, NULL),
                        th_config_new(arena, TH_MAP, NULL, NULL)};
    *variant = (th_variant){
        c.keys, length_at(job, level[SHORTER_SEQUENCES]),
        th_divide_up(fixed_rows(job, true), INT64_C(1) << level[SMALLER_TRAINING_BATCH]),
        th_divide_up(fixed_rows(job, false), INT64_C(1) << level[SMALLER_EVALUATION_BATCH])};
    set_keys(&c, job, level, variant);
    if (arena->failed || c.error.status != TH_OK)
        return NULL;
    const char *words = "";
    for (const th_config *change = c.shown->first; change; change = change->next)
        words = th_arena_printf(arena, "%s%s%s to %s", words, *words ? " and " : "", change->key,
                                change->text);
    return words;
}
