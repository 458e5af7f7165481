/* Checking that the evaluations share no rows with the training. */
#include "../base/log.h"
#include "input.h"

/* Each copy would hold out other rows. */
static th_status check_each_file_once(th_arena *arena, const struct input *set, th_error *error)
{
    const char *twice = th_repeated_file(arena, &set->info);
    if (twice)
        return th_config_fail(
            error, set->params, "validation_split",
            "data_dir has %s twice, so its held-out rows could be trained on; give it once", twice);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status check_set(struct inputs *inputs, const struct input *train, struct input *set,
                           th_error *error)
{
    th_overlap found = {OVERLAP_NONE};
    if (set->held_out)
        return check_each_file_once(inputs->settings->arena, set, error);
    /* A mixture's sources have subsets of their own, which a list of files does not show. */
    if (!th_config_get(train->params, "mixture") && !th_config_get(set->params, "mixture"))
        TH_TRY(th_find_overlap(inputs->settings->arena, loaded_input(train), loaded_input(set),
                               &found, error));
    if (found.extent == OVERLAP_PARTIAL && !inputs->origin->from_first_release)
        return th_config_fail(
            error, set->params, "data_dir",
            "%s is also training data, so the metrics would flatter the model; %s", found.path,
            found.remedy);
    bool is_copy = set->info.file_count && set->info.fingerprint == train->info.fingerprint;
    if ((set->on_training_data = found.extent != OVERLAP_NONE || is_copy))
        log_line(
            found.extent == OVERLAP_PARTIAL ? TH_WARNING : TH_INFO,
            "%s %s the training data, so its metrics are labelled as on training data; to hold "
            "some out, set train_input.validation_split in its place",
            th_config_path(set->params).text, found.extent == OVERLAP_PARTIAL ? "overlaps" : "is");
    return TH_OK;
}

/* A run that only evaluates has no use for the training data, which may be large or gone. It is
 * opened only if an evaluation's file lies where the training's do. */
static bool needs_training_data(const struct inputs *inputs)
{
    const th_config *paths = th_config_get(inputs->train.params, "data_dir");
    for (const struct input *set = &inputs->eval; inputs->train.created && set; set = set->next)
        if (!set->held_out && set->table == inputs->train.table &&
            th_reads_within(&set->info, paths))
            return true;
    return false;
}

/* A wider split than the training's reaches into the rows that the checkpoint has learned. */
static th_status check_split_as_trained(const struct inputs *inputs, const struct input *set,
                                        th_error *error)
{
    const th_config *trained = th_config_get(inputs->origin->params, "train_input"),
                    *paths = th_config_get(trained, "data_dir");
    double share = th_config_number(trained, "validation_split");
    if (!paths || th_config_number(set->params, "validation_split") <= share)
        return TH_OK;
    bool shared = th_config_equal(paths, th_config_get(set->params, "data_dir")) ||
                  th_reads_within(&set->info, paths);
    return shared ? th_config_fail(error, inputs->train.params, "validation_split",
                                   "%s was trained on this data with a share of %g held out, so "
                                   "the metrics would flatter it; hold out no more than that, or "
                                   "evaluate on other data",
                                   inputs->origin->path, share)
                  : TH_OK;
}

th_status check_held_out(struct inputs *inputs, uint64_t trained_on, th_error *error)
{
    const struct settings *settings = inputs->settings;
    struct input train = inputs->train;
    if (!settings->trains)
        train.info.fingerprint = trained_on;
    if (!settings->trains && needs_training_data(inputs))
        input_open(inputs, &train, &(th_error){0});
    for (struct input *set = &inputs->eval; set && settings->evaluates; set = set->next)
        TH_TRY(check_set(inputs, &train, set, error));
    return inputs->eval.held_out && !settings->trains
               ? check_split_as_trained(inputs, &inputs->eval, error)
               : TH_OK;
}
