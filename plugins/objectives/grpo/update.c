/* From completions to a batch's fields, and the passes on them.
 *
 * Without a KL term, a completion whose advantage is 0 adds nothing to the gradient. No pass is run
 * on it, though its tokens still count in the loss's divisor. */
#include "objective.h"

struct batch {
    const th_objective *o;
    const th_step *step;
    struct groups *groups;
    int64_t counted_tokens;
    int64_t *sources; /* [rows]: the group that each row holds */
    int64_t rows;
    int64_t *lengths, *prefixes;
    th_binding fields[FIELDS + 1];
};

static bool counts(const th_objective *o, const struct sequence *s)
{
    return s->count > 0 &&
           !(s->truncated && th_config_bool(o->params, "mask_truncated_completions"));
}

static bool is_trained_on(const th_objective *o, const struct sequence *s)
{
    return counts(o, s) && (s->advantage != 0 || o->beta > 0);
}

/* Of each of its tokens. */
static double loss_weight(const struct batch *b, const struct sequence *s)
{
    const th_config *params = b->o->params;
    int64_t sequences = b->groups->rows * b->groups->each, limit = 0;
    if (th_config_is(params, "loss", "dapo"))
        return 1 / (double)b->counted_tokens;
    if (th_config_is(params, "loss", "grpo"))
        return 1 / (double)(sequences * s->count);
    for (int64_t row = 0; row < b->step->rows; row++)
        limit = th_max(limit, b->step->prompts[row].request.max_tokens);
    return 1 / (double)(sequences * limit);
}

static int32_t *ids(const struct batch *b, enum field field)
{
    return b->fields[field].data;
}

static float *numbers(const struct batch *b, enum field field)
{
    return b->fields[field].data;
}

/* `slot` counts the batch's sequences. Each place holds a token, and the next as its label. */
static void fill_sequence(struct batch *b, int64_t slot, const th_generation *request,
                          const struct sequence *s)
{
    const struct token *tokens = tokens_of(b->groups) + s->first;
    int64_t start = slot * b->step->length, prefix = request->prompt_tokens - 1;
    float weight = (float)loss_weight(b, s);
    b->lengths[slot] = prefix + s->count;
    for (int64_t i = 0; i < prefix; i++) {
        ids(b, INPUT_IDS)[start + i] = request->prompt[i];
        ids(b, LABELS)[start + i] = request->prompt[i + 1];
    }
    for (int64_t i = 0, place = start + prefix; i < s->count; i++, place++) {
        ids(b, INPUT_IDS)[place] = i ? tokens[i - 1].id : request->prompt[prefix];
        ids(b, LABELS)[place] = tokens[i].id;
        ids(b, PLACES)[place] = (int32_t)place;
        numbers(b, MASK)[place] = 1;
        numbers(b, LOSS_WEIGHTS)[place] = weight;
        numbers(b, ADVANTAGES)[place] = (float)s->advantage;
        numbers(b, OLD_LOG_PROBS)[place] = tokens[i].old_log_prob;
        numbers(b, REFERENCE_LOG_PROBS)[place] = tokens[i].reference_log_prob;
    }
}

/* Gives the core the groups that have a completion to train on. */
static th_status replace_batch(struct batch *b, th_error *error)
{
    int64_t each = b->groups->each;
    b->rows = 0;
    for (int64_t group = 0; group < b->groups->rows; group++) {
        const th_generation *request = &b->step->prompts[group].request;
        const struct sequence *sequences = b->groups->sequences + group * each;
        bool is_used = false;
        for (int64_t i = 0; i < each; i++) {
            if (!is_trained_on(b->o, &sequences[i]))
                continue;
            fill_sequence(b, b->rows * each + i, request, &sequences[i]);
            is_used = true;
        }
        if (!is_used)
            continue;
        b->prefixes[b->rows] = request->prompt_tokens - 1;
        b->sources[b->rows++] = group;
    }
    return b->step->replace(b->step, &(th_rollouts){b->rows, b->lengths, b->prefixes, b->fields},
                            error);
}

/* The pass's outputs have the names and the layout of the fields that they are for. */
static th_status find_log_probs(const struct batch *b, th_error *error)
{
    const th_binding outputs[] = {b->fields[OLD_LOG_PROBS], b->fields[REFERENCE_LOG_PROBS], {0}};
    TH_TRY(b->step->run(b->step, LOG_PROBS_PASS, outputs, error));
    int64_t each = b->groups->each;
    for (int64_t slot = 0; slot < b->rows * each; slot++) {
        const struct sequence *s =
            &b->groups->sequences[b->sources[slot / each] * each + slot % each];
        struct token *tokens = tokens_of(b->groups) + s->first;
        int64_t first = slot * b->step->length + b->prefixes[slot / each];
        for (int64_t i = 0; b->lengths[slot] && i < s->count; i++) {
            tokens[i].old_log_prob = numbers(b, OLD_LOG_PROBS)[first + i];
            tokens[i].reference_log_prob = numbers(b, REFERENCE_LOG_PROBS)[first + i];
        }
    }
    return TH_OK;
}

th_status update(const th_objective *o, const th_step *step, struct groups *groups, bool fresh,
                 th_arena *arena, th_error *error)
{
    struct batch b = {o, step, groups};
    size_t rows = (size_t)step->batch_rows, sequences = rows * (size_t)step->sequences;
    b.sources = th_arena_alloc(arena, rows * sizeof *b.sources);
    b.prefixes = th_arena_alloc(arena, rows * sizeof *b.prefixes);
    b.lengths = th_arena_alloc(arena, sequences * sizeof *b.lengths);
    for (int field = 0; field < FIELDS; field++)
        b.fields[field] =
            (th_binding){field_names[field],
                         th_arena_alloc(arena, sequences * (size_t)step->length * sizeof(float))};
    if (arena->failed)
        return th_out_of_memory(error);
    for (int64_t i = 0; i < groups->rows * groups->each; i++)
        b.counted_tokens += counts(o, &groups->sequences[i]) ? groups->sequences[i].count : 0;

    TH_TRY(replace_batch(&b, error));
    if (fresh && b.rows > 0 && (o->iterations > 1 || o->beta > 0)) {
        TH_TRY(find_log_probs(&b, error));
        TH_TRY(replace_batch(&b, error));
    }
    TH_TRY(groups_keep(o, step, groups, error));
    float share = 1 / (float)th_max(1, b.counted_tokens);
    return step->run(step, LOSS_PASS, (th_binding[]){{TOKEN_SHARE, &share}, {0}}, error);
}
