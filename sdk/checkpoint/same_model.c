/* Whether a checkpoint holds a run's model: by its keys, and by its tensors. */
#include <trainhost/private/run_start.h>

#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>

bool th_has_identity_members(const th_key *key)
{
    for (const th_key *member = key->members; member && member->name; member++)
        if (member->flags & TH_KEY_IDENTITY)
            return true;
    return false;
}

static bool is_default(const th_key *key, const th_config *value)
{
    if (!value || !key->fallback || !value->text)
        return !value;
    if (value->type == TH_BOOL)
        return strcmp(key->fallback, value->integer ? "true" : "false") == 0;
    return value->type & (TH_INTEGER | TH_NUMBER) ? value->number == strtod(key->fallback, NULL)
                                                  : strcmp(key->fallback, value->text) == 0;
}

static bool member_differs(const th_key *member, const th_config *a, const th_config *b)
{
    const th_config *x = th_config_get(a, member->name), *y = th_config_get(b, member->name);
    return member->flags & TH_KEY_IDENTITY && !th_config_equal(x, y) &&
           !(is_default(member, x) && is_default(member, y));
}

bool th_same_identity(const th_key *key, const th_config *a, const th_config *b)
{
    if (!a || !b || a->type != TH_MAP || b->type != TH_MAP || !th_has_identity_members(key))
        return th_config_equal(a, b);
    for (const th_key *member = key->members; member->name; member++)
        if (member_differs(member, a, b))
            return false;
    return true;
}

/* A key that the checkpoint lacks was not known to its writer, so it had its default. A published
 * config, or a model for another task, may leave out what the params spell out. */
static bool differs(const th_key *key, const th_config *was, const th_config *is, bool is_partial)
{
    if (was)
        return !th_same_identity(key, was, is);
    return is && is->file && !is_default(key, is) && !is_partial;
}

/* A default in place of the checkpoint's value is more likely an oversight. So is turning on a
 * switch, such as tied embeddings, which drops weights. */
static bool is_adjusted(const th_run_start *run, const th_key *key, const th_config *is)
{
    if (!(key->flags & TH_KEY_ADJUSTABLE) || (is && is->type == TH_BOOL && is->integer))
        return false;
    return !is || is->file || run->relabelled;
}

/* Choices such as gelu and gelu_new are forms of one thing. */
static bool are_variants(const th_config *was, const th_config *is)
{
    size_t stem = strcspn(was->text, "_");
    return stem == strcspn(is->text, "_") && strncmp(was->text, is->text, stem) == 0;
}

/* What a fine-tune may change in a published model, as the weights keep their meaning. */
static bool is_fine_tuned(const th_run_start *run, const th_key *key, const th_config *was,
                          const th_config *is)
{
    if (!run->trains || !run->source->format)
        return false;
    if (key->flags & TH_KEY_FINE_TUNABLE)
        return true;
    if (!was || !is)
        return false;
    if (key->flags & TH_KEY_MAY_SHRINK)
        return is->file && is->integer < was->integer;
    return was->type == TH_STRING && is->type == TH_STRING && are_variants(was, is);
}

static bool must_match(const th_run_start *run, const th_key *key, const th_config *is)
{
    return key->flags & TH_KEY_IDENTITY ||
           (key->flags & TH_KEY_CHANGES_OUTPUT && !run->trains && is && is->file);
}

/* Adds a key's two values to the list `all`. Of two maps, it adds only the members that differ. */
static const char *add_difference(th_arena *arena, const char *all, const char *section,
                                  const th_key *key, const th_config *was, const th_config *is)
{
    const char *path = th_arena_printf(arena, "%s.%s", section, key->name);
    if (!was || !is || was->type != TH_MAP || is->type != TH_MAP || !th_has_identity_members(key))
        return th_arena_printf(arena, "%s%s%s is %s there and %s here", all ? all : "",
                               all ? ", " : "", path, th_config_json(arena, was),
                               th_config_json(arena, is));
    for (const th_key *member = key->members; member->name; member++)
        if (member_differs(member, was, is))
            all = add_difference(arena, all, path, member, th_config_get(was, member->name),
                                 th_config_get(is, member->name));
    return all;
}

/* The model's keys that differ, in words; or null. An adjustable one may, unless the run `resumes`.
 */
static const char *key_differences(const th_run_start *run, const th_checkpoint_facts *facts,
                                   bool resumes)
{
    const char *all = NULL;
    bool gave_keys = th_config_get(run->learner->params, "pretrained") && !run->checkpoint_path;
    bool is_partial = (!th_config_get(facts->params, "runconfig") && !gave_keys) ||
                      th_kinship_with(run->learner, facts->model, facts->params) != TH_SAME_TASK;
    for (const th_key *key = run->learner->model.keys; key->name; key++) {
        const th_config *was = th_config_find(th_config_get(facts->params, "model"), key->name);
        const th_config *is = th_config_find(run->learner->params, key->name);
        bool adjusted = !resumes && (is_adjusted(run, key, is) || is_fine_tuned(run, key, was, is));
        if (must_match(run, key, is) && !adjusted && differs(key, was, is, is_partial))
            all = add_difference(run->arena, all, "model", key, was, is);
    }
    return all;
}

th_status th_saved_learner(th_learner *learner, const th_checkpoint *checkpoint, th_error *error)
{
    TH_TRY(th_saved_params(learner->host, learner->arena, checkpoint, &learner->root, error));
    learner->params = th_config_find(learner->root, "model");
    /* It is not opened, but an exported adapter names its base by it. */
    th_config_put(learner->params, "pretrained",
                  th_config_copy(learner->arena, th_saved_key(checkpoint, "model", "pretrained")));
    if ((th_choose_learner(learner, NULL, error) && th_create_learner(learner, false, error)) ||
        error->status != TH_OK)
        return error->status;
    return th_out_of_memory(error);
}

/* Only its plugin can tell a model's family, and that may not be installed. */
static const char *name_of_saved(const th_run_start *run, const th_checkpoint *saved)
{
    th_learner learner = {run->host, run->arena, .common_keys = run->learner->common_keys};
    bool known = th_saved_learner(&learner, saved, &(th_error){0}) == TH_OK;
    const char *name = known ? th_learner_name(&learner) : NULL;
    th_destroy_learner(&learner);
    return name ? name : saved->facts.model;
}

static const char *quantize_key(const th_config *model)
{
    return th_config_string(model, "quantize") ? th_config_string(model, "quantize") : "none";
}

/* Those that change what the adapters compute, and not their tensors' names or shapes. */
static const char *adapter_difference(const th_run_start *run, const th_checkpoint *saved)
{
    static const char *const keys[] = {"alpha", "use_rslora", "trainable_token_indices",
                                       "trainable_output_indices"};
    const th_config *there = th_saved_key(saved, "model", "lora_params");
    const th_config *here = th_config_get(run->learner->params, "lora_params");
    for (int i = 0; there && here && i < TH_COUNT(keys); i++) {
        const th_config *was = th_config_get(there, keys[i]), *is = th_config_get(here, keys[i]);
        bool is_switch = strcmp(keys[i], "use_rslora") == 0;
        if (is_switch ? th_config_bool(there, keys[i]) != th_config_bool(here, keys[i])
                      : was && is && !th_config_equal(was, is))
            return th_arena_printf(run->arena, "model.lora_params.%s is %s there and %s here",
                                   keys[i], was ? th_config_json(run->arena, was) : "false",
                                   is ? th_config_json(run->arena, is) : "false");
    }
    return NULL;
}

/* What makes the saved model another than the run's, or null. */
static const char *model_difference(const th_run_start *run, const th_checkpoint *saved,
                                    bool resumes)
{
    const th_checkpoint_facts *facts = &saved->facts;
    const th_learner *learner = run->learner;
    th_kinship kinship = th_kinship_with(learner, facts->model, facts->params);
    const char *keys = key_differences(run, facts, resumes);
    if (kinship == TH_UNRELATED)
        return th_arena_printf(run->arena, "it is %s there and %s here", name_of_saved(run, saved),
                               th_learner_name(run->learner));
    const char *objective =
        resumes || kinship == TH_SAME_TRUNK ? th_other_objective(learner, facts) : NULL;
    if (objective || kinship == TH_SAME_TRUNK)
        return th_arena_printf(run->arena, "its objective is %s there and %s here",
                               objective ? objective : "another", learner->objective->plugin.name);
    if (keys)
        return keys;
    const char *had = quantize_key(th_config_get(facts->params, "model")),
               *has = quantize_key(learner->params);
    if (resumes && strcmp(had, has) != 0)
        return th_arena_printf(run->arena, "model.quantize is %s there and %s here", had, has);
    return adapter_difference(run, saved);
}

th_status th_check_same_model(const th_run_start *run, const th_checkpoint *own, th_error *error)
{
    const char *difference =
        own->foreign ? "trainhost did not write it" : model_difference(run, own, run->trains);
    if (!difference)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "%s: holds another model: %s; %s", own->path, difference,
                   run->trains ? TH_ANOTHER_MODEL_DIR
                               : "evaluate it with the model keys that it has");
}

th_status th_check_architecture(const th_run_start *run, th_error *error)
{
    th_checkpoint *source = run->source;
    if (!source->facts.model)
        return TH_OK;
    if (source->format) { /* so that the keys which its config leaves at their defaults count too */
        const th_key *tables[] = {run->learner->model.keys, run->learner->common_keys, NULL};
        th_config_check(&source->file.arena, source->published.params, tables, &(th_error){0});
    }
    const char *difference = run->new_head && run->trains
                                 ? key_differences(run, &source->facts, false)
                                 : model_difference(run, source, false);
    if (!difference)
        return TH_OK;
    if (run->trains && run->loose) {
        run->host->log(TH_WARNING, "%s is of another model: %s", source->path, difference);
        return TH_OK;
    }
    return th_fail(error, TH_BAD_INPUT, "%s is of another model: %s; give the params its values%s",
                   source->path, difference,
                   run->trains ? ", or change the model with --disable_strict_checkpoint_loading"
                               : "");
}

/* A new head, or loose loading, lets tensors be left out. That must not undo the LoRA training of a
 * layer that stays.
 */
static th_status check_adapters_kept(const th_checkpoint *source, const th_job *job,
                                     th_error *error)
{
    for (int i = 0; i < source->file.tensor_count; i++) {
        const char *name = source->file.tensors[i].name, *slash = strrchr(name, '/');
        if (!slash || strcmp(slash + 1, TH_LORA_B) != 0 || th_find_state(job, name) >= 0)
            continue;
        th_path layer = th_path_of("%.*s", (int)(slash - name), name);
        if (th_find_state(job, th_path_of("%s/weight", layer.text).text) >= 0)
            return th_fail(error, TH_BAD_INPUT,
                           "%s has a LoRA adapter on %s, which these params would drop; set its "
                           "model.lora_params again, or merge them with trainhost export and give "
                           "that folder as model.pretrained",
                           source->path, layer.text);
    }
    return TH_OK;
}

static bool holds(const th_safetensors *file, const char *name)
{
    return file->tensors && th_safetensors_find(file, name);
}

/* A published model gives its one table to both of two layers that modules_to_save has untied. A
 * checkpoint would leave the output layer random. */
static th_status check_untied_table(const th_run_start *run, th_error *error)
{
    const th_checkpoint *source = run->source;
    const char *output = run->learner->model.info.output_weight;
    if (!source->open || source->format || run->resumed || !output ||
        strcmp(output, TH_EMBEDDING_WEIGHT) != 0 || th_find_state(run->job, TH_OUTPUT_WEIGHT) < 0 ||
        holds(&source->file, TH_OUTPUT_WEIGHT) || holds(&source->frozen, TH_OUTPUT_WEIGHT))
        return TH_OK;
    return th_config_fail(error, th_config_get(run->learner->params, "lora_params"),
                          "modules_to_save",
                          "unties the embedding and the output layer, and %s has one table for "
                          "both; give the folder that trainhost export makes of it as "
                          "model.pretrained",
                          source->path);
}

/* Loose loading never evaluates random weights. */
static enum match match_wanted(const th_run_start *run)
{
    if (run->new_head || run->loose)
        return run->trains ? MATCH_LOOSE : MATCH_SUBSET;
    bool evaluates_published = run->source->format && !run->trains;
    if (run->predicts)
        return MATCH_USE;
    return run->resumed || evaluates_published ? MATCH_WHOLE : MATCH_START;
}

/* Adds the remedy to the error of a match that has failed. */
static th_status advise(const th_run_start *run, enum match match, th_error *error)
{
    if (th_has_adapters(run->source) && !th_config_get(run->learner->params, "lora_params"))
        return th_fail(error, TH_BAD_INPUT,
                       "It was trained with model.lora_params; set those again, or merge them with "
                       "trainhost export and give that folder as model.pretrained");
    if (run->resumed && !th_has_adapters(run->source) &&
        th_config_get(run->learner->params, "lora_params"))
        return th_fail(
            error, TH_BAD_INPUT,
            "It was trained without model.lora_params; leave those out, or " TH_ANOTHER_MODEL_DIR);
    if (run->predicts)
        return th_fail(error, TH_BAD_INPUT, "It does not hold the whole model; name another");
    if (run->source->misshapen)
        return th_fail(error, TH_BAD_INPUT,
                       "A weight cannot change its shape; correct the params%s",
                       run->resumed ? ", or choose another folder with -o" : "");
    if (!run->trains)
        return th_fail(error, TH_BAD_INPUT,
                       "An evaluation needs every weight; correct the params%s",
                       match == MATCH_SUBSET
                           ? ""
                           : ", or allow extra tensors with --disable_strict_checkpoint_loading");
    if (match == MATCH_LOOSE && !run->resumed && run->states == STATE_MODEL)
        return th_fail(error, TH_BAD_INPUT,
                       "It has no weight that this model takes; name another checkpoint");
    return th_fail(error, TH_BAD_INPUT, "%s",
                   run->resumed
                       ? "Correct the params, or " TH_ANOTHER_MODEL_DIR " or another optimizer"
                       : "Correct the params; or take only the weights with "
                         "--load_checkpoint_states model; or allow missing and extra tensors "
                         "with --disable_strict_checkpoint_loading");
}

th_status th_match_source(const th_run_start *run, th_error *error)
{
    enum match match = match_wanted(run);
    th_built built = {&run->learner->model, run->job};
    const char *head = run->learner->info.head;
    if (run->source->open && !run->resumed && run->relabelled && head) {
        if (!run->trains)
            return th_fail(error, TH_BAD_INPUT,
                           "%s has other labels than train_input, so its head cannot be evaluated; "
                           "train it first, or give the data that it was trained on",
                           run->source->path);
        run->source->unwanted = th_arena_printf(run->arena, "model/%s/", head);
        run->host->log(TH_INFO, "%s has other labels than the training data, so %s* starts afresh",
                       run->source->path, run->source->unwanted);
    }
    TH_TRY(check_untied_table(run, error));
    if (match == MATCH_SUBSET || (run->new_head && !run->loose))
        TH_TRY(check_adapters_kept(run->source, built.job, error));
    th_status status = run->source->open ? th_checkpoint_match(run->host, run->source, &built,
                                                               run->states, match, error)
                                         : TH_OK;
    if (status == TH_OK)
        return run->trains && !run->resumed ? th_check_architecture(run, error) : TH_OK;
    return run->source->format ? status : advise(run, match, error);
}
