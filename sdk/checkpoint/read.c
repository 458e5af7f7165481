/* Opening and verifying a checkpoint. */
#include "internal.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/private/reference.h>
#include <unistd.h>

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
    if (strcmp(expected, th_checksum_text(XXH3_64bits_digest(hash)).text) != 0)
        return damaged(file, "the checksum is wrong for ", tensor->name, error);
    return TH_OK;
}

/* Those whose names start with the prefix. */
static th_status verify_tensors(const th_safetensors *file, const char *prefix,
                                const char **missing, th_error *error)
{
    XXH3_state_t *hash = XXH3_createState();
    void *piece = malloc(PIECE_BYTES);
    th_status status = hash && piece ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < file->tensor_count; i++)
        if (after_prefix(file->tensors[i].name, prefix))
            status = verify_tensor(file, &file->tensors[i], hash, piece, error);
    free(piece);
    XXH3_freeState(hash);
    for (int i = 0; i < file->metadata_count; i++) {
        const char *name = after_prefix(file->metadata[i].key, CHECKSUM_PREFIX);
        if (name && !th_safetensors_find(file, name))
            *missing = name;
    }
    return status;
}

static th_status need(const th_safetensors *file, const char *key, const char **value,
                      th_error *error)
{
    *value = th_safetensors_metadata(file, key);
    return *value ? TH_OK : damaged(file, "its metadata lacks ", key, error);
}

static th_status read_facts(th_checkpoint *checkpoint, th_error *error)
{
    th_safetensors *file = &checkpoint->file;
    th_checkpoint_facts *facts = &checkpoint->facts;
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
    facts->frozen = th_safetensors_metadata(file, KEY_FROZEN);
    if (facts->frozen && strchr(facts->frozen, '/'))
        return damaged(file, "its metadata is wrong for ", KEY_FROZEN, error);
    if ((facts->best_metric = th_safetensors_metadata(file, KEY_BEST_METRIC))) {
        TH_TRY(need(file, KEY_BEST_VALUE, &text, error));
        facts->best_value = strtod(text, NULL);
        TH_TRY(need(file, KEY_BEST_FINGERPRINT, &text, error));
        facts->best_fingerprint = strtoull(text, NULL, 16);
        text = th_safetensors_metadata(file, KEY_BEST_SAMPLES);
        facts->best_samples = text ? strtoull(text, NULL, 16) : 0;
    }
    TH_TRY(need(file, KEY_PARAMS, &text, error));
    TH_TRY(th_config_parse(&file->arena, text, file->path, &facts->params, error));
    return facts->params->type == TH_MAP
               ? TH_OK
               : damaged(file, "its metadata is wrong for ", KEY_PARAMS, error);
}

static th_status verify(th_checkpoint *checkpoint, const char *prefix, th_error *error)
{
    const th_safetensors *file = &checkpoint->file;
    const char *format = th_safetensors_metadata(file, KEY_FORMAT);
    const char *checksum = th_safetensors_metadata(file, KEY_CHECKSUM);
    checkpoint->foreign = !format && !checksum;
    if (checkpoint->foreign)
        return TH_OK;
    if (!format || !checksum ||
        strcmp(checksum, th_checksum_text(th_metadata_checksum(file)).text) != 0)
        return damaged(file, "the checksum is wrong for ", "its metadata", error);
    checkpoint->facts.format = strtoll(format, NULL, 10);
    if (checkpoint->facts.format < 1 || checkpoint->facts.format > TH_CHECKPOINT_FORMAT)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: it has format %s, and trainhost %s reads format %d; upgrade trainhost",
                       file->path, format, th_version(), TH_CHECKPOINT_FORMAT);
    TH_TRY(read_facts(checkpoint, error));
    return verify_tensors(file, prefix, &checkpoint->missing, error);
}

th_status open_frozen(th_safetensors *file, const char *path, th_error *error)
{
    const char *missing = NULL;
    TH_TRY(th_safetensors_open(file, path, error));
    if (strcmp(strrchr(path, '/') + 1, frozen_name(file).text) != 0)
        return damaged(file, "the checksum is wrong for ", "its metadata", error);
    TH_TRY(verify_tensors(file, "", &missing, error));
    return missing ? damaged(file, "it lacks ", missing, error) : TH_OK;
}

bool frozen_is_good(const char *path)
{
    th_safetensors file;
    bool good = open_frozen(&file, path, &(th_error){0}) == TH_OK;
    th_safetensors_close(&file);
    return good;
}

/* The kernel still knows the folder of a file that has been pruned since it was opened. */
th_path th_path_beside(const th_checkpoint *checkpoint, const char *name)
{
    th_path real = {""};
    if (readlink(th_path_of("/proc/self/fd/%d", checkpoint->file.file).text, real.text,
                 sizeof real.text - 1) < 0 &&
        !realpath(checkpoint->path, real.text))
        real = th_path_of("%s", checkpoint->path);
    return th_path_of("%s/%s", dirname(real.text), name);
}

/* Its failure is not the checkpoint's damage: an earlier checkpoint would need the same file. */
static th_status add_frozen(th_checkpoint *checkpoint, th_error *error)
{
    th_path path = th_path_beside(checkpoint, checkpoint->facts.frozen);
    th_error problem = {0};
    if (open_frozen(&checkpoint->frozen, path.text, &problem) == TH_OK)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s; %s keeps its frozen weights there, so put a good copy beside it",
                   problem.message, checkpoint->path);
}

static th_status open_file(const th_host *host, th_checkpoint *checkpoint, const char *path,
                           const char *prefix, th_error *error)
{
    *checkpoint = (th_checkpoint){0};
    TH_TRY(refuse_foreign_file(host, path, error));
    checkpoint->open = true;
    TH_TRY(th_safetensors_open(&checkpoint->file, path, error));
    checkpoint->path = checkpoint->file.path;
    return verify(checkpoint, prefix, error);
}

th_status th_checkpoint_open(const th_host *host, th_checkpoint *checkpoint, const char *path,
                             th_error *error)
{
    th_status status = open_file(host, checkpoint, path, "", error);
    if (status == TH_OK && checkpoint->facts.frozen)
        status = add_frozen(checkpoint, error);
    if (status != TH_OK)
        th_checkpoint_close(checkpoint);
    return status;
}

void peek_file(const th_host *host, th_checkpoint *checkpoint, const char *path)
{
    if (open_file(host, checkpoint, path, ASSET_PREFIX, &(th_error){0}) != TH_OK ||
        checkpoint->foreign)
        th_checkpoint_close(checkpoint);
}

void th_checkpoint_close(th_checkpoint *checkpoint)
{
    if (checkpoint->import)
        checkpoint->format->close(checkpoint->import);
    th_safetensors_close(&checkpoint->file);
    th_safetensors_close(&checkpoint->frozen);
    *checkpoint = (th_checkpoint){0};
}

th_status checkpoint_asset(const th_checkpoint *checkpoint, const char *name, th_arena *arena,
                           const char **text, th_error *error)
{
    const th_stored_tensor *tensor =
        th_safetensors_find(&checkpoint->file, th_path_of(ASSET_PREFIX "%s", name).text);
    char *data = tensor ? th_arena_alloc(arena, (size_t)tensor->bytes + 1) : NULL;
    if (!(*text = data))
        return tensor ? th_out_of_memory(error) : TH_OK;
    return th_safetensors_read(&checkpoint->file, tensor, 0, tensor->bytes, data, error);
}

th_status th_checkpoint_restore_assets(const th_host *host, const th_checkpoint *checkpoint,
                                       th_error *error)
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
            status = host->keep_asset(name, data, (size_t)tensor->bytes, error);
        free(data);
    }
    return status;
}
