/* Finding, opening and verifying a checkpoint. */
#include "../log.h"
#include "format.h"
#include "model_dir.h"

#include <stdlib.h>
#include <string.h>

static th_status damaged(const th_safetensors *file, const char *cause, const char *name,
                         th_error *error)
{
    return th_fail(error, TH_DAMAGED, "%s: damaged: %s%s", file->path, cause, name);
}

static th_status verify_tensor(const th_safetensors *file, const th_stored_tensor *tensor,
                               XXH3_state_t *hash, void *piece, th_error *error)
{
    const char *expected =
        th_safetensors_metadata(file, th_path_of(CHECKSUM_PREFIX "%s", tensor->name).text);
    if (!expected)
        return damaged(file, "there is no checksum for ", tensor->name, error);
    checksum_start(hash, tensor);
    for (int64_t done = 0; done < tensor->bytes; done += PIECE_BYTES) {
        int64_t bytes = th_min(PIECE_BYTES, tensor->bytes - done);
        TH_TRY(th_safetensors_read(file, tensor, done, bytes, piece, error));
        XXH3_64bits_update(hash, piece, (size_t)bytes);
    }
    if (strcmp(expected, checksum_text(XXH3_64bits_digest(hash)).text) != 0)
        return damaged(file, "the checksum is wrong for ", tensor->name, error);
    return TH_OK;
}

static th_status verify_tensors(struct checkpoint *checkpoint, th_error *error)
{
    const th_safetensors *file = &checkpoint->file;
    XXH3_state_t *hash = XXH3_createState();
    void *piece = malloc(PIECE_BYTES);
    th_status status = hash && piece ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < file->tensor_count; i++)
        status = verify_tensor(file, &file->tensors[i], hash, piece, error);
    free(piece);
    XXH3_freeState(hash);
    for (int i = 0; i < file->metadata_count; i++) {
        const char *name = after_prefix(file->metadata[i].key, CHECKSUM_PREFIX);
        if (name && !th_safetensors_find(file, name))
            checkpoint->missing = name;
    }
    return status;
}

static th_status need(const th_safetensors *file, const char *key, const char **value,
                      th_error *error)
{
    *value = th_safetensors_metadata(file, key);
    return *value ? TH_OK : damaged(file, "its metadata lacks ", key, error);
}

static th_status read_facts(struct checkpoint *checkpoint, th_error *error)
{
    th_safetensors *file = &checkpoint->file;
    struct checkpoint_facts *facts = &checkpoint->facts;
    const char *text;
    for (const struct position_key *key = position_keys; key->name; key++) {
        TH_TRY(need(file, key->name, &text, error));
        int64_t value = strtoll(text, NULL, 10);
        if (value < 0 || value > INT64_MAX / 4)
            return damaged(file, "its metadata is wrong for ", key->name, error);
        memcpy((char *)&facts->position + key->offset, &value, sizeof value);
    }
    TH_TRY(need(file, KEY_WRITER, &checkpoint->writer_version, error));
    TH_TRY(need(file, KEY_MODEL, &facts->model, error));
    TH_TRY(need(file, KEY_FINGERPRINT, &text, error));
    facts->data_fingerprint = strtoull(text, NULL, 16);
    TH_TRY(need(file, KEY_PARAMS, &text, error));
    TH_TRY(th_config_parse(&file->arena, text, file->path, &facts->params, error));
    return facts->params->type == TH_MAP
               ? TH_OK
               : damaged(file, "its metadata is wrong for ", KEY_PARAMS, error);
}

static th_status verify(struct checkpoint *checkpoint, th_error *error)
{
    const th_safetensors *file = &checkpoint->file;
    const char *format = th_safetensors_metadata(file, KEY_FORMAT);
    const char *checksum = th_safetensors_metadata(file, KEY_CHECKSUM);
    checkpoint->foreign = !format && !checksum;
    if (checkpoint->foreign)
        return TH_OK;
    if (!format || !checksum || strcmp(checksum, checksum_text(metadata_checksum(file)).text) != 0)
        return damaged(file, "the checksum is wrong for ", "its metadata", error);
    if (strtoll(format, NULL, 10) != FORMAT_VERSION)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: it has format %s, and trainhost %s reads format %d; upgrade trainhost",
                       file->path, format, th_version(), FORMAT_VERSION);
    TH_TRY(read_facts(checkpoint, error));
    return verify_tensors(checkpoint, error);
}

th_status checkpoint_open(struct checkpoint *checkpoint, const char *path, th_error *error)
{
    *checkpoint = (struct checkpoint){.open = true};
    th_status status = th_safetensors_open(&checkpoint->file, path, error);
    if (status == TH_OK)
        status = verify(checkpoint, error);
    if (status != TH_OK)
        checkpoint_close(checkpoint);
    return status;
}

static th_status open_newest_of(struct checkpoint *checkpoint, const char *model_dir,
                                struct checkpoint_list list, th_error *error)
{
    for (int i = list.count - 1; i >= 0; i--) {
        th_path path = checkpoint_path(model_dir, list.steps[i]);
        th_error problem = {0};
        th_status status = checkpoint_open(checkpoint, path.text, &problem);
        if (status == TH_OK)
            return TH_OK;
        if (status != TH_DAMAGED)
            return th_fail(error, status, "%s", problem.message);
        if (i == 0)
            return th_fail(error, status,
                           "%s, and no other checkpoint there is good; restore one, or choose "
                           "another folder",
                           problem.message);
        log_line(TH_WARNING, "%s; trying the checkpoint before it", problem.message);
    }
    return TH_OK;
}

th_status checkpoint_open_newest(struct checkpoint *checkpoint, const char *model_dir,
                                 th_error *error)
{
    th_arena arena = {0};
    struct checkpoint_list list;
    *checkpoint = (struct checkpoint){0};
    th_status status = list_checkpoints(&arena, model_dir, &list, error);
    if (status == TH_OK)
        status = open_newest_of(checkpoint, model_dir, list, error);
    th_arena_free(&arena);
    return status;
}

th_status checkpoint_open_any(struct checkpoint *checkpoint, const char *path, th_error *error)
{
    if (!th_is_folder(path))
        return checkpoint_open(checkpoint, path, error);
    TH_TRY(checkpoint_open_newest(checkpoint, path, error));
    if (!checkpoint->open)
        return th_fail(error, TH_NOT_FOUND,
                       "%s: has no checkpoint_<step>.mdl; name a checkpoint or a model_dir", path);
    log_line(TH_INFO, "The newest checkpoint in %s is %s", path, checkpoint->file.path);
    return TH_OK;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    th_safetensors_close(&checkpoint->file);
    *checkpoint = (struct checkpoint){0};
}
