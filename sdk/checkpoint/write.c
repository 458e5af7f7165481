/* Writing a checkpoint: the header with blank checksums, the tensors a piece at a time, then the
 * header again. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALIGNMENT = 64 };

struct writer {
    th_safetensors content;
    const struct device *device;
    const th_job *job;
    int64_t step;
    const struct asset *assets;
    int first_checksum; /* the metadata entry of tensor 0 */
    int format;
    th_state_kind kind;             /* of the states in a file of weights alone */
    const enum narrow_type *narrow; /* by state; null to store each as it is */
    XXH3_state_t *hash;
    void *piece;
    const char **copies; /* by tensor; null unless they have been staged */
    th_draft draft;      /* without a stream, only the checksums are made */
};

static void add_tensor(th_safetensors *content, th_stored_tensor tensor)
{
    if (content->tensor_count > 0) {
        const th_stored_tensor *last = &content->tensors[content->tensor_count - 1];
        tensor.offset = last->offset + last->bytes;
    }
    th_stored_tensor *tensors =
        th_arena_grow(&content->arena, content->tensors, content->tensor_count, sizeof tensor);
    if (tensors) {
        tensors[content->tensor_count++] = tensor;
        content->tensors = tensors;
    }
}

static void add_metadata(th_safetensors *content, const char *key, const char *value)
{
    th_metadata *entries =
        th_arena_grow(&content->arena, content->metadata, content->metadata_count, sizeof *entries);
    if (entries) {
        entries[content->metadata_count++] =
            (th_metadata){key, th_arena_printf(&content->arena, "%s", value)};
        content->metadata = entries;
    }
}

static bool is_in_checkpoint(const th_state *state)
{
    return is_own(state, TH_STATE_WEIGHT) || is_own(state, TH_STATE_OPTIMIZER);
}

static enum narrow_type narrow_type_of(const struct writer *w, int state)
{
    return w->narrow ? w->narrow[state] : NARROW_NONE;
}

static void list_states(struct writer *w, bool weights_alone)
{
    for (int i = 0; i < w->job->state_count; i++) {
        const th_state *state = w->job->states[i];
        if (weights_alone ? !is_own(state, w->kind) : !is_in_checkpoint(state))
            continue;
        enum narrow_type narrow = narrow_type_of(w, i);
        const char *type = narrow == NARROW_F16    ? "F16"
                           : narrow == NARROW_BF16 ? "BF16"
                                                   : safetensors_type(state->type);
        add_tensor(&w->content, (th_stored_tensor){state->name, type, state->shape, 0,
                                                   narrow ? state->bytes / 2 : state->bytes});
        if (narrow == NARROW_F16 || th_is_quantized(state->type))
            w->format = (int)th_max(w->format, 2);
    }
}

static void list_assets(th_safetensors *content, const struct asset *assets)
{
    for (const struct asset *asset = assets; asset; asset = asset->next) {
        const char *name = th_arena_printf(&content->arena, ASSET_PREFIX "%s", asset->name);
        int64_t bytes = (int64_t)asset->bytes;
        add_tensor(content, (th_stored_tensor){name, "U8", TH_SHAPE(bytes), 0, bytes});
    }
}

static void list_facts(th_safetensors *content, const th_checkpoint_facts *facts)
{
    th_arena *arena = &content->arena;
    add_metadata(content, KEY_WRITER, th_version());
    add_metadata(content, KEY_MODEL, facts->model);
    add_metadata(content, KEY_FINGERPRINT, th_checksum_text(facts->data_fingerprint).text);
    add_metadata(content, KEY_PARAMS, th_config_json(arena, facts->params));
    for (const struct position_key *key = position_keys; key->name; key++) {
        int64_t value;
        memcpy(&value, (const char *)&facts->position + key->offset, sizeof value);
        add_metadata(content, key->name, th_arena_printf(arena, "%lld", (long long)value));
    }
    if (facts->frozen)
        add_metadata(content, KEY_FROZEN, facts->frozen);
    if (facts->best_metric) {
        add_metadata(content, KEY_BEST_METRIC, facts->best_metric);
        add_metadata(content, KEY_BEST_VALUE, th_number_text(facts->best_value).text);
        add_metadata(content, KEY_BEST_FINGERPRINT, th_checksum_text(facts->best_fingerprint).text);
        add_metadata(content, KEY_BEST_SAMPLES, th_checksum_text(facts->best_samples).text);
    }
}

/* Without facts, it is the file of frozen weights. */
static void start(struct writer *w, const th_checkpoint_facts *facts)
{
    th_safetensors *content = &w->content;
    th_arena *arena = &content->arena;
    w->hash = XXH3_createState();
    w->piece = th_arena_alloc(arena, PIECE_BYTES);
    arena->failed |= !w->hash;
    add_metadata(content, KEY_CHECKSUM, th_checksum_text(0).text);
    w->format = (int)th_max(1, facts ? facts->format : 0);
    list_states(w, !facts);
    add_metadata(content, KEY_FORMAT, th_arena_printf(arena, "%d", w->format));
    if (facts) {
        list_assets(content, w->assets);
        list_facts(content, facts);
    }
    w->first_checksum = content->metadata_count;
    for (int i = 0; i < content->tensor_count; i++)
        add_metadata(content,
                     th_arena_printf(arena, CHECKSUM_PREFIX "%s", content->tensors[i].name),
                     th_checksum_text(0).text);
}

static bool all_finite(const void *data, int64_t count)
{
    const uint32_t *bits = data, exponent = 0x7F800000;
    uint32_t any = 0;
    for (int64_t i = 0; i < count; i++)
        any |= (bits[i] & exponent) == exponent;
    return !any;
}

static th_status write_bytes(struct writer *w, const void *data, size_t bytes, th_error *error)
{
    XXH3_64bits_update(w->hash, data, bytes);
    if (w->draft.stream && fwrite(data, 1, bytes, w->draft.stream) != bytes)
        return th_fail_errno(error, TH_FAILED, w->draft.path.text, "write");
    return TH_OK;
}

static th_status write_state(struct writer *w, int number, const char *copy, th_error *error)
{
    const th_state *state = w->job->states[number];
    int64_t most = th_piece_bytes(state->type, PIECE_BYTES);
    for (int64_t done = 0; done < state->bytes; done += most) {
        int64_t bytes = th_min(most, state->bytes - done);
        const void *piece = copy ? copy + done : w->piece;
        if (!copy)
            TH_TRY(th_device_read(w->device, number, done, bytes, w->piece, error));
        if (state->type == TH_F32 && !all_finite(piece, bytes / 4))
            return th_fail(error, TH_FAILED,
                           "step %lld left a NaN or infinity in %s, so it is not saved; lower the "
                           "learning rate",
                           (long long)w->step, state->name);
        if (narrow_type_of(w, number)) { /* never a staged copy */
            narrow_in_place(w->piece, bytes / 4, narrow_type_of(w, number));
            bytes /= 2;
        }
        TH_TRY(write_bytes(w, piece, (size_t)bytes, error));
    }
    return TH_OK;
}

static void set_checksum(struct writer *w, int entry, uint64_t checksum)
{
    w->content.metadata[entry].value =
        th_arena_printf(&w->content.arena, "%s", th_checksum_text(checksum).text);
}

/* Null if the tensor is a state. */
static const void *asset_of(const struct writer *w, const th_stored_tensor *tensor)
{
    const char *name = after_prefix(tensor->name, ASSET_PREFIX);
    for (const struct asset *asset = w->assets; name && asset; asset = asset->next)
        if (strcmp(asset->name, name) == 0)
            return asset->data;
    return NULL;
}

static th_status write_tensors(struct writer *w, th_error *error)
{
    for (int i = 0; i < w->content.tensor_count; i++) {
        const th_stored_tensor *tensor = &w->content.tensors[i];
        bool is_asset = after_prefix(tensor->name, ASSET_PREFIX);
        const char *data = w->copies ? w->copies[i] : asset_of(w, tensor);
        checksum_start(w->hash, tensor);
        TH_TRY(is_asset ? write_bytes(w, data, (size_t)tensor->bytes, error)
                        : write_state(w, th_find_state(w->job, tensor->name), data, error));
        set_checksum(w, w->first_checksum + i, XXH3_64bits_digest(w->hash));
    }
    set_checksum(w, 0, th_metadata_checksum(&w->content));
    return w->content.arena.failed ? th_out_of_memory(error) : TH_OK;
}

static th_status write_content(struct writer *w, th_error *error)
{
    TH_TRY(th_safetensors_write_header(&w->content, w->draft.stream, error));
    TH_TRY(write_tensors(w, error));
    if (fseek(w->draft.stream, 0, SEEK_SET) != 0)
        return th_fail_errno(error, TH_FAILED, w->draft.path.text, "write");
    return th_safetensors_write_header(&w->content, w->draft.stream, error);
}

static th_status write_file(struct writer *w, const char *path, th_error *error)
{
    if (w->content.arena.failed)
        return th_out_of_memory(error);
    TH_TRY(th_draft_open(&w->draft, path, error));
    th_status status = write_content(w, error);
    if (status == TH_OK)
        return th_draft_commit(&w->draft, error);
    th_draft_discard(&w->draft);
    return status;
}

static th_status finish(struct writer *w, th_status status)
{
    XXH3_freeState(w->hash);
    th_arena_free(&w->content.arena);
    return status;
}

static struct writer writer_of(th_checkpoint_content content)
{
    struct writer w = {.device = content.device,
                       .job = content.job,
                       .step = content.facts->position.step,
                       .assets = content.assets};
    start(&w, content.facts);
    return w;
}

th_status th_checkpoint_write(const char *path, th_checkpoint_content content, th_error *error)
{
    struct writer w = writer_of(content);
    return finish(&w, write_file(&w, path, error));
}

int64_t staged_bytes(const th_job *job)
{
    int64_t bytes = 0;
    for (int i = 0; i < job->state_count; i++)
        if (is_in_checkpoint(job->states[i]))
            bytes += th_round_up(job->states[i]->bytes, ALIGNMENT);
    return bytes;
}

static th_status copy_tensors(struct writer *w, char *staging, th_error *error)
{
    th_arena *arena = &w->content.arena;
    w->copies = th_arena_alloc(arena, (size_t)w->content.tensor_count * sizeof *w->copies);
    for (int i = 0; !arena->failed && i < w->content.tensor_count; i++) {
        const th_stored_tensor *tensor = &w->content.tensors[i];
        const void *asset = asset_of(w, tensor);
        if (asset) {
            w->copies[i] = th_arena_copy(arena, asset, (size_t)tensor->bytes);
            continue;
        }
        w->copies[i] = staging;
        TH_TRY(th_device_read(w->device, th_find_state(w->job, tensor->name), 0, tensor->bytes,
                              staging, error));
        staging += th_round_up(tensor->bytes, ALIGNMENT);
    }
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status stage_checkpoint(th_checkpoint_content content, char *staging, struct writer **writer,
                           th_error *error)
{
    struct writer w = writer_of(content);
    th_status status = copy_tensors(&w, staging, error);
    if (status != TH_OK)
        return finish(&w, status);
    if (!(*writer = malloc(sizeof w)))
        return finish(&w, th_out_of_memory(error));
    **writer = w;
    return TH_OK;
}

th_status write_staged(struct writer *writer, const char *path, th_error *error)
{
    th_status status = finish(writer, write_file(writer, path, error));
    free(writer);
    return status;
}

/* ---- The frozen weights */

/* Makes the checksums, which give the name. */
static th_status identify_frozen(struct writer *w, th_frozen_file *file, th_error *error)
{
    start(w, NULL);
    if (w->content.arena.failed)
        return th_out_of_memory(error);
    TH_TRY(write_tensors(w, error));
    *file = (th_frozen_file){frozen_name(&w->content), w->format};
    return TH_OK;
}

static bool has_frozen_file(const char *folder)
{
    th_arena arena = {0};
    const char **names;
    int count;
    bool found = false;
    if (th_list_folder(&arena, folder, &names, &count, &(th_error){0}) == TH_OK)
        for (int i = 0; i < count; i++)
            found |= after_prefix(names[i], FROZEN_PREFIX) != NULL;
    th_arena_free(&arena);
    return found;
}

static th_status share_or_write(struct writer *w, const char *path, th_error *error)
{
    int64_t bytes = 0;
    for (int i = 0; i < w->content.tensor_count; i++)
        bytes += w->content.tensors[i].bytes;
    int turn = frozen_take_turn(path, bytes);
    th_status status = frozen_share(path) ? TH_OK : write_file(w, path, error);
    if (status == TH_OK)
        frozen_offer(path);
    if (turn >= 0)
        close(turn);
    return status;
}

static th_status keep_frozen(struct writer *w, const char *folder, th_frozen_file *file,
                             th_error *error)
{
    TH_TRY(identify_frozen(w, file, error));
    th_path path = th_path_of("%s/%s", folder, file->name.text);
    if (frozen_is_good(path.text)) {
        frozen_offer(path.text); /* the run may have moved */
        return TH_OK;
    }
    /* A run that release 0.1 began keeps its one fp32 file. */
    if (w->kind == TH_STATE_FROZEN && has_frozen_file(folder)) {
        struct writer wide = {.device = w->device, .job = w->job, .kind = w->kind};
        th_frozen_file old;
        TH_TRY(finish(&wide, identify_frozen(&wide, &old, error)));
        if (frozen_is_good(th_path_of("%s/%s", folder, old.name.text).text)) {
            *file = old;
            return TH_OK;
        }
    }
    return share_or_write(w, path.text, error);
}

th_status th_checkpoint_write_frozen(const char *folder, const struct device *device,
                                     const th_job *job, th_state_kind kind, th_frozen_file *file,
                                     th_error *error)
{
    struct writer w = {.device = device, .job = job, .kind = kind};
    th_arena *arena = &w.content.arena;
    enum narrow_type *types = th_arena_alloc(arena, (size_t)job->state_count * sizeof *types);
    float *piece = th_arena_alloc(arena, PIECE_BYTES);
    th_frozen_file kept = {0};
    w.narrow = types;
    th_status status = arena->failed ? th_out_of_memory(error)
                                     : choose_narrow_types(device, job, kind, piece, types, error);
    if (status == TH_OK && (status = keep_frozen(&w, folder, &kept, error)) == TH_OK)
        *file = kept;
    return finish(&w, status);
}
