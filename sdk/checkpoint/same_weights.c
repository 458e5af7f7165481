/* The weights and tokenizer that a model_dir's training began from. Checkpoints keep their
 * fingerprints, so a rerun that names others is refused, and one whose source has moved is not. */
#include <trainhost/private/run_start.h>

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/lora.h>
#include <trainhost/private/checkpoint.h>
#include <xxhash.h>

#define START_ASSET "start"

struct identity {
    uint64_t weights;
    uint64_t tokenizer; /* 0 unless the run takes a published model's */
    uint64_t sampled;   /* the format's own quick fingerprint, which is all that release 0.1 kept */
};

static uint64_t hash_text(const char *text, uint64_t seed)
{
    return text ? XXH3_64bits_withSeed(text, strlen(text), seed) : seed;
}

static th_status hash_stored(const th_safetensors *file, uint64_t *sum, th_error *error)
{
    void *piece = malloc(PIECE_BYTES);
    th_status status = piece ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < file->tensor_count; i++) {
        const th_stored_tensor *tensor = &file->tensors[i];
        if (!after_prefix(tensor->name, "model/"))
            continue;
        uint64_t hash = hash_text(tensor->name, 0);
        for (int64_t done = 0; status == TH_OK && done < tensor->bytes; done += PIECE_BYTES) {
            int64_t bytes = th_min(PIECE_BYTES, tensor->bytes - done);
            if ((status = th_safetensors_read(file, tensor, done, bytes, piece, error)) == TH_OK)
                hash = XXH3_64bits_withSeed(piece, (size_t)bytes, hash);
        }
        *sum += hash;
    }
    free(piece);
    return status;
}

static th_status hash_imported(const th_checkpoint *source, const th_job *job, uint64_t *sum,
                               th_error *error)
{
    int64_t largest = 1, filled;
    for (int i = 0; i < job->state_count; i++)
        if (th_is_own_weight(job->states[i]))
            largest = th_max(largest, th_elements(job->states[i]->shape));
    float *values = malloc((size_t)largest * sizeof *values);
    th_status status = values ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < job->state_count; i++) {
        const th_state *state = job->states[i];
        if (!th_is_own_weight(state))
            continue;
        status = source->format->read(source->import, state, values, &filled, error);
        if (status == TH_OK && filled > 0)
            *sum += XXH3_64bits_withSeed(values, (size_t)filled * sizeof *values,
                                         hash_text(state->name, 0));
    }
    free(values);
    return status;
}

/* By what it does to each of its tokens, since one tokenizer can be written down in many ways. */
static th_status tokenizer_fingerprint(const th_open_tokenizer *tokenizer, uint64_t *hash,
                                       th_error *error)
{
    const th_tokenizer_info *info = &tokenizer->info;
    *hash = XXH3_64bits((int32_t[]){info->begin, info->end}, 2 * sizeof(int32_t));
    *hash = hash_text(info->tool_template, hash_text(info->chat_template, *hash));
    th_ids ids = {0};
    th_error problem = {0};
    for (int32_t id = 0; problem.status != TH_FAILED && id < info->vocab_size; id++) {
        int64_t bytes = 0;
        const char *text = tokenizer->table->decode(tokenizer->handle, id, &bytes);
        ids.count = 0;
        if (bytes > 0 && th_utf8_length(text, bytes) == bytes)
            tokenizer->table->encode(tokenizer->handle, text, bytes, 0, &ids, &problem);
        *hash = XXH3_64bits_withSeed(text, (size_t)bytes, *hash);
        *hash = XXH3_64bits_withSeed(ids.items, (size_t)ids.count * sizeof *ids.items, *hash);
    }
    free(ids.items);
    return problem.status == TH_FAILED ? th_fail(error, TH_FAILED, "%s", problem.message) : TH_OK;
}

/* A tokenizer that is gone, or cannot be read, has no fingerprint. */
static th_status hash_tokenizer(const th_run_start *run, const th_checkpoint *source,
                                uint64_t *hash, th_error *error)
{
    const th_open_tokenizer *tokenizer = NULL;
    th_error problem = {0};
    if (run->tokenizer && !th_config_get(run->data.params, "tokenizer") &&
        th_tokenizer_of_model(run->tokenizers, source->path, &tokenizer, &problem) == TH_FAILED)
        return th_fail(error, TH_FAILED, "%s", problem.message);
    return tokenizer ? tokenizer_fingerprint(tokenizer, hash, error) : TH_OK;
}

static th_status identify(const th_run_start *run, th_checkpoint *source, struct identity *identity,
                          th_error *error)
{
    *identity = (struct identity){0};
    if (!source->format) {
        TH_TRY(hash_stored(&source->file, &identity->weights, error));
        return hash_stored(&source->frozen, &identity->weights, error);
    }
    th_built built = {&run->learner->model, run->job};
    if (!source->import) /* silently: no weight is loaded, so none is missing */
        TH_TRY(source->format->open(run->silent_host, source->folder, &built, false,
                                    &source->import, &source->fingerprint, error));
    identity->sampled = source->fingerprint;
    TH_TRY(hash_imported(source, run->job, &identity->weights, error));
    return hash_tokenizer(run, source, &identity->tokenizer, error);
}

/* ---- A first start */

static th_status keep_start(const th_run_start *run, const char *key, th_error *error)
{
    struct identity found;
    if (!run->source->open || !run->trains)
        return run->host->keep_asset(START_ASSET, NULL, 0, error);
    TH_TRY(identify(run, run->source, &found, error));
    th_path text = th_path_of("%s %s %s", th_checksum_text(found.weights).text,
                              th_checksum_text(found.tokenizer).text, key);
    return run->host->keep_asset(START_ASSET, text.text, strlen(text.text), error);
}

th_status th_record_start(const th_run_start *run, th_error *error)
{
    const th_checkpoint *source = run->source;
    const th_config *model = run->learner->params, *base = th_config_get(model, "pretrained");
    bool from_base = base && source->format && !run->checkpoint_path;
    TH_TRY(keep_start(run, from_base ? "pretrained" : "checkpoint_path", error));
    if (source->format)
        TH_TRY(th_keep_generation(run->host, &source->published, error));
    if (source->format || !th_has_adapters(source)) /* checkpoint_restore adds the names */
        TH_TRY(run->host->keep_asset(TH_FRESH_ASSET,
                                     th_config_get(model, "lora_params") ? "\n" : NULL, 1, error));
    if (th_has_adapters(source) &&
        th_config_equal(base, th_saved_key(source, "model", "pretrained")))
        return TH_OK;
    th_text sampled = th_checksum_text(source->fingerprint);
    return run->host->keep_asset(TH_BASE_ASSET, from_base ? sampled.text : NULL,
                                 strlen(sampled.text), error);
}

/* ---- A rerun */

/* The key that would give the weights if model_dir were empty. */
struct named_start {
    const th_config *given, *earlier; /* its value now, and in model_dir's checkpoint */
    bool is_base;                     /* it is model.pretrained */
};

static struct named_start find_named_start(const th_run_start *run)
{
    const th_config *path = th_config_get(run->options, "checkpoint_path");
    if (path)
        return (struct named_start){path, th_saved_key(run->source, "runconfig", path->key)};
    return (struct named_start){th_config_get(run->learner->params, "pretrained"),
                                th_saved_key(run->source, "model", "pretrained"), true};
}

static th_status identify_path(const th_run_start *run, const char *path, bool is_base,
                               struct identity *identity, th_error *error)
{
    th_checkpoint other = {0};
    th_status status = is_base ? th_checkpoint_open_published(run->host, &other, path,
                                                              th_learner_wish(run->learner),
                                                              TH_PART_WEIGHTS, error)
                               : th_checkpoint_open_any(run->host, &other, path, error);
    if (status == TH_OK)
        status = identify(run, &other, identity, error);
    th_checkpoint_close(&other);
    return status;
}

static bool is_model_dir(const th_run_start *run, const char *path)
{
    th_path real, own;
    return realpath(path, real.text) && realpath(run->model_dir, own.text) &&
           strcmp(real.text, own.text) == 0;
}

static bool lies_in_model_dir(const th_run_start *run, const char *path)
{
    th_path copy = th_path_of("%s", path);
    return !th_is_folder(path) && is_model_dir(run, dirname(copy.text));
}

/* Sets `*other` to how `found` differs from the training's start, if it does. */
static th_status compare_with_start(const th_run_start *run, struct named_start named,
                                    struct identity found, const char **other, th_error *error)
{
    size_t bytes;
    const char *began = run->host->asset(START_ASSET, &bytes),
               *base = run->host->asset(TH_BASE_ASSET, &bytes);
    struct identity known = found;
    char *rest;
    /* Beside a checkpoint_path, model.pretrained gave only the architecture. */
    if (began && (!named.is_base || !named.earlier || strstr(began, "pretrained"))) {
        known.weights = strtoull(began, &rest, 16);
        known.tokenizer = strtoull(rest, NULL, 16);
    } else if (named.is_base && base) {
        known.sampled = strtoull(base, NULL, 16);
    } else if (!named.earlier) {
        known.weights = ~found.weights;
    } else if (!named.is_base && th_path_exists(named.earlier->text)) { /* release 0.1 began it */
        TH_TRY(identify_path(run, named.earlier->text, false, &known, error));
    }
    if (known.tokenizer && found.tokenizer && known.tokenizer != found.tokenizer)
        *other = "another tokenizer or chat template";
    if (known.weights != found.weights || known.sampled != found.sampled)
        *other = "other weights";
    if (!*other || named.is_base)
        return TH_OK;
    TH_TRY(identify(run, run->source, &known, error));
    if (known.weights == found.weights) /* it names the checkpoint that is resumed anyway */
        *other = NULL;
    return TH_OK;
}

static bool names_own(const th_run_start *run, const th_config *path)
{
    return path && (is_model_dir(run, path->text) || lies_in_model_dir(run, path->text));
}

/* Whether the params ask for a new training from model_dir's own weights. A resume loads every
 * state, and so would silently ignore that. */
static bool asks_for_second_round(const th_run_start *run, struct named_start named)
{
    return run->trains && run->states_to_load != STATE_ALL && !named.is_base &&
           names_own(run, named.given) && !names_own(run, named.earlier);
}

th_status th_check_same_start(const th_run_start *run, th_error *error)
{
    struct named_start named = find_named_start(run);
    if (asks_for_second_round(run, named))
        return th_config_fail(error, run->options, "load_checkpoint_states",
                              "has no effect on a resume of %s; for a new round choose another "
                              "model_dir with -o, and to resume leave out checkpoint_path",
                              run->model_dir);
    if (!named.given || is_model_dir(run, named.given->text))
        return TH_OK;
    const char *path = named.given->text, *other = NULL;
    bool as_before = th_config_equal(named.given, named.earlier);
    bool is_own = lies_in_model_dir(run, path);
    if (as_before && (is_own || th_is_address(path) || !run->trains))
        return TH_OK; /* so a resume needs no network */
    struct identity found;
    th_error problem = {0};
    th_status status = identify_path(run, path, named.is_base, &found, &problem);
    if (status == TH_FAILED)
        return th_fail(error, status, "%s", problem.message);
    if (status != TH_OK && as_before) /* it is gone, in whole or in part */
        return TH_OK;
    if (status != TH_OK)
        return th_config_fail(error, named.given, NULL, "%s; correct it, or leave it out to resume",
                              problem.message);
    TH_TRY(compare_with_start(run, named, found, &other, error));
    if (!other)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: holds another model: it began from %s than %s has; choose another "
                   "model_dir with -o%s",
                   run->source->path, other, path,
                   is_own ? ", or go back to that one with --autoload_last_checkpoint false"
                   : named.is_base ? ""
                                   : ", or leave out checkpoint_path to resume");
}
