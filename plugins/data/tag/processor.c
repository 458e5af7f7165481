/* Tagged words, or texts with entities, for the objective `tag`. */
#include "dataset.h"

#include "../common/keys.h"
#include "../common/tagged.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/labels.h>

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "CoNLL files, or files of rows with tokens and tags or with text and entities; or "
             "folders of them."},
    {ROW_SUBSET_KEY},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {VOCABULARY_KEY},
    {LOWERCASE_KEY},
    {"tag_names", TH_STRING | TH_LIST, TH_KEY_INHERITED,
     .help = "All the tags, in the order of their numbers, or a file of them. If unset, as the "
             "data or the model has them."},
    {"tag_scheme", TH_STRING, TH_KEY_INHERITED,
     .help = "BIO with its variants; IO for O and bare types; or plain, where each word stands "
             "alone. If unset, by the tags' names.",
     .choices = SCHEME_NAMES},
    {"aggregation_strategy", TH_STRING, TH_KEY_INHERITED, "first",
     "In a raw text: first tags each word by its first token, and simple tags every token.",
     .choices = "first|simple"},
    {"doc_stride", TH_INTEGER, TH_KEY_NOT_NEGATIVE | TH_KEY_INHERITED,
     .help = "The tokens that neighbouring windows share. If unset, a quarter of one, up to 128."},
    {0},
};

static th_status check_keys(const th_host *host, const th_data_request *request, th_error *error)
{
    const th_config *params = request->params;
    TH_TRY(corpus_check_keys(host, request, error));
    TH_TRY(selection_begin(request, &(struct selection){0}, error));
    if (th_config_get(params, "data_subset") && request->predicting)
        return th_config_fail(error, params, "data_subset",
                              "would part the entities from their rows; leave it out");
    if (!request->tokenizer->table->locate)
        return th_config_fail(error, params, "tokenizer",
                              "%s cannot tell where its tokens are in a text; choose another",
                              request->tokenizer->origin);
    return pair_lacks_vocabulary(request) || request->unframed
               ? TH_OK
               : pair_check_tokenizer(request, error);
}

static th_status read_corpus(th_dataset *d, th_error *error)
{
    th_status status = corpus_read(d->host, &d->request, d->tags, &d->arena, &d->corpus, error);
    if (status != TH_OK)
        corpus_close(&d->corpus);
    return status;
}

/* As in transformers' recipe, a byte-level tokenizer gives the first word its space too. The model
 * then expects that of a raw text as well. */
static th_status keep_prefix_space(const th_dataset *d, th_error *error)
{
    bool split = false;
    for (int i = 0; i < d->corpus.count; i++)
        split |= d->corpus.passages[i].split;
    return split && lacks_prefix_space(d->request.tokenizer)
               ? d->host->keep_asset(TH_PREFIX_SPACE_ASSET, "1", 1, error)
               : TH_OK;
}

static th_status choose_tags(th_dataset *d, th_error *error)
{
    const th_data_request *request = &d->request;
    th_labels kept;
    th_error problem = {0};
    TH_TRY(th_labels_get(d->host, &d->arena, &kept, error));
    if (strcmp(kept.problem_type, TH_TAGGING) == 0)
        d->tags = (struct names){kept.names, kept.count};
    if (request->idle || request->predicting || (d->tags.count && !request->training))
        return TH_OK;
    th_status status = read_corpus(d, &problem);
    if (status == TH_OK)
        status = labels_choose(d, &problem);
    if (status == TH_OK)
        return keep_prefix_space(d, error);
    return status == TH_NOT_FOUND && !d->corpus.count
               ? TH_OK
               : th_fail(error, status, "%s", problem.message);
}

static void destroy(th_dataset *d)
{
    for (int i = 0; i < d->arena_count; i++)
        th_arena_free(&d->arenas[i]);
    corpus_close(&d->corpus);
    th_arena_free(&d->arena);
    free(d);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(check_keys(host, request, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_dataset){host, *request, .frame = pair_frame(request)};
    th_status status = choose_tags(d, error);
    if (status != TH_OK)
        destroy(d);
    else if (d->tags.count && !request->idle)
        snprintf(model_defaults, TH_MODEL_DEFAULTS_BYTES, "{vocab_size: %lld, num_labels: %d}",
                 (long long)request->tokenizer->info.vocab_size, d->tags.count);
    return status;
}

/* A model that came without names predicts their numbers. */
static th_status match_model(th_dataset *d, const th_field *fields, int count, th_error *error)
{
    th_field offered[TAG_FIELDS];
    memcpy(offered, tag_offer, sizeof offered);
    offered[PAIR_TYPES].optional = true;
    TH_TRY(
        th_match_fields(d->request.params, fields, count, offered, TAG_FIELDS, d->numbers, error));
    const th_field *labels = &fields[d->numbers[TAG_LABELS]];
    d->length = th_elements(fields[d->numbers[PAIR_IDS]].shape);
    if (labels->axis != TH_PER_TOKEN || th_elements(labels->shape) != d->length)
        return th_config_fail(error, d->request.params, "data_processor",
                              "gives a label for each word; set objective.name to tag");
    for (bool unnamed = d->tags.count == 0;
         unnamed && d->tags.count < labels->limit && !d->arena.failed;)
        names_add(&d->arena, &d->tags, th_arena_printf(&d->arena, "LABEL_%d", d->tags.count));
    if (d->tags.count == labels->limit)
        return TH_OK;
    return th_config_fail(
        error, d->request.params, NULL,
        "there are %d tags (%s), but the model has %lld; leave out model.num_labels", d->tags.count,
        names_text(&d->arena, d->tags), (long long)labels->limit);
}

static th_status choose_rows(th_dataset *d, th_error *error)
{
    const struct corpus *c = &d->corpus;
    TH_TRY(selection_check(&c->selection, files_name(&c->files), error));
    int64_t count = selection_size(&c->selection);
    if (!(d->chosen = th_arena_alloc(&d->arena, (size_t)count * sizeof(struct passage *))))
        return th_out_of_memory(error);
    for (; d->chosen_count < count; d->chosen_count++)
        d->chosen[d->chosen_count] = &c->passages[selection_row(&c->selection, d->chosen_count)];
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    if (pair_lacks_vocabulary(&d->request))
        return pair_check_tokenizer(&d->request, error);
    if (!d->corpus.count)
        TH_TRY(read_corpus(d, error));
    TH_TRY(match_model(d, fields, field_count, error));
    TH_TRY(labels_match(d, error));
    TH_TRY(choose_rows(d, error));
    TH_TRY(words_tokenize(d, error));
    TH_TRY(samples_make(d, fields[d->numbers[PAIR_IDS]].limit, info, error));
    TH_TRY(files_report(&d->corpus.files, &d->arena, info, error));
    return d->request.predicting ? TH_OK : results_name_metrics(d, info, error);
}

/* A published tagger implies `tag`, but may be the start of another task, which its data shows. */
static th_status recommend(const th_host *host, const th_data_request *request, const char **name,
                           th_text *reason, th_error *error)
{
    const char *sign = NULL;
    const th_plugin *text;
    if (request->predicting)
        return TH_OK;
    TH_TRY(corpus_recognise(host, request, &sign, error));
    if (sign) {
        *name = TAG_PROCESSOR;
        snprintf(reason->text, sizeof reason->text, "%s", sign);
    }
    if (sign || !request->open_task)
        return TH_OK;
    TH_TRY(host->find(TH_PLUGIN_DATA, "TextDataProcessor", &text, error));
    TH_TRY(((const th_data_table *)text)->recommend(host, request, name, reason, error));
    if (!*name)
        *reason->text = '\0';
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = TAG_PROCESSOR,
         .summary = "Words with their tags, or texts with their entities.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = samples_read,
        .length = samples_length,
        .observe = results_observe,
        .score = results_score,
        .predict = results_predict,
        .view = samples_view,
        .recommend = recommend,
        .output_formats = sheet_formats,
        .predict_as = results_predict_as,
    };
    return &table.plugin;
}
