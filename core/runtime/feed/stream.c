/* save_stream: batches as NumPy files, to see what the model is given. */
#include "../replicas/replicas.h"
#include "batches.h"

#include <trainhost/files.h>
#include <trainhost/npy.h>

static th_status write_fields(const struct input *input, const struct batch *batch,
                              const char *model_dir, int64_t number, th_error *error)
{
    th_path folder = th_path_of("%s/stream", model_dir);
    th_path rank = host_group.count > 1 ? th_path_of("rank%d_", host_group.rank) : (th_path){""};
    TH_TRY(th_make_folder(folder.text, error));
    for (int f = 0; f < input->field_count && !has_prompts(input); f++) {
        th_path path =
            th_path_of("%s/%s_%06lld_%s%s.npy", folder.text, input->training ? "train" : "eval",
                       (long long)number, rank.text, input->fields[f].name);
        th_draft draft;
        TH_TRY(th_draft_open(&draft, path.text, error));
        const th_field *field = &input->fields[f];
        th_write_npy(draft.stream, field->role == TH_ROLE_IDS ? TH_I32 : TH_F32, batch->rows,
                     field->shape, batch->fields[f]);
        TH_TRY(th_draft_commit(&draft, error));
    }
    return TH_OK;
}

th_status batch_save(const struct input *input, const struct batch *batch, const char *model_dir,
                     int64_t number, th_error *error)
{
    return replicas_all_reduce(write_fields(input, batch, model_dir, number, error), NULL, 0,
                               error);
}
