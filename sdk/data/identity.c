/* Which samples an evaluation is of. Two results may be compared, or drawn as one curve, only if
 * they are of the same samples. */
#include <trainhost/private/inputs.h>

#include <string.h>
#include <trainhost/private/feeding.h>
#include <xxhash.h>

enum { MOST_PROBES = 1024, MOST_PATHS_NAMED = 3 };

static th_status hash_prompt(const th_evaluated *set, int64_t index, uint64_t *hash,
                             th_error *error)
{
    th_arena arena = {0};
    th_prompt prompt = {0};
    th_status status = set->input.table->prompt(set->dataset, index, &arena, &prompt, error);
    const th_generation *r = &prompt.request;
    const th_sampling *s = &r->sampling;
    double settings[] = {(double)r->max_tokens, r->ignore_eos, s->temperature,
                         (double)s->top_k,      s->top_p,      s->repetition_penalty};
    *hash = XXH3_64bits_withSeed(settings, sizeof settings, *hash);
    if (status == TH_OK)
        *hash =
            XXH3_64bits_withSeed(r->prompt, (size_t)r->prompt_tokens * sizeof *r->prompt, *hash);
    for (const char *const *stop = r->stops; stop && *stop; stop++)
        *hash = XXH3_64bits_withSeed(*stop, strlen(*stop), *hash);
    if (prompt.answer)
        *hash = XXH3_64bits_withSeed(prompt.answer, strlen(prompt.answer), *hash);
    th_arena_free(&arena);
    return status;
}

static th_status hash_sample(const th_evaluated *set, int64_t index, void *const *buffers,
                             uint64_t *hash, th_error *error)
{
    th_error problem = {0};
    th_status status = set->input.table->read(set->dataset, index, 0, buffers, &problem);
    if (status != TH_OK) /* a bad sample is for the evaluation to report */
        return status == TH_BAD_INPUT ? TH_OK : th_fail(error, status, "%s", problem.message);
    for (int f = 0; f < set->field_count; f++)
        *hash = XXH3_64bits_withSeed(buffers[f], (size_t)th_field_bytes(&set->fields[f]), *hash);
    return TH_OK;
}

static uint64_t hash_value(const th_config *value, uint64_t hash)
{
    for (const th_config *item = value->first; item; item = item->next)
        hash = hash_value(item, hash);
    if (value->type & (TH_LIST | TH_MAP | TH_NULL))
        return hash;
    th_text number =
        th_number_text(value->type == TH_BOOL ? (double)value->integer : value->number);
    const char *text = value->type == TH_STRING ? value->text : number.text;
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

/* The same samples give another loss when the model scales it otherwise, or under other keys of the
 * objective. Free text there names something such as a teacher, which is known by its content. */
static uint64_t hash_loss_scale(const th_learner *learner, uint64_t hash)
{
    for (const th_key *key = learner->model.keys; key && key->name; key++) {
        const th_config *value = th_config_get(learner->params, key->name);
        if (value && key->flags & TH_KEY_SCALES_LOSS)
            hash = hash_value(value, hash);
    }
    const th_config *section = th_config_get(learner->root, "objective");
    const th_key *key = learner->objective ? learner->objective->plugin.keys : NULL;
    for (; key && key->name; key++) {
        const th_config *value = th_config_get(section, key->name);
        if (value && (key->choices || !(key->types & TH_STRING)))
            hash = hash_value(value, hash);
    }
    return hash;
}

/* The data's own fingerprint may leave out how it is cut, masked and ordered. Samples as the model
 * gets them show all of that, whichever key caused it. */
th_status th_fingerprint_samples(th_arena *arena, th_evaluated *set, uint64_t *hash,
                                 th_error *error)
{
    int64_t count = set->count;
    void **buffers = th_arena_alloc(arena, (size_t)set->field_count * sizeof *buffers);
    for (int f = 0; buffers && f < set->field_count; f++)
        buffers[f] = th_arena_alloc(arena, (size_t)th_field_bytes(&set->fields[f]));
    if (!buffers || arena->failed)
        return th_out_of_memory(error);
    *hash = XXH3_64bits_withSeed(&count, sizeof count,
                                 hash_loss_scale(set->learner, set->input.info->fingerprint));
    for (int64_t place = 0; place < count; place += th_divide_up(count, MOST_PROBES)) {
        /* In a whole pass, the order changes nothing. */
        int64_t index =
            count == set->input.info->samples ? place : th_order_sample(&set->order, 0, place);
        TH_TRY(set->input.table->prompt ? hash_prompt(set, index, hash, error)
                                        : hash_sample(set, index, buffers, hash, error));
    }
    return TH_OK;
}

th_path th_data_name(th_loaded_input input, bool synthetic)
{
    th_path name = {""};
    const th_config *paths = th_config_get(input.params, "data_dir");
    int count = 0;
    for (const th_config *path = th_config_first(paths); path; path = th_config_next(paths, path))
        if (path->text && count++ < MOST_PATHS_NAMED)
            name = th_path_of("%s%s%s", name.text, count > 1 ? " + " : "", path->text);
    if (count > MOST_PATHS_NAMED)
        name = th_path_of("%s + %d more", name.text, count - MOST_PATHS_NAMED);
    if (count == 0 || synthetic)
        name = th_path_of("%s", input.table->plugin.name);
    static const char *const parts[] = {"split", "data_subset", "validation_split"};
    for (int i = 0; i < TH_COUNT(parts); i++) {
        const char *part = th_config_string(input.params, parts[i]);
        if (part)
            name = th_path_of("%s, %s %s", name.text, parts[i], part);
    }
    return name;
}
