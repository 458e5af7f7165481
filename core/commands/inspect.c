/* trainhost inspect CHECKPOINT */
#include "../checkpoints/format.h"
#include "../checkpoints/model_dir.h"
#include "../params/flags.h"
#include "commands.h"

static void print_facts(const struct checkpoint *checkpoint)
{
    const struct checkpoint_facts *facts = &checkpoint->facts;
    const struct position *at = &facts->position;
    printf("format:       %d, written by trainhost %s\n", FORMAT_VERSION,
           checkpoint->writer_version);
    printf("model:        %s\n", facts->model);
    printf("step:         %lld of %lld\n", (long long)at->step, (long long)at->end_step);
    printf("data:         fingerprint %s; %lld epoch(s) and %lld of %lld samples read\n",
           checksum_text(facts->data_fingerprint).text, (long long)at->epoch,
           (long long)at->epoch_offset, (long long)at->epoch_samples);
}

static void print_content(const struct checkpoint *checkpoint)
{
    const th_safetensors *file = &checkpoint->file;
    int64_t parameters = 0;
    for (int i = 0; i < file->tensor_count; i++)
        if (after_prefix(file->tensors[i].name, "model/"))
            parameters += th_elements(file->tensors[i].shape);
    printf("checkpoint:   %s\n", file->path);
    printf("checksums:    %s\n", checkpoint->foreign ? "none: trainhost did not write it" : "ok");
    if (!checkpoint->foreign)
        print_facts(checkpoint);
    printf("parameters:   %s\n\n", th_count_text(parameters).text);
    for (int i = 0; i < file->tensor_count; i++)
        printf("%-56s %-4s %s\n", file->tensors[i].name, file->tensors[i].type,
               th_shape_text(file->tensors[i].shape).text);
    if (!checkpoint->foreign) {
        putchar('\n');
        th_config_write_yaml(checkpoint->facts.params, stdout);
    }
}

th_status command_inspect(th_arena *arena, char **arguments, th_error *error)
{
    struct flag_rules rules = {(const th_key *[]){NULL}, .operand = "CHECKPOINT",
                               .needs_operand = true};
    const char *path;
    th_config *options;
    TH_TRY(flags_read(arena, arguments, &rules, &path, &options, error));
    /* Of a folder, the very newest: falling back to an earlier one would hide the damage. */
    struct checkpoint_list list;
    TH_TRY(list_checkpoints(arena, path, &list, error));
    th_path file =
        list.count ? checkpoint_path(path, list.steps[list.count - 1]) : th_path_of("%s", path);
    struct checkpoint checkpoint;
    TH_TRY(checkpoint_open_any(&checkpoint, file.text, error));
    if (checkpoint.missing)
        th_fail(error, TH_DAMAGED, "%s: damaged: it lacks %s", file.text, checkpoint.missing);
    else
        print_content(&checkpoint);
    checkpoint_close(&checkpoint);
    return error->status;
}
