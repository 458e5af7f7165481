/* Giving a job's state its values: from a checkpoint, or from its initializers. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>
#include <trainhost/private/restore.h>

enum { MAX_NAMED = 8 };

static bool is_picked(const char *name, unsigned states)
{
    return (states & STATE_MODEL && after_prefix(name, "model/")) ||
           (states & STATE_OPTIMIZER && after_prefix(name, "optimizer/"));
}

/* Names the first few differences, and counts the rest. */
struct differences {
    th_error lines;
    int count;
    bool shapes, weight_shapes;
    bool any_shared; /* the checkpoint has a tensor that the job takes */
    bool any_missing;
};

static bool has_room(struct differences *found)
{
    return found->count++ < MAX_NAMED;
}

struct place {
    const th_safetensors *file;
    const th_stored_tensor *tensor; /* null if neither file has it */
};

static bool is_unwanted(const th_checkpoint *checkpoint, const char *name)
{
    return checkpoint->unwanted && after_prefix(name, checkpoint->unwanted);
}

static struct place find_tensor(const th_checkpoint *checkpoint, const char *name)
{
    struct place place = {&checkpoint->file};
    if (is_unwanted(checkpoint, name))
        return place;
    if (checkpoint->file.tensors)
        place.tensor = th_safetensors_find(place.file, name);
    if (place.tensor || !checkpoint->frozen.tensors)
        return place;
    return (struct place){&checkpoint->frozen, th_safetensors_find(&checkpoint->frozen, name)};
}

static bool has_type(const th_stored_tensor *tensor, th_type type)
{
    return strcmp(tensor->type, safetensors_type(type)) == 0;
}

/* A weight may be frozen in one run and not in another, so it may change its type. */
static bool fits(const th_stored_tensor *tensor, const th_state *state)
{
    bool converts = th_is_weight(state) && th_holds_floats(tensor);
    return th_same_shape(tensor->shape, state->shape) &&
           (converts || has_type(tensor, state->type));
}

static void find_extra(const th_safetensors *file, const th_job *job, unsigned states,
                       struct differences *found)
{
    for (int i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if (is_picked(name, states) && th_find_state(job, name) < 0 && has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  it has %s, which this job lacks", name);
    }
}

/* Its objective is not the one that introduces its task. */
static bool trained_shared_task(const th_checkpoint *checkpoint)
{
    return th_config_get(th_config_get(checkpoint->facts.params, "objective"), "task") != NULL;
}

static void compare(const th_checkpoint *checkpoint, const th_job *job, unsigned states,
                    enum match match, struct differences *found)
{
    bool adds_adapters = match < MATCH_WHOLE && !th_has_adapters(checkpoint);
    for (int i = 0; i < job->state_count; i++) {
        const th_state *state = job->states[i];
        const th_stored_tensor *tensor = find_tensor(checkpoint, state->name).tensor;
        if (!is_picked(state->name, states) || (adds_adapters && th_is_adapter(state)) ||
            is_unwanted(checkpoint, state->name) || th_is_other_weight(state))
            continue;
        found->any_shared |= tensor != NULL;
        found->any_missing |= !tensor;
        if (!tensor && has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  it lacks %s", state->name);
        if (!tensor || fits(tensor, state))
            continue;
        found->shapes = true;
        found->weight_shapes |= th_is_weight(state);
        if (has_room(found))
            th_fail(&found->lines, TH_BAD_INPUT, "  %s is %s %s there, and %s %s here", state->name,
                    tensor->type, th_shape_text(tensor->shape).text, safetensors_type(state->type),
                    th_shape_text(state->shape).text);
    }
    if (match != MATCH_USE || !trained_shared_task(checkpoint)) {
        find_extra(&checkpoint->file, job, states, found);
        find_extra(&checkpoint->frozen, job, states, found);
    }
    if (found->count > MAX_NAMED)
        th_fail(&found->lines, TH_BAD_INPUT, "  and %d more", found->count - MAX_NAMED);
}

void th_checkpoint_unmatch(th_checkpoint *checkpoint)
{
    if (checkpoint->import)
        checkpoint->format->close(checkpoint->import);
    checkpoint->import = NULL;
}

th_status th_checkpoint_match(const th_host *host, th_checkpoint *checkpoint, const th_built *built,
                              unsigned states, enum match match, th_error *error)
{
    th_checkpoint_unmatch(checkpoint);
    if (checkpoint->format)
        return checkpoint->format->open(host, checkpoint->folder, built,
                                        match >= MATCH_WHOLE || match == MATCH_SUBSET,
                                        &checkpoint->import, &checkpoint->fingerprint, error);
    struct differences found = {0};
    compare(checkpoint, built->job, states, match, &found);
    checkpoint->misshapen = found.weight_shapes;
    if (found.count == 0)
        return TH_OK;
    bool allowed = match == MATCH_LOOSE ? found.any_shared || !(states & STATE_MODEL)
                                        : match == MATCH_SUBSET && !found.any_missing;
    if (!allowed || found.shapes)
        return th_fail(error, TH_BAD_INPUT, "%s: does not match this model and optimizer:\n%s",
                       checkpoint->path, found.lines.message);
    host->log(TH_WARNING, "%s matches only in part; what it lacks starts afresh:\n%s",
              checkpoint->path, found.lines.message);
    return TH_OK;
}

/* `filled` gets how many of the elements the checkpoint has. */
static th_status read_weight(const th_checkpoint *checkpoint, const th_state *state, uint64_t seed,
                             float *values, int64_t *filled, th_error *error)
{
    int64_t count = th_elements(state->shape);
    struct place from = find_tensor(checkpoint, state->name);
    *filled = 0;
    if (checkpoint->import && !is_unwanted(checkpoint, state->name)) {
        TH_TRY(checkpoint->format->read(checkpoint->import, state, values, filled, error));
    } else if (from.tensor) {
        TH_TRY(
            th_safetensors_read_floats(from.file, from.tensor, 0, *filled = count, values, error));
    }
    if (*filled < count)
        th_initialize(&state->initializer, seed, state->name, *filled, count - *filled,
                      values + *filled);
    return TH_OK;
}

th_status th_checkpoint_read_weight(const th_checkpoint *checkpoint, const th_state *state,
                                    uint64_t seed, float *values, th_error *error)
{
    return read_weight(checkpoint, state, seed, values, &(int64_t){0}, error);
}

struct restorer {
    const th_host *host;
    const th_checkpoint *checkpoint;
    const struct device *device;
    uint64_t seed;
    float *piece;
    bool *to_draw; /* by state */
    const th_job *job;
};

/* An adapter must carry a frozen weight that its base lacks, so checkpoints name those. */
static th_status note_fresh(const struct restorer *r, const th_state *state, th_error *error)
{
    size_t bytes;
    const char *names = r->host->asset(TH_FRESH_ASSET, &bytes);
    if (!names || !r->checkpoint->open || state->kind != TH_STATE_FROZEN)
        return TH_OK;
    char *more;
    if (asprintf(&more, "%s%s\n", names, state->name) < 0)
        return th_out_of_memory(error);
    th_status status = r->host->keep_asset(TH_FRESH_ASSET, more, strlen(more), error);
    free(more);
    return status;
}

/* For a published weight, which may need another layout. */
static th_status restore_whole(const struct restorer *r, const th_state *state, int number,
                               th_error *error)
{
    int64_t count = th_elements(state->shape), filled;
    float *values = calloc((size_t)count, sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    th_status status = read_weight(r->checkpoint, state, r->seed, values, &filled, error);
    if (status == TH_OK)
        status = write_as_stored(r->device, r->job, number, values, error);
    free(values);
    return status == TH_OK && filled == 0 ? note_fresh(r, state, error) : status;
}

/* For a weight that is stored in another type. A piece is whole blocks, and has room for them. */
static th_status restore_converted(const struct restorer *r, struct place from, th_type type,
                                   int number, th_error *error)
{
    int64_t total = th_elements(from.tensor->shape), most = PIECE_BYTES / sizeof *r->piece;
    for (int64_t done = 0; done < total; done += most) {
        int64_t count = th_min(most, total - done);
        TH_TRY(th_safetensors_read_floats(from.file, from.tensor, done, count, r->piece, error));
        th_from_floats(type, r->piece, count, r->piece);
        TH_TRY(th_device_write(r->device, number, th_bytes_of(type, done), th_bytes_of(type, count),
                               r->piece, error));
    }
    return TH_OK;
}

static th_status restore_tensor(const struct restorer *r, struct place from, const th_state *state,
                                int number, th_error *error)
{
    if (th_is_weight(state) && !has_type(from.tensor, state->type))
        return restore_converted(r, from, state->type, number, error);
    int64_t most = th_piece_bytes(state->type, PIECE_BYTES);
    for (int64_t done = 0; done < state->bytes; done += most) {
        int64_t bytes = th_min(most, state->bytes - done);
        TH_TRY(th_safetensors_read(from.file, from.tensor, done, bytes, r->piece, error));
        TH_TRY(th_device_write(r->device, number, done, bytes, r->piece, error));
    }
    return TH_OK;
}

static th_status restore_state(const struct restorer *r, const th_state *state, int number,
                               th_error *error)
{
    const th_initializer *first = &state->initializer;
    struct place from = find_tensor(r->checkpoint, state->name);
    if (th_is_weight(state) && r->checkpoint->import)
        return restore_whole(r, state, number, error);
    if (!from.tensor) { /* the backend has loaded zeros */
        r->to_draw[number] = first->distribution != TH_FILL || first->mean != 0;
        return note_fresh(r, state, error);
    }
    return restore_tensor(r, from, state, number, error);
}

th_status th_checkpoint_restore(const th_host *host, const th_checkpoint *checkpoint,
                                unsigned states, const struct device *device, const th_job *job,
                                uint64_t seed, th_error *error)
{
    static const th_checkpoint none;
    struct restorer r = {host,
                         NULL,
                         device,
                         seed,
                         malloc(PIECE_BYTES),
                         calloc((size_t)job->state_count + 1, sizeof(bool)),
                         job};
    th_status status = r.piece && r.to_draw ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < job->state_count; i++) {
        r.checkpoint = is_picked(job->states[i]->name, states) ? checkpoint : &none;
        if (!th_is_other_weight(job->states[i]))
            status = restore_state(&r, job->states[i], i, error);
    }
    if (status == TH_OK)
        status = initialize_states(device, job, r.to_draw, seed, error);
    if (status == TH_OK)
        status = start_magnitudes(device, job, error);
    free(r.to_draw);
    free(r.piece);
    return status;
}

th_status restore_stored(const th_host *host, const th_checkpoint *checkpoint,
                         const struct device *device, const th_job *job, th_error *error)
{
    const th_safetensors *file = &checkpoint->file;
    struct restorer r = {host, checkpoint, device, .piece = malloc(PIECE_BYTES), .job = job};
    th_status status = r.piece ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < file->tensor_count; i++) {
        const th_stored_tensor *tensor = &file->tensors[i];
        int number = th_find_state(job, tensor->name);
        status = number >= 0 && fits(tensor, job->states[number])
                     ? restore_tensor(&r, (struct place){file, tensor}, job->states[number], number,
                                      error)
                     : th_fail(error, TH_BAD_INPUT,
                               "%s: has %s %s, which this model lacks; give it the training's keys",
                               file->path, tensor->name, th_shape_text(tensor->shape).text);
    }
    free(r.piece);
    return status;
}

th_status th_add_ancestor(const th_host *host, uint64_t fingerprint, th_error *error)
{
    th_arena arena = {0};
    const char *earlier = host->asset(TH_ANCESTORS_ASSET, &(size_t){0});
    const char *all = th_arena_printf(&arena, "%s%s\n", earlier ? earlier : "",
                                      th_checksum_text(fingerprint).text);
    th_status status = arena.failed ? th_out_of_memory(error)
                                    : host->keep_asset(TH_ANCESTORS_ASSET, all, strlen(all), error);
    th_arena_free(&arena);
    return status;
}
