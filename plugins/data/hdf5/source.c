/* Listing a folder's files, and cutting samples from them. */
#include "source.h"

#include "order.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>

const th_field features[FEATURES] = {{"input_ids", TH_ROLE_IDS},
                                     {"attention_mask", TH_ROLE_WEIGHTS},
                                     {"labels", TH_ROLE_IDS},
                                     {"position_ids", TH_ROLE_IDS},
                                     {"attention_span", TH_ROLE_IDS}};

static int features_read(const struct reading *r)
{
    return r->packed ? FEATURES : POSITIONS;
}

/* The streaming processor takes the order of a sample's rows from data_params.json, if it can. */
static th_status order_rows(const struct reading *r, const char *folder, int *rows, th_error *error)
{
    static const int usual[FEATURES] = {
        [INPUTS] = 0, [MASK] = 1, [LABELS] = 2, [SPANS] = 3, [POSITIONS] = 4};
    memcpy(rows, usual, sizeof usual);
    if (!r->streaming || r->packed)
        return TH_OK;
    return order_features(folder, features, POSITIONS, "a GPT model", rows, error);
}

static th_status check_samples(const struct reading *r, struct member *m, th_error *error)
{
    struct shard *s = &m->shard;
    bool fits = s->features == FEATURES || s->features == features_read(r);
    for (int f = 0; f < features_read(r); f++)
        fits &= m->rows[f] < s->features;
    if (!fits)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: its samples have the shape [%lld, %lld], not [%d, length]; %s", s->path,
                       (long long)s->features, (long long)s->length, features_read(r),
                       r->packed ? "prepare the data as packed sequences, or leave out use_vsl"
                                 : "their rows must be input_ids, attention_mask and labels");
    if (r->streaming && s->stated > s->count)
        return th_fail(
            error, TH_BAD_INPUT,
            "%s: n_examples is %lld, but \"data\" has %lld samples; run the preprocessing again",
            s->path, (long long)s->stated, (long long)s->count);
    if (r->streaming && s->stated >= 0)
        s->count = s->stated;
    return TH_OK;
}

static th_status add_file(const struct reading *r, struct member m, th_arena *arena,
                          struct source *source, th_error *error)
{
    TH_TRY(shard_describe(&m.shard, error));
    if (m.shard.form == CORPUS && r->packed)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is a corpus, which marks no documents; leave out use_vsl",
                       m.shard.path);
    if (m.shard.form != CORPUS && m.shard.count > 0)
        TH_TRY(check_samples(r, &m, error));
    if (m.shard.count == 0)
        return TH_OK;
    if (!(source->members = th_arena_grow(arena, source->members, source->member_count, sizeof m)))
        return th_out_of_memory(error);
    source->members[source->member_count++] = m;
    return TH_OK;
}

static th_status add_path(const struct reading *r, const th_config *path, th_arena *arena,
                          struct source *source, th_error *error)
{
    struct member m = {{path->text}};
    if (!th_path_exists(path->text)) {
        th_config_fail(error, path, NULL, "%s is not there; paths count from the current folder",
                       path->text);
        return TH_NOT_FOUND;
    }
    TH_TRY(order_rows(r, path->text, m.rows, error));
    if (!th_is_folder(path->text))
        return add_file(r, m, arena, source, error);
    const char **names;
    int count, found = 0;
    TH_TRY(th_list_folder(arena, path->text, &names, &count, error));
    for (int i = 0; i < count; i++) {
        if (fnmatch("*.h5", names[i], 0) != 0)
            continue;
        m.shard.path = th_arena_printf(arena, "%s/%s", path->text, names[i]);
        TH_TRY(add_file(r, m, arena, source, error));
        found++;
    }
    if (found)
        return TH_OK;
    th_config_fail(error, path, NULL, "%s has no *.h5 file; name the folder that has them",
                   path->text);
    return TH_NOT_FOUND;
}

/* As Python sorts paths: by their parts. */
static int compare_paths(const void *first, const void *second)
{
    const char *a = ((const struct member *)first)->shard.path,
               *b = ((const struct member *)second)->shard.path;
    for (; *a && *a == *b; a++)
        b++;
    return (*a == '/' ? 1 : (unsigned char)*a) - (*b == '/' ? 1 : (unsigned char)*b);
}

th_status source_open(const struct reading *r, const th_config *keys, th_arena *arena,
                      struct source *source, th_error *error)
{
    const th_config *paths = th_config_get(keys, "data_dir");
    for (const th_config *path = th_config_first(paths); path; path = th_config_next(paths, path))
        TH_TRY(add_path(r, path, arena, source, error));
    if (source->member_count == 0)
        return th_config_fail(error, paths, NULL, "has no samples; give it some");
    if (th_config_bool(r->params, "sort_files"))
        qsort(source->members, (size_t)source->member_count, sizeof *source->members,
              compare_paths);
    return TH_OK;
}

th_status source_count(const struct reading *r, const th_config *keys, struct source *source,
                       th_error *error)
{
    const struct shard *first = &source->members[0].shard;
    int64_t count = 0;
    for (struct member *m = source->members; m < source->members + source->member_count; m++) {
        if ((m->shard.form == CORPUS) != (first->form == CORPUS))
            return th_fail(
                error, TH_BAD_INPUT,
                "%s and %s: one is a corpus and the other holds samples; keep them in two folders",
                first->path, m->shard.path);
        if (m->shard.form != CORPUS && m->shard.length != r->length)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: its samples have the shape [%lld, %lld], but those before it have "
                           "%lld tokens; prepare all files with one length",
                           m->shard.path, (long long)m->shard.features, (long long)m->shard.length,
                           (long long)r->length);
        m->start = count;
        if (__builtin_add_overflow(count, m->shard.count, &count) || m->shard.count < 0)
            return th_fail(error, TH_BAD_INPUT, "%s: claims an impossible size; copy it again",
                           m->shard.path);
    }
    source->total = first->form == CORPUS ? (count - 1) / r->length : count;
    /* The Model Zoo rounds down with no tolerance, so that 0.29 of 100 is 28. */
    double total = (double)th_max(1, source->total);
    for (int i = 0; i < source->subset.count; i++) {
        source->subset.ranges[i].from = floor(source->subset.ranges[i].from * total) / total;
        source->subset.ranges[i].to = floor(source->subset.ranges[i].to * total) / total;
    }
    if ((source->samples = th_subset_size(&source->subset, source->total)) > 0)
        return TH_OK;
    return th_config_fail(error, keys, source->total ? "data_subset" : "data_dir",
                          "gives no sample of %lld tokens; give it more", (long long)r->length);
}

static const struct member *member_at(const struct source *source, int64_t index)
{
    const struct member *low = source->members;
    for (int count = source->member_count; count > 1; count -= count / 2)
        low += low[count / 2].start <= index ? count / 2 : 0;
    return low;
}

static th_status refuse_value(const struct reading *r, const char *place, int feature,
                              int32_t value, th_error *error)
{
    bool token = feature == INPUTS || feature == LABELS;
    if (value < 0)
        return th_fail(error, TH_BAD_INPUT, "%s: %s has %d, which is negative; correct the data",
                       place, features[feature].name, value);
    return th_fail(error, TH_BAD_INPUT, "%s: %s has %d, and the model takes 0 to %lld; %s", place,
                   features[feature].name, value, (long long)r->limits[feature] - 1,
                   token ? r->id_remedy
                         : "correct the data, or raise model.max_position_embeddings");
}

/* A sample and the token after it, across files. */
static th_status read_corpus(const struct reading *r, const struct source *source, int64_t index,
                             int32_t *values, th_error *error)
{
    for (int64_t done = 0, some; done <= r->length; done += some) {
        const struct member *m = member_at(source, index * r->length + done);
        int64_t first = index * r->length + done - m->start;
        some = th_min(r->length + 1 - done, m->shard.count - first);
        TH_TRY(shard_read(&m->shard, first, some, values + done, error));
        for (int64_t i = 0; i < some; i++)
            if (values[done + i] < 0 || values[done + i] >= r->limits[INPUTS])
                return refuse_value(
                    r, th_path_of("%s, token %lld", m->shard.path, (long long)first + i).text,
                    INPUTS, values[done + i], error);
    }
    memcpy(values + LABELS * r->length, values + 1, (size_t)r->length * sizeof *values);
    for (int64_t i = 0; i < r->length; i++)
        values[MASK * r->length + i] = 1;
    return TH_OK;
}

static th_path place_of(const struct shard *shard, int64_t index, int64_t position)
{
    return th_path_of("%s, sample %lld, position %lld", shard->path, (long long)index,
                      (long long)position);
}

/* A span counts the tokens that are left of a document. */
static th_status check_documents(const struct reading *r, const struct shard *shard, int64_t index,
                                 const int32_t *values, th_error *error)
{
    const int32_t *positions = values + POSITIONS * r->length, *spans = values + SPANS * r->length;
    for (int64_t i = 0; r->packed && i < r->length; i++) {
        bool starts = i == 0 || spans[i - 1] <= 0;
        if (starts ? positions[i] != 0 || spans[i] < 0
                   : positions[i] != positions[i - 1] + 1 || spans[i] != spans[i - 1] - 1)
            return th_fail(
                error, TH_BAD_INPUT,
                "%s: attention_span %d and position_ids %d do not follow from those before; in "
                "each document the first must count down to 0, and the second up from 0",
                place_of(shard, index, i).text, spans[i], positions[i]);
    }
    return TH_OK;
}

/* A label that weighs nothing may be any number, such as -100. */
static th_status check_sample(const struct reading *r, const struct shard *shard, int64_t index,
                              int32_t *values, th_error *error)
{
    for (int f = 0; f < th_min(features_read(r), SPANS); f++)
        for (int64_t i = 0; i < r->length; i++) {
            int32_t *value = &values[f * r->length + i];
            if (*value >= 0 && (f == MASK || *value < r->limits[f]))
                continue;
            if (f != LABELS || values[MASK * r->length + i] != 0)
                return refuse_value(r, place_of(shard, index, i).text, f, *value, error);
            *value = 0;
        }
    return check_documents(r, shard, index, values, error);
}

static th_status read_sample(const struct reading *r, const struct source *source, int64_t index,
                             int32_t *values, th_error *error)
{
    const struct member *m = member_at(source, index);
    size_t bytes = (size_t)r->length * sizeof *values;
    int32_t *stored = calloc(FEATURES, bytes);
    if (!stored)
        return th_out_of_memory(error);
    th_status status = shard_read(&m->shard, index - m->start, 1, stored, error);
    for (int f = 0; f < features_read(r); f++)
        memcpy(values + f * r->length, stored + m->rows[f] * r->length, bytes);
    free(stored);
    return status == TH_OK ? check_sample(r, &m->shard, index - m->start, values, error) : status;
}

th_status source_read(const struct reading *r, const struct source *source, int64_t index,
                      int32_t *values, th_error *error)
{
    for (int64_t i = 0; !r->packed && i < r->length; i++) /* one document */
        values[POSITIONS * r->length + i] = (int32_t)i;
    index = th_subset_item(&source->subset, source->total, index, NULL);
    return (source->members[0].shard.form == CORPUS ? read_corpus : read_sample)(r, source, index,
                                                                                 values, error);
}
