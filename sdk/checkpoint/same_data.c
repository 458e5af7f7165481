/* Whether a checkpoint was trained, or chosen as the best, on a run's data. */
#include <trainhost/private/run_start.h>

/* Where the processor cannot tell what release 0.1 made of the files, they are compared by name. */
bool th_has_corrected_samples(const th_run_start *run, const th_checkpoint_facts *facts)
{
    const th_config *earlier = th_config_get(facts->params, "train_input");
    if (!run->resumed || !run->has_first_fingerprint || !run->data.info->corrections ||
        facts->data_fingerprint == run->data.info->fingerprint)
        return false;
    if (run->data.info->first_release_fingerprint)
        return run->data.info->first_release_fingerprint == facts->data_fingerprint;
    static const char *const keys[] = {"data_dir", "data_subset", "validation_split"};
    bool same = true;
    for (int i = 0; i < TH_COUNT(keys); i++)
        same &= th_config_equal(th_config_get(earlier, keys[i]),
                                th_config_get(run->data.params, keys[i]));
    return same;
}

static th_status check_same_data(const th_run_start *run, const th_checkpoint *own, th_error *error)
{
    if (own->facts.data_fingerprint == run->data.info->fingerprint ||
        th_has_corrected_samples(run, &own->facts))
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: was trained on other data than train_input gives; " TH_ANOTHER_MODEL_DIR,
                   own->path);
}

th_status th_check_same_job(const th_run_start *run, th_error *error)
{
    th_checkpoint own;
    th_error problem = {0};
    if (run->resumed)
        return check_same_data(run, run->source, error);
    if (th_config_integer(run->options, "stage") > 1)
        return TH_OK;
    if (th_checkpoint_open_newest(run->host, &own, run->model_dir, &problem) != TH_OK || !own.open)
        return TH_OK; /* what cannot be read is set aside, not lost */
    th_status status = th_check_same_model(run, &own, error);
    if (status == TH_OK)
        status = check_same_data(run, &own, error);
    th_checkpoint_close(&own);
    return status;
}

static bool same_key(const th_config *was, const th_config *is, const char *key)
{
    return th_config_equal(th_config_get(was, key), th_config_get(is, key));
}

/* Release 0.1 kept no fingerprint of the samples, so there the keys that choose them are compared.
 */
bool th_best_has_samples(const th_run_start *run, const th_checkpoint *best,
                         th_loaded_input evaluation, uint64_t samples, bool whole)
{
    static const char *const keys[] = {"max_sequence_length", "shuffle",   "shuffle_seed",
                                       "shuffle_buffer",      "drop_last", "drop_last_batch",
                                       "data_subset"};
    const th_checkpoint_facts *facts = &best->facts;
    if (facts->best_samples)
        return facts->best_samples == samples;
    const th_config *earlier = th_config_get(facts->params, "runconfig"),
                    *input = th_config_first(th_config_get(facts->params, "eval_input"));
    bool same = facts->best_fingerprint == evaluation.info->fingerprint &&
                same_key(earlier, run->options, "eval_steps") &&
                same_key(earlier, run->options, "seed") &&
                (whole || same_key(input, evaluation.params, "batch_size"));
    for (int i = 0; input && i < TH_COUNT(keys); i++)
        same &= same_key(input, evaluation.params, keys[i]);
    const th_config *model = th_config_get(facts->params, "model");
    for (const th_key *key = run->learner->model.keys; key && key->name; key++)
        same &=
            !(key->flags & TH_KEY_SCALES_LOSS) || same_key(model, run->learner->params, key->name);
    return same;
}
