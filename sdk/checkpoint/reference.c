/* An objective's reference in a model_dir: two assets in each checkpoint, and one file of the
 * starting weights. That file has the form of frozen weights, so it is no wider than they came,
 * runs from one base share its bytes, and it goes wherever checkpoints are set aside. */
#include "internal.h"

#include <trainhost/private/reference.h>

#define ORIGIN_ASSET "reference" /* a line with the objective's name, and then the file's */
#define OUTPUTS_ASSET "reference_outputs"

/* Dropping an asset first lets the host use its memory again. */
th_status th_keep_reference(const th_host *host, th_saved_reference reference, th_error *error)
{
    TH_TRY(host->keep_asset(ORIGIN_ASSET, NULL, 0, error));
    TH_TRY(host->keep_asset(OUTPUTS_ASSET, NULL, 0, error));
    if (!reference.objective)
        return TH_OK;
    th_path origin = th_path_of("%s\n%s", reference.objective, reference.file);
    TH_TRY(host->keep_asset(ORIGIN_ASSET, origin.text, strlen(origin.text), error));
    return host->keep_asset(OUTPUTS_ASSET, reference.outputs, reference.bytes, error);
}

th_status th_read_reference(const th_checkpoint *checkpoint, th_arena *arena,
                            th_saved_reference *reference, th_error *error)
{
    const char *origin, *outputs;
    *reference = (th_saved_reference){0};
    if (!checkpoint->open || checkpoint->foreign)
        return TH_OK;
    TH_TRY(checkpoint_asset(checkpoint, ORIGIN_ASSET, arena, &origin, error));
    TH_TRY(checkpoint_asset(checkpoint, OUTPUTS_ASSET, arena, &outputs, error));
    if (!origin)
        return TH_OK;
    const char *end = strchr(origin, '\n');
    if (!end || !outputs || strchr(end, '/'))
        return th_fail(error, TH_DAMAGED, "%s: damaged: its asset " ORIGIN_ASSET " is wrong",
                       checkpoint->path);
    *reference = (th_saved_reference){
        th_arena_printf(arena, "%.*s", (int)(end - origin), origin), end + 1, outputs,
        (size_t)th_safetensors_find(&checkpoint->file, ASSET_PREFIX OUTPUTS_ASSET)->bytes};
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status th_load_starting_weights(const th_host *host, const th_checkpoint *checkpoint,
                                   const char *name, const struct device *device, const th_job *job,
                                   th_error *error)
{
    if (!*name)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its training did not store the weights that it began with, and they "
                       "are the reference for new samples; start a new one from this checkpoint, "
                       "with --load_checkpoint_states model",
                       checkpoint->path);
    th_checkpoint start = {0};
    th_error problem = {0};
    th_status status = open_frozen(&start.file, th_path_beside(checkpoint, name).text, &problem);
    if (status == TH_OK)
        status = restore_stored(host, &start, device, job, error);
    else
        status = th_fail(error, status == TH_FAILED ? status : TH_BAD_INPUT,
                         "%s; %s keeps the weights that its training began with there, as the "
                         "reference for new samples, so put a good copy beside it",
                         problem.message, checkpoint->path);
    th_checkpoint_close(&start);
    return status;
}
