/* The Model Zoo's two processors for GPT: HDF5 samples or corpora, alone or in a mixture. */
#include "../common/keys.h"
#include "../common/vocabulary.h"
#include "sinks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <trainhost/files.h>
#include <trainhost/progress.h>
#include <trainhost/random.h>
#include <trainhost/text.h>
#include <xxhash.h>

#define STREAMING_PROCESSOR "GptHDF5DataProcessor"
#define MINOR_WEIGHT 0.05 /* a source with no more than this share does not set an epoch's size */

enum { PROBED_TOKENS = 1 << 21 };

struct ingredient {
    const th_config *keys;
    double weight;
    struct source source;
    int64_t share; /* its samples in an epoch */
};

struct th_dataset {
    th_data_request request;
    th_arena arena;
    struct reading reading;
    struct sinks sinks;
    struct ingredient *ingredients;
    int ingredient_count;
    int64_t total, samples; /* an epoch without num_samples, and with it */
    int numbers[FEATURES], field_count;
    bool probed_in_part;
};

#define SUBSET_KEY "data_subset", TH_STRING, .help = "Stretches of the samples, such as 0.0-0.9."

static const th_key mixture_keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED, .help = "As the input's own."},
    {"weight", TH_NUMBER, TH_KEY_REQUIRED | TH_KEY_NOT_NEGATIVE,
     .help = "Its part of the samples."},
    {SUBSET_KEY},
    {0},
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, .help = "Folders of *.h5 files, or the files themselves."},
    {SUBSET_KEY},
    {"mixture", TH_MAP | TH_LIST, .help = "Weighted sources, in place of data_dir.",
     .members = mixture_keys},
    {"use_vsl", TH_BOOL,
     .help = "A sample packs several documents, each of which attends to itself alone."},
    {"data_transforms", TH_MAP | TH_LIST, .help = "Puts sink tokens into every sample.",
     .members = sink_keys},
    {"shuffle", TH_BOOL, 0, "false", .help = "A new order each epoch."},
    {"num_samples", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "The size of an epoch, for which the data is cut or repeated."},
    {"sort_files", TH_BOOL, 0, "true",
     .help = "Order the files by path, rather than by data_dir and then by name."},
    {"pad_last", TH_BOOL,
     .help = "No effect: a short last batch is always padded with rows that weigh nothing."},
    {PAST_TOKENIZER_KEY},
    {0},
};

static void destroy(th_dataset *d)
{
    shards_close();
    th_arena_free(&d->arena);
    free(d);
}

static th_status list_ingredients(th_dataset *d, th_error *error)
{
    const th_config *params = d->request.params, *mixture = th_config_get(params, "mixture");
    const th_config *all = mixture ? mixture : params;
    if (!mixture == !th_config_get(params, "data_dir"))
        return th_config_fail(error, params, "data_dir",
                              mixture
                                  ? "contradicts mixture; keep one"
                                  : "missing; set it to a folder of *.h5 files, or give a mixture");
    if (mixture && th_config_get(params, "data_subset"))
        return th_config_fail(error, params, "data_subset",
                              "does not apply to a mixture; move it into the mixture's entries");
    for (const th_config *item = th_config_first(all); item; item = th_config_next(all, item)) {
        struct ingredient next = {item, th_config_number_or(item, "weight", 1)};
        TH_TRY(th_subset_read(item, &next.source.subset, error));
        if (next.weight == 0)
            continue;
        if (!(d->ingredients =
                  th_arena_grow(&d->arena, d->ingredients, d->ingredient_count, sizeof next)))
            return th_out_of_memory(error);
        d->ingredients[d->ingredient_count++] = next;
    }
    return d->ingredient_count
               ? TH_OK
               : th_config_fail(error, all, NULL, "has no weight above 0; give it one");
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    const th_config *params = request->params;
    bool packed = th_config_bool(params, "use_vsl");
    if (!request->tokenizer->assumed)
        TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    if (packed)
        TH_TRY(th_pass_to_model(request, "use_vsl", model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    bool streaming =
        strcasecmp(th_config_string(params, "data_processor"), STREAMING_PROCESSOR) == 0;
    *d = (th_dataset){*request, .reading = {host, params, streaming, packed}};
    th_status status = list_ingredients(d, error);
    if (status == TH_OK)
        status = sinks_read(params, &d->sinks, error);
    if (status != TH_OK)
        destroy(d);
    return status;
}

static th_status match_model(th_dataset *d, const th_field *fields, int field_count,
                             th_error *error)
{
    d->field_count = d->reading.packed || field_count == SPANS ? SPANS : POSITIONS;
    TH_TRY(th_match_fields(d->request.params, fields, field_count, features, d->field_count,
                           d->numbers, error));
    for (int f = 0; f < d->field_count; f++)
        d->reading.limits[f] = fields[d->numbers[f]].limit;
    d->reading.id_remedy = id_remedy(&d->request, d->reading.limits[INPUTS],
                                     "correct the data, or raise model.vocab_size");
    d->reading.length = th_elements(fields[d->numbers[INPUTS]].shape);
    return TH_OK;
}

/* Samples have their own length, whatever max_sequence_length says. */
static th_status settle_length(struct reading *r, const struct shard *first, int64_t longest,
                               th_error *error)
{
    if (!first || first->form == CORPUS)
        return TH_OK;
    if (first->length < 1 || first->length > longest)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its samples have the shape [%lld, %lld], and the model takes 1 to %lld "
                       "tokens; prepare the data for that, or raise model.max_position_embeddings",
                       first->path, (long long)first->features, (long long)first->length,
                       (long long)longest);
    if (first->length != r->length && th_config_get(r->params, "max_sequence_length"))
        r->host->log(TH_WARNING,
                     "%s.max_sequence_length has no effect: the samples of %s have %lld tokens",
                     th_config_path(r->params).text, first->path, (long long)first->length);
    r->length = first->length;
    return TH_OK;
}

/* Packed documents that attend to each other are a choice, and no default. A run that release 0.1
 * began has made it already. */
static th_status check_packing(const th_dataset *d, const struct shard *first, th_error *error)
{
    const th_config *params = d->request.params;
    if (!first || first->form == CORPUS || first->features != FEATURES ||
        th_config_get(params, "use_vsl") || d->request.from_first_release)
        return TH_OK;
    return th_config_fail(error, params, "use_vsl",
                          "missing, and %s holds packed sequences; set it to true to keep their "
                          "documents apart, or to false to let them attend to each other",
                          first->path);
}

/* As in the Model Zoo, an epoch is just long enough to see all of each source that is not minor. */
static void share_out(th_dataset *d)
{
    struct ingredient *end = d->ingredients + d->ingredient_count;
    double weights = 0, by_major = 0, by_any = 0;
    for (const struct ingredient *i = d->ingredients; i < end; i++)
        weights += i->weight;
    for (struct ingredient *i = d->ingredients; i < end; i++) {
        i->weight /= weights;
        double needed = (double)i->source.samples / i->weight;
        by_any = fmax(by_any, needed);
        by_major = fmax(by_major, i->weight > MINOR_WEIGHT ? needed : 0);
    }
    for (struct ingredient *i = d->ingredients; i < end; i++)
        d->total += i->share =
            (int64_t)(fmin(by_major > 0 ? by_major : by_any, 0x1p62) * i->weight);
    d->samples = th_config_get(d->request.params, "num_samples")
                     ? th_config_integer(d->request.params, "num_samples")
                     : d->total;
}

/* Unpacking terabytes would take hours, so this hashes the sizes, and samples spread evenly. */
static th_status probe(th_dataset *d, const struct ingredient *i, uint64_t *hash, th_error *error)
{
    int64_t samples = i->source.samples, length = d->reading.length;
    int64_t step = th_divide_up(samples, th_divide_up(PROBED_TOKENS / d->ingredient_count, length));
    size_t bytes = (size_t)length * sizeof(int32_t);
    int32_t *values = calloc(FEATURES, bytes);
    if (!values)
        return th_out_of_memory(error);
    th_status status = TH_OK;
    d->probed_in_part |= step > 1;
    *hash = XXH3_64bits_withSeed((int64_t[]){samples, i->share}, 2 * sizeof(int64_t), *hash);
    for (int64_t index = 0; status == TH_OK && index < samples; index += step)
        if ((status = source_read(&d->reading, &i->source, index, values, error)) == TH_OK)
            *hash = XXH3_64bits_withSeed(values, SPANS * bytes, *hash);
    free(values);
    return status;
}

static th_status report_files(th_dataset *d, th_data_info *info, th_error *error)
{
    const char **paths = NULL;
    for (int i = 0; i < d->ingredient_count; i++) {
        const struct source *source = &d->ingredients[i].source;
        for (int m = 0; m < source->member_count; m++) {
            if (!(paths = th_arena_grow(&d->arena, paths, info->file_count, sizeof *paths)))
                return th_out_of_memory(error);
            paths[info->file_count++] = source->members[m].shard.path;
        }
    }
    info->files = paths;
    return TH_OK;
}

static int64_t size_of(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 ? about.st_size : 0;
}

static th_status hash_files(const th_host *host, const th_data_info *info, uint64_t *all,
                            th_error *error)
{
    int64_t total = 0, done = 0;
    for (int i = 0; info->files && i < info->file_count; i++)
        total += size_of(info->files[i]);
    th_progress_bar bar = th_bar_start(host, "Hashing", 0, total);
    th_status status = TH_OK;
    for (int i = 0; status == TH_OK && info->files && i < info->file_count; i++) {
        uint64_t hash = 0;
        status = th_hash_file(info->files[i], &hash, error);
        *all = XXH3_64bits_withSeed(&hash, sizeof hash, *all);
        th_bar_show(&bar, done += size_of(info->files[i]));
    }
    th_bar_end(&bar);
    return status;
}

/* Makes the fingerprint tell an edit between the probed samples too. Older checkpoints know their
 * data by the probe alone, so that remains the fingerprint of the first files seen with it. An
 * asset keeps the hash of those, and files with any other get another fingerprint. */
static th_status cover_all_bytes(const th_host *host, th_data_info *info, th_error *error)
{
    uint64_t hash = 0;
    TH_TRY(hash_files(host, info, &hash, error));
    th_path name = th_path_of("hdf5_%016llx", (unsigned long long)info->fingerprint);
    th_path text = th_path_of("%016llx", (unsigned long long)hash);
    const char *first = host->asset(name.text, &(size_t){0});
    if (!first)
        return host->keep_asset(name.text, text.text, strlen(text.text), error);
    if (strcmp(first, text.text) != 0)
        info->fingerprint = XXH3_64bits_withSeed(&hash, sizeof hash, info->fingerprint);
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    struct ingredient *end = d->ingredients + d->ingredient_count;
    const struct shard *first = NULL;
    TH_TRY(match_model(d, fields, field_count, error));
    for (struct ingredient *i = d->ingredients; i < end; i++) {
        TH_TRY(source_open(&d->reading, i->keys, &d->arena, &i->source, error));
        if (!first || first->form == CORPUS)
            first = &i->source.members[0].shard;
    }
    int64_t longest =
        th_max(d->reading.length, th_config_integer(d->request.model, "max_position_embeddings"));
    TH_TRY(settle_length(&d->reading, first, longest, error));
    TH_TRY(check_packing(d, first, error));
    TH_TRY(sinks_check(&d->sinks, &d->reading, longest, error));
    for (struct ingredient *i = d->ingredients; i < end; i++)
        TH_TRY(source_count(&d->reading, i->keys, &i->source, error));
    share_out(d);
    *info = (th_data_info){d->total ? d->samples : 0, .length = d->reading.length + d->sinks.growth,
                           .concurrent = true};
    if (d->sinks.count)
        info->fingerprint = XXH3_64bits(&d->sinks, sizeof d->sinks);
    for (const struct ingredient *i = d->ingredients; i < end; i++) {
        TH_TRY(probe(d, i, &info->fingerprint, error));
        d->reading.host->log(
            TH_INFO, "%s: %s samples of %lld tokens in %d file(s), from %s on; %s in an epoch",
            th_config_path(d->request.params).text, th_count_text(i->source.samples).text,
            (long long)d->reading.length, i->source.member_count, i->source.members[0].shard.path,
            th_count_text(d->ingredient_count > 1 ? i->share : d->samples).text);
    }
    TH_TRY(report_files(d, info, error));
    return d->probed_in_part && !d->request.idle ? cover_all_bytes(d->reading.host, info, error)
                                                 : TH_OK;
}

/* num_samples takes whole passes, and then a part of one, which a shuffle draws anew each epoch. */
static int64_t place_in_pass(const th_dataset *d, int64_t index, int64_t epoch)
{
    const th_config *params = d->request.params;
    if (index < d->samples / d->total * d->total || !th_config_bool(params, "shuffle"))
        return index % d->total;
    return th_shuffled(~(uint64_t)th_config_integer(params, "shuffle_seed"), epoch, d->total,
                       index % d->total);
}

static int64_t scaled(int64_t value, int64_t numerator, int64_t denominator)
{
    return (int64_t)(__extension__((__int128)value * numerator / denominator));
}

/* Spreads each source evenly, and in its own order, among those after it. */
static const struct source *choose_source(const th_dataset *d, int64_t *index)
{
    const struct ingredient *i = d->ingredients;
    for (int64_t left = d->total;; left -= i->share, i++) {
        int64_t before = scaled(*index, i->share, left);
        if (scaled(*index + 1, i->share, left) > before) {
            *index = before % i->source.samples;
            return &i->source;
        }
        *index -= before;
    }
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    int64_t length = d->reading.length, place = place_in_pass(d, index, epoch);
    const struct source *source = choose_source(d, &place);
    int64_t grown = length + d->sinks.growth;
    int32_t *values = malloc((size_t)(FEATURES * length + grown) * sizeof *values);
    if (!values)
        return th_out_of_memory(error);
    th_status status = source_read(&d->reading, source, place, values, error);
    int32_t *mask = values + FEATURES * length;
    for (int f = 0; status == TH_OK && f < d->field_count; f++)
        sinks_insert(&d->sinks, f, values + f * length, length,
                     f == MASK ? mask : buffers[d->numbers[f]]);
    for (int64_t i = 0; status == TH_OK && i < grown; i++)
        ((float *)buffers[d->numbers[MASK]])[i] = (float)mask[i];
    free(values);
    return status;
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {STREAMING_PROCESSOR, NULL};
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "GptHDF5MapDataProcessor",
         .summary = "The Model Zoo's HDF5 samples and corpora, for a language model.",
         .aliases = aliases, .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
