/* Word pieces with a label each, as the Model Zoo's write_csv_ner.py writes them. Rows keep their
 * padding, since include_padding_in_loss learns from it. */
#include "../common/label_file.h"
#include "pieces.h"
#include "rows.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/labels.h>

enum { TOKENS, TAGS, COLUMNS };

/* Of one label's tokens in an evaluation. */
struct counts {
    int64_t actual, predicted, right;
};

struct th_dataset {
    struct rows rows;
    struct pieces pieces;
    struct names labels;
    int32_t unknown, padding;
    bool learns_padding;
    struct counts *counts;
};

static const th_key keys[] = {
    {FOLDERS_KEY},
    {VOCABULARY_KEY},
    {"label_vocab_file", TH_STRING, TH_KEY_INHERITED,
     .help = "The label2id.json that was written with the files. If unset, the model's key."},
    {LOWER_PIECES_KEY},
    {"mask_whole_word", TH_BOOL, .help = "No effect: nothing is masked."},
    {TOKENIZER_KEY},
    {CACHE_KEY},
    {0},
};

static th_status read_labels(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->rows.data.request;
    const th_config *own = th_config_get(request->params, "label_vocab_file");
    const th_config *models = th_config_get(request->model, "label_vocab_file");
    const th_config *file = own ? own : models;
    if (own && models && !th_config_equal(own, models))
        return th_config_fail(error, own, NULL, "differs from model.label_vocab_file; keep one");
    if (!file || !file->text)
        return th_config_fail(error, request->params, "label_vocab_file",
                              "missing; give the label2id.json that was written with the data");
    return label_file_read(&d->rows.data.stream.arena, file, &d->labels, error);
}

static void destroy(th_dataset *d)
{
    json_decref(d->pieces.ids);
    language_destroy(d);
}

/* The Model Zoo sums each row's losses. A file that is not there is for `load` to report. */
static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(rows_create_sized(host, request, sizeof **dataset, dataset, model_defaults, error));
    th_dataset *d = *dataset;
    th_error problem = {0};
    th_status status = read_labels(d, &problem);
    if (status == TH_OK && !request->idle)
        status = th_labels_keep(host, &(th_labels){TH_TAGGING, d->labels.count, d->labels.items},
                                &problem);
    if (status != TH_OK && status != TH_NOT_FOUND) {
        destroy(d);
        return th_fail(error, status, "%s", problem.message);
    }
    size_t used = strlen(model_defaults);
    snprintf(model_defaults + used, TH_MODEL_DEFAULTS_BYTES - used, "\nloss_scaling: batch_size%s",
             d->labels.count ? th_path_of("\nnum_labels: %d", d->labels.count).text : "");
    return TH_OK;
}

static int32_t label_number(const th_dataset *d, const char *name)
{
    for (int i = 0; i < d->labels.count; i++)
        if (strcmp(d->labels.items[i], name) == 0)
            return i;
    return -1;
}

static th_status fill(const struct rows *rows, struct row *row, th_error *error)
{
    const th_dataset *d = (const th_dataset *)rows;
    struct names pieces = {0}, labels = {0};
    names_split(&row->arena, &pieces, row->cells[TOKENS].text, " ");
    names_split(&row->arena, &labels, row->cells[TAGS].text, " ");
    if (row->arena.failed)
        return th_out_of_memory(error);
    if (pieces.count != labels.count || pieces.count == 0)
        return th_fail(error, TH_BAD_INPUT, "%d token(s), but %d label(s); give each token one",
                       pieces.count, labels.count);
    if (pieces.count > rows->data.length)
        return th_fail(error, TH_BAD_INPUT,
                       "column tokens: has %d, but max_sequence_length is %lld", pieces.count,
                       (long long)rows->data.length);
    int32_t *ids = row->fields[PAIR_IDS], *numbers = row->fields[TAG_LABELS];
    float *mask = row->fields[PAIR_MASK], *weights = row->fields[TAG_WEIGHTS];
    for (int i = 0; i < rows->data.length; i++) {
        bool real = i < pieces.count;
        ids[i] =
            real ? pieces_id(&d->pieces, &row->arena, pieces.items[i], d->unknown) : d->padding;
        mask[i] = real;
        weights[i] = real || d->learns_padding ? 1 : 0;
        if (real && (numbers[i] = label_number(d, labels.items[i])) < 0)
            return th_fail(error, TH_BAD_INPUT,
                           "column labels: \"%.80s\" is not in label_vocab_file, which has %s",
                           labels.items[i], names_text(&row->arena, d->labels));
    }
    return TH_OK;
}

static th_status read_vocabulary(th_dataset *d, th_error *error)
{
    struct language *data = &d->rows.data;
    const th_open_tokenizer *tokenizer = data->request.tokenizer;
    TH_TRY(pair_check_tokenizer(&data->request, error));
    if (tokenizer->info.vocab_size > data->vocabulary)
        return language_refuse_id(data, tokenizer->origin, (int32_t)tokenizer->info.vocab_size - 1,
                                  error);
    TH_TRY(pieces_read(&data->request, &d->pieces, error));
    d->padding = pieces_id(&d->pieces, &data->stream.arena, "[PAD]", 0);
    if ((d->unknown = pieces_id(&d->pieces, &data->stream.arena, "[UNK]", -1)) >= 0)
        return TH_OK;
    return th_config_fail(error, data->request.params, "vocab_file",
                          "%s has no [UNK]; give the vocabulary that the files were written with",
                          tokenizer->origin);
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_data_metric metrics[] = {{"f1_score"}};
    struct language *data = &d->rows.data;
    TH_TRY(rows_match(&d->rows, fields, field_count, tag_offer, TAG_FIELDS, error));
    TH_TRY(read_labels(d, error));
    TH_TRY(read_vocabulary(d, error));
    int64_t outputs = rows_limit(&d->rows, TAG_LABELS);
    if (d->labels.count > outputs)
        return th_config_fail(error, data->request.params, "label_vocab_file",
                              "has %d labels, but the model has %lld; raise model.num_classes",
                              d->labels.count, (long long)outputs);
    d->learns_padding = th_config_bool(data->request.model, "include_padding_in_loss");
    if (!(d->counts = th_arena_alloc(&data->stream.arena, (size_t)outputs * sizeof *d->counts)))
        return th_out_of_memory(error);
    info->metrics = metrics;
    info->metric_count = TH_COUNT(metrics);
    return rows_load(&d->rows, (struct form){{"tokens", "labels"}, COLUMNS, fill}, info, error);
}

/* ---- The Model Zoo's metric: F1 by token, averaged over the labels that start with B or I */

static void count_tokens(th_dataset *d, const int32_t *labels, const float *logits)
{
    int64_t outputs = rows_limit(&d->rows, TAG_LABELS);
    for (int64_t i = 0; i < d->rows.data.length; i++, logits += outputs) {
        int best = 0;
        for (int label = 1; label < outputs; label++)
            best = logits[label] > logits[best] ? label : best;
        d->counts[labels[i]].actual++;
        d->counts[best].predicted++;
        d->counts[best].right += best == labels[i];
    }
}

static th_status observe(th_dataset *d, int64_t index, const float *logits, int64_t count,
                         th_error *error)
{
    int64_t length = d->rows.data.length;
    if (count != length * rows_limit(&d->rows, TAG_LABELS))
        return th_fail(error, TH_BAD_INPUT,
                       "the model does not give each token's logits; set objective.name to tag");
    int32_t *all = malloc((size_t)(TAG_FIELDS * length) * sizeof *all);
    void *buffers[TAG_FIELDS];
    if (!all)
        return th_out_of_memory(error);
    for (int i = 0; i < TAG_FIELDS; i++)
        buffers[i] = all + i * length;
    th_status status = rows_read(d, index, 0, buffers, error);
    if (status == TH_OK)
        count_tokens(d, buffers[d->rows.numbers[TAG_LABELS]], logits);
    free(all);
    return status;
}

static th_status score(th_dataset *d, double *values, th_error *error)
{
    (void)error;
    double sum = 0;
    int scored = 0;
    for (int i = 0; i < d->labels.count; i++) {
        struct counts c = d->counts[i];
        if (!strchr("BI", *d->labels.items[i]))
            continue;
        sum += 2 * (double)c.right / (double)th_max(1, c.actual + c.predicted);
        scored++;
    }
    *values = scored ? sum / scored : 0;
    memset(d->counts, 0, (size_t)rows_limit(&d->rows, TAG_LABELS) * sizeof *d->counts);
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA),
         .name = "BertTokenClassifierDataProcessor",
         .summary = "The Model Zoo's CSV files of labelled word pieces, for bert/token_classifier.",
         .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = rows_read,
        .observe = observe,
        .score = score,
    };
    return &table.plugin;
}
