/* Whether a finished run's settings were this one's. Weights and data are compared by their content
 * elsewhere, so their paths do not count. */
#include <trainhost/private/run_start.h>

#include <string.h>

/* Keys that say where something is, or how it is computed, and not what comes out. */
static const th_key incidental_keys[] = {
    {"name"},
    {"preset"},
    {"pretrained"},
    {"allow_multireplica"},
    {"fp16_type"},
    {"data_processor"},
    {"data_dir"},
    {"cache_dir"},
    {"tokenizer"},
    {"vocab_file"},
    {"chat_template"},
    {"max_lost_share"},
    {"micro_batch_size"},
    {"num_workers"},
    {"prefetch_factor"},
    {"persistent_workers"},
    {0},
};

struct comparison {
    th_config *was, *is;
    bool of_first_release; /* which had other defaults */
    bool only_file;        /* flags and defaults do not count */
};

/* A default that the checkpoint's writer did not know is no change. */
static bool affects_result(const struct comparison *c, const char *key, const th_config *was,
                           const th_config *is)
{
    /* Within a map of a section, `name` is no plugin's, and does count. */
    bool is_nested_name = strcmp(key, "name") == 0 && (was ? was : is)->parent->parent->parent;
    if (th_key_find((const th_key *[]){incidental_keys, NULL}, key) && !is_nested_name)
        return false;
    if (c->only_file)
        return is && is->line;
    return (is && is->file) || (was && !c->of_first_release);
}

static void drop_incidental(const struct comparison *c, th_config *was, th_config *is)
{
    if (!was || !is || was->type != is->type)
        return;
    if (is->type == TH_LIST)
        for (th_config *a = was->first, *b = is->first; a && b; a = a->next, b = b->next)
            drop_incidental(c, a, b);
    for (th_config *side = was; is->type == TH_MAP && side; side = side == was ? is : NULL)
        for (th_config *value = side->first, *next; value; value = next) {
            const char *key = value->key;
            next = value->next;
            th_config *a = th_config_find(was, key), *b = th_config_find(is, key);
            if (affects_result(c, key, a, b)) {
                if (side == was)
                    drop_incidental(c, a, b);
                continue;
            }
            th_config_put(was, key, NULL);
            th_config_put(is, key, NULL);
        }
}

static void add_section(const th_run_start *run, const struct comparison *c, const char *name)
{
    th_config_put(c->was, name,
                  th_config_copy(run->arena, th_config_get(run->source->facts.params, name)));
    th_config_put(c->is, name, th_config_copy(run->arena, th_config_get(run->learner->root, name)));
    drop_incidental(c, th_config_find(c->was, name), th_config_find(c->is, name));
}

/* The weights of its other models, such as a teacher, are compared by their content. */
static void add_objective(const th_run_start *run, const struct comparison *c)
{
    const th_learner *learner = run->learner;
    add_section(run, c, "objective");
    for (int i = 0; i < TH_MAX_OTHER_MODELS; i++) {
        const char *key = learner->others[i] ? learner->objective->other_models[i] : NULL;
        th_config *was = th_config_find(c->was, "objective"),
                  *is = th_config_find(c->is, "objective");
        if (key && th_config_string(was, key) && th_config_string(is, key)) {
            th_config_put(was, key, NULL);
            th_config_put(is, key, NULL);
        }
    }
}

static void add_run_key(const th_run_start *run, const struct comparison *c, const char *key)
{
    th_config_put(th_config_find(c->was, "runconfig"), key,
                  th_config_copy(run->arena, th_saved_key(run->source, "runconfig", key)));
    th_config_put(th_config_find(c->is, "runconfig"), key,
                  th_config_copy(run->arena, th_config_get(run->options, key)));
}

/* Evaluations change the result only where they choose the best checkpoint. */
static void add_choice_of_best(const th_run_start *run, const struct comparison *c, bool has_best)
{
    const char *key = "early_stopping_patience";
    const th_config *was = th_saved_key(run->source, "runconfig", key),
                    *is = th_config_get(run->options, key);
    if (is && (!was || is->integer < was->integer))
        add_run_key(run, c, key);
    if (!has_best)
        add_run_key(run, c, "best_metric");
    add_run_key(run, c, "eval_frequency");
    add_run_key(run, c, "eval_steps");
}

static struct comparison compare_sections(const th_run_start *run, bool only_file)
{
    th_arena *arena = run->arena;
    struct comparison c = {th_config_putf(arena, NULL, NULL, "{runconfig: {}}"),
                           th_config_putf(arena, NULL, NULL, "{runconfig: {}}"),
                           run->has_first_fingerprint, only_file};
    add_section(run, &c, "model");
    if (th_config_get(run->source->facts.params, "objective"))
        add_objective(run, &c);
    add_section(run, &c, "optimizer");
    add_section(run, &c, "train_input");
    return c;
}

const char *th_changed_settings(const th_run_start *run, bool keeps_best, bool has_best)
{
    th_arena *arena = run->arena;
    struct comparison c = compare_sections(run, false);
    add_run_key(run, &c, "seed");
    if (run->checkpoint_path && th_saved_key(run->source, "runconfig", "checkpoint_path"))
        add_run_key(run, &c, "load_checkpoint_states");
    if (keeps_best)
        add_choice_of_best(run, &c, has_best);
    return arena->failed ? "" : th_config_differences(arena, c.was, c.is, "was", ", is");
}

/* The source stays closed if none of the stage's checkpoints is left. */
static th_status open_last_of_stage(const th_run_start *run, int64_t stage, th_error *error)
{
    th_checkpoint_list list;
    TH_TRY(th_list_checkpoints(run->host, run->arena, run->model_dir, &list, error));
    th_checkpoint_close(run->source);
    for (int i = list.count - 1; i >= 0; i--) {
        th_checkpoint_peek(run->host, run->source,
                           th_checkpoint_path(run->model_dir, list.steps[i]).text, false);
        const th_config *its =
            run->source->open ? th_saved_key(run->source, "runconfig", "stage") : NULL;
        if (its && its->integer == stage)
            break;
        th_checkpoint_close(run->source);
    }
    return TH_OK;
}

/* A flag reaches every stage, but may be meant only for those that are still to run. */
th_status th_check_finished_stage(const th_run_start *run, th_error *error)
{
    int64_t stage = th_config_integer(run->options, "stage");
    TH_TRY(open_last_of_stage(run, stage, error));
    if (!run->source->open)
        return TH_OK;
    struct comparison c = compare_sections(run, true);
    const char *changes =
        run->arena->failed ? "" : th_config_differences(run->arena, c.was, c.is, "was", ", is");
    if (run->arena->failed)
        return th_out_of_memory(error);
    if (!*changes)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: stage %lld finished with other settings: %s. Choose a new model_dir with "
                   "-o, or run only a later stage with --stage",
                   run->model_dir, (long long)stage, changes);
}
