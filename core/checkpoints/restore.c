/* Giving a job's state its values: from a checkpoint, or from its initializers. */
#include "../loader/host.h"
#include "../log.h"
#include "format.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NAMED = 8 };

static bool add_state_named(const char *name, size_t length, unsigned *states)
{
    /* The last two are the Model Zoo's. A checkpoint has neither, so they load nothing. */
    static const struct {
        const char *name;
        unsigned bits;
    } known[] = {{"all", STATE_ALL},
                 {"model", STATE_MODEL},
                 {"optimizer", STATE_OPTIMIZER},
                 {"lr_scheduler", STATE_SCHEDULE},
                 {"dataloader", STATE_DATA},
                 {"global_step", STATE_STEP},
                 {"grad_scaler", 0},
                 {"sparsity", 0}};
    for (int i = 0; i < TH_COUNT(known); i++) {
        if (strlen(known[i].name) == length && strncmp(known[i].name, name, length) == 0) {
            *states |= known[i].bits;
            return true;
        }
    }
    return false;
}

th_status checkpoint_read_states(const th_config *run, unsigned *states, th_error *error)
{
    const th_config *list = th_config_get(run, "load_checkpoint_states");
    *states = 0;
    for (const th_config *item = th_config_first(list); item; item = th_config_next(list, item)) {
        for (const char *name = item->text; *(name += strspn(name, ", "));) {
            size_t length = strcspn(name, ", ");
            if (!add_state_named(name, length, states))
                return th_config_fail(error, list, NULL,
                                      "unknown state \"%.*s\"; the states are model, optimizer, "
                                      "lr_scheduler, dataloader, global_step and all",
                                      (int)length, name);
            name += length;
        }
    }
    return *states ? TH_OK : th_config_fail(error, list, NULL, "names no state; try model or all");
}

static bool is_picked(const char *name, unsigned states)
{
    return (states & STATE_MODEL && after_prefix(name, "model/")) ||
           (states & STATE_OPTIMIZER && after_prefix(name, "optimizer/"));
}

/* Names the first few differences, and counts the rest. */
struct differences {
    th_error lines;
    int count;
    bool shapes;
};

static bool has_room(struct differences *found)
{
    return found->count++ < MAX_NAMED;
}

static void compare(const th_safetensors *file, const th_job *job, unsigned states,
                    struct differences *found)
{
    for (int i = 0; i < job->state_count; i++) {
        const th_state *state = job->states[i];
        const th_stored_tensor *tensor = th_safetensors_find(file, state->name);
        if (!is_picked(state->name, states))
            continue;
        if (!tensor && has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  it lacks %s", state->name);
        if (!tensor || (th_same_shape(tensor->shape, state->shape) &&
                        strcmp(tensor->type, stored_type(state->type)) == 0))
            continue;
        found->shapes = true;
        if (has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  %s is %s %s there, and %s %s here", state->name,
                    tensor->type, th_shape_text(tensor->shape).text, stored_type(state->type),
                    th_shape_text(state->shape).text);
    }
    for (int i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if (is_picked(name, states) && th_find_state(job, name) < 0 && has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  it has %s, which this job lacks", name);
    }
    if (found->count > MAX_NAMED)
        th_fail(&found->lines, TH_BAD_INPUT, "  and %d more", found->count - MAX_NAMED);
}

th_status checkpoint_match(const struct checkpoint *checkpoint, const th_job *job, unsigned states,
                           bool strict, th_error *error)
{
    struct differences found = {0};
    const char *path = checkpoint->file.path;
    compare(&checkpoint->file, job, states, &found);
    if (found.count == 0)
        return TH_OK;
    if (strict || found.shapes)
        return th_fail(error, TH_BAD_INPUT, "%s: does not match this model and optimizer:\n%s",
                       path, found.lines.message);
    log_line(TH_WARNING, "%s matches only in part; what it lacks starts afresh:\n%s", path,
             found.lines.message);
    return TH_OK;
}

static th_status restore_state(const th_safetensors *file, const th_stored_tensor *tensor,
                               const struct device *device, const th_state *state, int number,
                               uint64_t seed, float *piece, th_error *error)
{
    const th_initializer *first = &state->initializer;
    if (!tensor && first->distribution == TH_FILL && first->mean == 0)
        return TH_OK; /* as the backend loaded it */
    for (int64_t done = 0; done < state->bytes; done += PIECE_BYTES) {
        int64_t bytes = th_min(PIECE_BYTES, state->bytes - done);
        if (tensor)
            TH_TRY(th_safetensors_read(file, tensor, done, bytes, piece, error));
        else
            th_initialize(first, seed, state->name, done / 4, bytes / 4, piece);
        TH_TRY(device_write(device, number, done, bytes, piece, error));
    }
    return TH_OK;
}

th_status checkpoint_restore(const struct checkpoint *checkpoint, unsigned states,
                             const struct device *device, const th_job *job, uint64_t seed,
                             th_error *error)
{
    float *piece = malloc(PIECE_BYTES);
    th_status status = piece ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < job->state_count; i++) {
        const th_state *state = job->states[i];
        const th_stored_tensor *tensor = checkpoint->open && is_picked(state->name, states)
                                             ? th_safetensors_find(&checkpoint->file, state->name)
                                             : NULL;
        status = restore_state(&checkpoint->file, tensor, device, state, i, seed, piece, error);
    }
    free(piece);
    return status;
}

th_status checkpoint_restore_assets(const struct checkpoint *checkpoint, th_error *error)
{
    const th_safetensors *file = &checkpoint->file;
    th_status status = TH_OK;
    for (int i = 0; status == TH_OK && i < file->tensor_count; i++) {
        const th_stored_tensor *tensor = &file->tensors[i];
        const char *name = after_prefix(tensor->name, ASSET_PREFIX);
        if (!name)
            continue;
        void *data = malloc((size_t)tensor->bytes + 1);
        status = data ? th_safetensors_read(file, tensor, 0, tensor->bytes, data, error)
                      : th_out_of_memory(error);
        if (status == TH_OK)
            status = host.keep_asset(name, data, (size_t)tensor->bytes, error);
        free(data);
    }
    return status;
}
