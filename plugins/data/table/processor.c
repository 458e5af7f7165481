/* Labelled texts for a classifier, one row of a table to a sample. */
#include "../common/cache.h"
#include "../common/pairs.h"
#include "glue.h"
#include "results.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

enum { LABELS = PAIR_FIELDS, WEIGHTS, FIELDS };

struct sample {
    int64_t start, counts[2]; /* in `ids`, after truncation */
};

struct th_dataset {
    const th_host *host;
    th_data_request request;
    th_arena arena;
    th_subset subset;
    const struct task *task; /* or null */
    struct problem asked;
    struct table table;
    th_labels labels;
    int numbers[FIELDS];
    int64_t length;
    th_ids ids;
    struct sample *samples;
    struct results results; /* has an outcome for each sample */
    float *class_weights;   /* or null */
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "CSV, TSV or JSON Lines files, or folders of them. They may be gzip or zstd."},
    {"data_subset", TH_STRING,
     .help = "Shares of a fixed random order of the rows, such as 0.0-0.9."},
    {"text_columns", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "One column, or two for a pair. If unset, recognised where that is plain."},
    {"label_column", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "One column, or one for each label or target. If unset, the one called label, labels, "
             "gold_label or Quality."},
    {"label_separator", TH_STRING, TH_KEY_INHERITED,
     .help = "What stands between a row's several labels, such as |."},
    {"class_weights", TH_STRING | TH_NUMBER | TH_LIST | TH_MAP,
     .help = "For the training loss: balanced, a list in the labels' order, or a map by label."},
    {"delimiter", TH_STRING,
     .help = "One character, tab, or none if each line is a text to predict on. If unset, found "
             "from the header."},
    {"quoting", TH_BOOL,
     .help = "Whether quotes enclose fields. If unset, true for CSV, and found from a TSV's rows."},
    {"encoding", TH_STRING, TH_KEY_INHERITED,
     .help = "Of files that are not UTF-8, as iconv names it. If unset, Windows-1252, with a "
             "warning."},
    {TOKENIZER_KEY},
    {VOCABULARY_KEY},
    {LOWERCASE_KEY},
    {"is_training", TH_BOOL,
     .help = "For SST-2 and MNLI: read train.tsv, not the dev files. If unset, true for training "
             "alone."},
    {0},
};

static th_status check_keys(const th_data_request *request, th_error *error)
{
    const th_config *params = request->params;
    const char *delimiter = th_config_string(params, "delimiter");
    if (delimiter && (strlen(delimiter) != 1 || strchr("\"\n ", *delimiter)) &&
        strcmp(delimiter, "tab") != 0 && strcmp(delimiter, "none") != 0)
        return th_config_fail(error, params, "delimiter",
                              "give one character, such as \";\", or tab or none");
    if (th_config_is(params, "label_separator", ""))
        return th_config_fail(error, params, "label_separator", "is empty; give one such as \"|\"");
    if (th_config_get(params, "class_weights") && !request->training)
        return th_config_fail(error, params, "class_weights",
                              "is for training alone; move it to train_input");
    if (th_config_get(params, "data_subset") && request->predicting)
        return th_config_fail(error, params, "data_subset",
                              "would part the lines from their rows; leave it out");
    if (th_config_get(params, "do_lower") && !th_config_get(params, "vocab_file"))
        return th_config_fail(error, params, "do_lower", "is for vocab_file alone; leave it out");
    if (th_config_get(params, "is_training") && !task_of(params))
        return th_config_fail(error, params, "is_training",
                              "is for SST-2 and MNLI alone; leave it out");
    return pair_lacks_vocabulary(request) ? TH_OK : pair_check_tokenizer(request, error);
}

/* The model reports a value that is wrong. */
static struct problem asked_problem(const th_config *model)
{
    static const char *const types[] = {TH_SINGLE_LABEL, TH_MULTI_LABEL, TH_REGRESSION};
    struct problem asked = {0};
    for (int i = 0; th_config_written(model, "problem_type") && i < TH_COUNT(types); i++) {
        const char *type = th_config_string(model, "problem_type");
        asked.type = type && strcasecmp(type, types[i]) == 0 ? types[i] : asked.type;
    }
    if (th_config_written(model, "num_labels"))
        asked.count = th_max(0, th_config_integer(model, "num_labels"));
    return asked;
}

static th_status choose_labels(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->request;
    th_labels *labels = &d->labels;
    th_error problem = {0};
    TH_TRY(th_labels_get(d->host, &d->arena, labels, error));
    if (d->task)
        return task_adopt(d->task, d->host, &d->arena, &d->request, labels, error);
    if (request->idle || request->predicting || (labels->count && !request->training))
        return TH_OK;
    th_status status = table_read(d->host, request, &d->arena, &d->table, &problem);
    if (status != TH_OK)
        return status == TH_NOT_FOUND ? TH_OK : th_fail(error, status, "%s", problem.message);
    TH_TRY(labels_choose(&d->arena, &d->table, d->asked, labels, error));
    TH_TRY(table_keep_naming(d->host, table_has_words(&d->table), error));
    return th_labels_keep(d->host, labels, error);
}

static void destroy(th_dataset *d)
{
    th_arena_free(&d->arena);
    free(d->ids.items);
    free(d);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    th_subset subset;
    TH_TRY(check_keys(request, error));
    TH_TRY(th_subset_read(request->params, &subset, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_dataset){host, *request, .subset = subset, .task = task_of(request->params),
                      .asked = asked_problem(request->model)};
    th_status status = choose_labels(d, error);
    if (status != TH_OK)
        destroy(d);
    else if (d->labels.count && !request->idle)
        snprintf(model_defaults, TH_MODEL_DEFAULTS_BYTES,
                 "{vocab_size: %lld, num_labels: %d, problem_type: %s}",
                 (long long)request->tokenizer->info.vocab_size, d->labels.count,
                 d->labels.problem_type);
    return status;
}

/* A model that came without labels predicts their numbers. */
static th_status match_model(th_dataset *d, const th_field *fields, int count, th_error *error)
{
    th_field offered[FIELDS] = {
        PAIR_OFFER, {"labels"}, {"label_weights", TH_ROLE_WEIGHTS, {1, {1}}}};
    for (int i = 0; i < count; i++)
        if (strcmp(fields[i].name, "labels") == 0)
            offered[LABELS].role = fields[i].role;
    TH_TRY(th_match_fields(d->request.params, fields, count, offered, FIELDS, d->numbers, error));
    const th_field *field = &fields[d->numbers[LABELS]];
    bool single = field->role == TH_ROLE_IDS;
    int outputs = (int)(single ? field->limit : th_elements(field->shape));
    const char *type = single          ? TH_SINGLE_LABEL
                       : d->asked.type ? d->asked.type
                       : d->labels.count && !labels_are(&d->labels, TH_SINGLE_LABEL)
                           ? d->labels.problem_type
                       : outputs == 1 ? TH_REGRESSION
                                      : TH_MULTI_LABEL;
    d->length = th_elements(fields[d->numbers[PAIR_IDS]].shape);
    if (d->labels.count == 0) {
        d->labels = (th_labels){type, outputs};
        return labels_number(&d->arena, &d->labels, error);
    }
    if (outputs == d->labels.count && labels_are(&d->labels, type))
        return TH_OK;
    return th_config_fail(
        error, d->request.params, NULL,
        "there are %d labels (%s) for %s, but the model has %d for %s; leave out model.num_labels "
        "and model.problem_type",
        d->labels.count, names_text(&d->arena, (struct names){d->labels.names, d->labels.count}),
        d->labels.problem_type, outputs, type);
}

static bool is_pair(const th_dataset *d)
{
    return d->table.columns.texts.count == 2;
}

static th_status tokenize_row(th_dataset *d, const struct row *row, int64_t vocabulary,
                              struct sample *sample, uint64_t *fingerprint, th_error *error)
{
    const th_open_tokenizer *tokenizer = d->request.tokenizer;
    sample->start = d->ids.count;
    for (int i = 0; i < 2 && row->texts[i]; i++) {
        int64_t first = d->ids.count;
        TH_TRY(tokenizer->table->encode(tokenizer->handle, row->texts[i],
                                        (int64_t)strlen(row->texts[i]), 0, &d->ids, error));
        sample->counts[i] = d->ids.count - first;
        *fingerprint = XXH3_64bits_withSeed(
            d->ids.items + first, (size_t)sample->counts[i] * sizeof(int32_t), *fingerprint);
    }
    for (int64_t i = sample->start; i < d->ids.count; i++)
        if (d->ids.items[i] >= vocabulary)
            return row_fail(error, row,
                            "token id %d is past the model's vocabulary of %lld; give the model's "
                            "own tokenizer, or leave out model.vocab_size",
                            d->ids.items[i], (long long)vocabulary);
    return TH_OK;
}

/* Returns whether the sample was too long. It is the last in `ids`. */
static bool truncate_sample(th_dataset *d, struct sample *s)
{
    int32_t *first = d->ids.items + s->start, *second = first + s->counts[0];
    struct pair pair = {{first, is_pair(d) ? second : NULL}, {s->counts[0], s->counts[1]}};
    int64_t before = d->ids.count;
    pair_truncate(&d->request.tokenizer->info.frame, &pair, d->length);
    if (d->task && pair.counts[0] < s->counts[0] && pair.counts[1] == pair.counts[0] + 1)
        pair.counts[0]++,
            pair.counts[1]--; /* the Model Zoo gives the odd token to the first text */
    memmove(first + pair.counts[0], second, (size_t)pair.counts[1] * sizeof *first);
    memcpy(s->counts, pair.counts, sizeof s->counts);
    d->ids.count = s->start + s->counts[0] + s->counts[1];
    return d->ids.count < before;
}

static th_status make_samples(th_dataset *d, int64_t vocabulary, th_data_info *info,
                              th_error *error)
{
    int64_t count = info->samples, width = targets_width(&d->labels), cut = 0, empty = 0;
    float *targets = NULL;
    if (!d->request.predicting)
        TH_TRY(targets_encode(&d->arena, &d->table, &d->labels, &targets, error));
    d->samples = th_arena_alloc(&d->arena, (size_t)count * sizeof *d->samples);
    d->results = (struct results){
        &d->labels, th_arena_alloc(&d->arena, (size_t)count * sizeof(struct outcome)), count};
    if (!d->samples || !d->results.outcomes || !th_ids_reserve(&d->ids, 1))
        return th_out_of_memory(error);
    for (int64_t i = 0; i < count; i++) {
        int64_t row = th_subset_row(&d->subset, d->table.count, i);
        TH_TRY(tokenize_row(d, &d->table.rows[row], vocabulary, &d->samples[i], &info->fingerprint,
                            error));
        empty += d->ids.count == d->samples[i].start;
        cut += truncate_sample(d, &d->samples[i]);
        if (!targets)
            continue;
        d->results.outcomes[i].targets = targets + row * width;
        d->results.outcomes[i].mismatched = task_is_mismatched(d->task, d->table.rows[row].path);
        d->results.two_sets |= d->results.outcomes[i].mismatched;
        info->fingerprint = XXH3_64bits_withSeed(
            targets + row * width, (size_t)width * sizeof *targets, info->fingerprint);
    }
    d->host->log(cut && d->request.predicting ? TH_WARNING : TH_INFO,
                 "%s: %s rows for %s; %lld truncated to %lld tokens, %lld without text",
                 th_config_path(d->request.params).text, th_count_text(count).text,
                 d->labels.problem_type, (long long)cut, (long long)d->length, (long long)empty);
    return TH_OK;
}

/* Logs the rows of each label, and gives them. */
static int64_t *count_classes(th_dataset *d)
{
    const th_labels *labels = &d->labels;
    int64_t *rows = th_arena_alloc(&d->arena, (size_t)labels->count * sizeof *rows);
    bool single = labels_are(labels, TH_SINGLE_LABEL);
    struct names absent = {0};
    const char *text = "";
    for (int64_t i = 0; rows && i < d->results.count; i++)
        for (int j = 0; j < targets_width(labels); j++) {
            int target = (int)d->results.outcomes[i].targets[j];
            rows[single ? target : j] += single || target;
        }
    for (int i = 0; rows && i < labels->count; i++) {
        if (strlen(text) < 2000)
            text = th_arena_printf(&d->arena, "%s%s%s: %lld", text, i ? ", " : "", labels->names[i],
                                   (long long)rows[i]);
        if (rows[i] == 0)
            names_add(&d->arena, &absent, labels->names[i]);
    }
    d->host->log(TH_INFO, "%s: rows of the %d labels: %s", th_config_path(d->request.params).text,
                 labels->count, text);
    if (absent.count && d->request.training)
        d->host->log(TH_WARNING, "%s: no row has the label %s, so the model cannot learn it",
                     th_config_path(d->request.params).text, names_text(&d->arena, absent));
    return rows;
}

static th_status weigh_classes(th_dataset *d, const th_config *given, const int64_t *rows,
                               th_error *error)
{
    int count = d->labels.count, present = 0, position = 0;
    const char *names = names_text(&d->arena, (struct names){d->labels.names, count});
    bool balanced = given->type == TH_STRING && strcasecmp(given->text, "balanced") == 0;
    if (!balanced && given->type != TH_MAP &&
        (given->type != TH_LIST || th_config_length(given) != count))
        return th_config_fail(error, given, NULL,
                              "give balanced, a map by label, or a list of %d weights for %s",
                              count, names);
    if (!rows || !(d->class_weights = th_arena_alloc(&d->arena, (size_t)count * sizeof(float))))
        return th_out_of_memory(error);
    for (int i = 0; i < count; i++)
        present += rows[i] > 0;
    for (int i = 0; i < count; i++)
        d->class_weights[i] = balanced && rows[i]
                                  ? (float)((double)d->results.count / (double)(present * rows[i]))
                                  : 1;
    for (const th_config *item = given->first; item; item = item->next) {
        int at = given->type == TH_MAP ? labels_find(&d->labels, item->key) : position++;
        if (at < 0)
            return th_config_fail(error, item, NULL, "is not among the labels %s", names);
        if (!(item->type & (TH_NUMBER | TH_INTEGER)) || !(item->number > 0 && item->number < 1e30))
            return th_config_fail(error, item, NULL, "give a weight above 0");
        d->class_weights[at] = (float)item->number;
    }
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    const th_config *params = d->request.params, *weights = th_config_get(params, "class_weights");
    TH_TRY(pair_check_tokenizer(&d->request, error));
    if (d->table.count == 0)
        TH_TRY(table_read(d->host, &d->request, &d->arena, &d->table, error));
    TH_TRY(match_model(d, fields, field_count, error));
    if (weights && !labels_are(&d->labels, TH_SINGLE_LABEL))
        return th_config_fail(error, weights, NULL,
                              "is for single labels, not for %s; leave it out",
                              d->labels.problem_type);
    if (d->length < pair_overhead(&d->request.tokenizer->info.frame, is_pair(d)) + 1 + is_pair(d))
        return th_config_fail(error, params, "max_sequence_length",
                              "leaves no room for text between the special tokens; raise it");
    if ((info->samples = th_subset_size(&d->subset, d->table.count)) == 0)
        return th_config_fail(error, params, "data_subset",
                              "gives none of the %d rows; give it more", d->table.count);
    TH_TRY(make_samples(d, fields[d->numbers[PAIR_IDS]].limit, info, error));
    if (d->request.predicting)
        return TH_OK;
    const int64_t *rows = labels_are(&d->labels, TH_REGRESSION) ? NULL : count_classes(d);
    if (weights)
        TH_TRY(weigh_classes(d, weights, rows, error));
    return results_name_metrics(&d->arena, &d->results, info, error);
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch, (void)error;
    const struct sample *s = &d->samples[index];
    const int32_t *ids = d->ids.items + s->start;
    const float *targets = d->results.outcomes[index].targets;
    struct pair pair = {{ids, is_pair(d) ? ids + s->counts[0] : NULL},
                        {s->counts[0], s->counts[1]}};
    pair_write(&d->request.tokenizer->info.frame, pair, d->length, d->numbers, buffers);
    void *labels = buffers[d->numbers[LABELS]];
    float *weight = buffers[d->numbers[WEIGHTS]];
    *weight = targets && d->class_weights ? d->class_weights[(int)*targets] : 1;
    if (labels_are(&d->labels, TH_SINGLE_LABEL))
        *(int32_t *)labels = targets ? (int32_t)*targets : 0;
    else
        for (int i = 0; i < d->labels.count; i++)
            ((float *)labels)[i] = targets ? targets[i] : 0;
    return TH_OK;
}

static int64_t sample_length(const th_dataset *d, int64_t index)
{
    return pair_overhead(&d->request.tokenizer->info.frame, is_pair(d)) +
           d->samples[index].counts[0] + d->samples[index].counts[1];
}

static th_status observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                         th_error *error)
{
    struct outcome *outcome = &d->results.outcomes[index];
    size_t bytes = (size_t)d->labels.count * sizeof *logits;
    if (count != d->labels.count)
        return th_fail(error, TH_BAD_INPUT, "the model gives %lld outputs for a row, not %d",
                       (long long)count, d->labels.count);
    if (!outcome->logits && !(outcome->logits = th_arena_alloc(&d->arena, bytes)))
        return th_out_of_memory(error);
    memcpy(outcome->logits, logits, bytes);
    outcome->observed = true;
    return TH_OK;
}

static th_status score(th_dataset *d, double *values, th_error *error)
{
    th_status status = results_score(d->host, &d->results, values, error);
    for (int64_t i = 0; i < d->results.count; i++)
        d->results.outcomes[i].observed = false;
    return status;
}

static th_status predict(const th_dataset *d, FILE *stream, th_error *error)
{
    return results_predict(&d->results, stream, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {SST2_PROCESSOR, MNLI_PROCESSOR, NULL};
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "TableDataProcessor",
         .summary = "CSV, TSV or JSON Lines of texts and their labels.", .aliases = aliases,
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
        .length = sample_length,
        .observe = observe,
        .score = score,
        .predict = predict,
    };
    return &table.plugin;
}
