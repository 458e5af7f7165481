/* Texts for an embedding model: anchors with their positives and any negatives, scored pairs, or
 * single texts to embed. */
#include "dataset.h"

#include "../common/keys.h"
#include "../common/pair_columns.h"
#include "../common/selection.h"

#include <stdlib.h>
#include <string.h>

#define TEXT_PROCESSOR "TextDataProcessor"

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files of rows, such as CSV, JSON Lines, Parquet or xlsx, or folders of them."},
    {ROW_SUBSET_KEY},
    {"corpus", TH_STRING | TH_LIST,
     .help = "For an evaluation: more passages to search among, one on each line or in the column "
             "text."},
    {"prompt_name", TH_STRING,
     .help = "For predict: which of the model's prompts goes before each text, such as query or "
             "document."},
    {"prompt", TH_STRING, .help = "For predict: a text to put before each, in place of that."},
    {"truncate_dim", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "For predict: the Matryoshka size to which embeddings are cut."},
    ROW_FILE_KEYS,
    {TOKENIZER_KEY},
    {VOCABULARY_KEY},
    {LOWERCASE_KEY},
    {0},
};

static th_status check_keys(th_dataset *d, th_error *error)
{
    static const char *const of_predict[] = {"prompt_name", "prompt", "truncate_dim"};
    const th_data_request *request = &d->request;
    const th_config *params = request->params;
    struct row_request wanted = {d->host, request, known_columns(&d->arena, params)};
    TH_TRY(rows_check_keys(&wanted, error));
    for (int i = 0; i < TH_COUNT(of_predict); i++)
        if (th_config_get(params, of_predict[i]) && !request->predicting)
            return th_config_fail(error, params, of_predict[i],
                                  "is for predict alone; a training has objective.prompts and "
                                  "objective.dimensions");
    if (th_config_get(params, "corpus") &&
        (request->predicting || (request->training && !th_config_get(params, "validation_split"))))
        return th_config_fail(error, params, "corpus",
                              "is for an evaluation; move it to eval_input");
    if (th_config_get(params, "data_subset") && request->predicting)
        return th_config_fail(error, params, "data_subset",
                              "would part the lines from their rows; leave it out");
    if (th_config_get(params, "do_lower") && !th_config_get(params, "vocab_file"))
        return th_config_fail(error, params, "do_lower", "is for vocab_file alone; leave it out");
    return pair_lacks_vocabulary(request) || request->unframed
               ? TH_OK
               : pair_check_tokenizer(request, error);
}

static void destroy(th_dataset *d)
{
    close_rows(d);
    sheet_close(&d->sheet);
    spool_close(&d->texts);
    spool_close(&d->ids);
    spool_close(&d->predictions);
    th_arena_free(&d->arena);
    free(d);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    th_dataset *d = *dataset = malloc(sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    *d = (th_dataset){host, *request, .frame = pair_frame(request)};
    d->frame.close_pads = false; /* a decoder is pooled at its end token, whatever else that is */
    th_status status = check_keys(d, error);
    if (status == TH_OK)
        status = selection_begin(request, &(struct selection){0}, error);
    if (status != TH_OK)
        destroy(d);
    return status;
}

/* ---- Prompts */

/* Null if the model has none of this name. */
static const char *prompt_named(const th_config *model, const char *name)
{
    const th_config *prompt = name ? th_config_find(th_config_get(model, "prompts"), name) : NULL;
    return !prompt ? NULL : prompt->type == TH_NULL ? "" : prompt->text;
}

static const char *default_prompt(const th_config *model)
{
    const char *text = prompt_named(model, th_config_string(model, "default_prompt"));
    return text ? text : "";
}

/* As encode_query and encode_document choose. */
static const char *prompt_for(const th_config *model, bool query)
{
    static const char *const of_queries[] = {"query", NULL};
    const char *found = NULL;
    for (const char *const *name = query ? of_queries : document_prompts; *name; name++)
        if (prompt_named(model, *name) && !(found && *found))
            found = prompt_named(model, *name);
    return found ? found : default_prompt(model);
}

static th_status refuse_prompt_name(th_dataset *d, const char *name, th_error *error)
{
    const th_config *prompts = th_config_get(d->request.model, "prompts");
    struct names names = {0};
    names_split(&d->arena, &names, "query document", " ");
    for (const th_config *each = prompts ? prompts->first : NULL; each; each = each->next)
        if (names_find(&d->arena, names, each->key) < 0)
            names_add(&d->arena, &names, each->key);
    return th_config_fail(error, d->request.params, "prompt_name",
                          "the model has no prompt \"%s\"; choose among %s", name,
                          names_text(&d->arena, names));
}

static bool is_role(const char *name)
{
    return name && (strcmp(name, "query") == 0 || strcmp(name, "document") == 0);
}

static th_status choose_prediction_prompt(th_dataset *d, th_error *error)
{
    const th_config *params = d->request.params, *model = d->request.model;
    const char *name = th_config_string(params, "prompt_name"),
               *given = th_config_string(params, "prompt");
    if (is_role(given) || prompt_named(model, given))
        return th_config_fail(error, params, "prompt",
                              "takes a prompt's text, and %s is a name; give --prompt_name %s",
                              given, given);
    if (th_config_bool(model, "separate_encoders") && !is_role(name))
        return th_config_fail(error, params, "prompt_name",
                              "the model has two encoders; choose one, with query or document");
    const char *text = is_role(name) ? prompt_for(model, strcmp(name, "query") == 0)
                       : name        ? prompt_named(model, name)
                                     : default_prompt(model);
    if (!text)
        return refuse_prompt_name(d, name, error);
    d->prompts[0].text = d->prompts[1].text = given ? given : text;
    return TH_OK;
}

/* ---- Loading */

static th_status match_model(th_dataset *d, const th_field *fields, int count, th_error *error)
{
    const th_config *params = d->request.params;
    TH_TRY(texts_match_fields(params, fields, count, d->numbers, error));
    const th_field *ids = &fields[d->numbers[PAIR_IDS]];
    int64_t usual = th_config_integer(d->request.model, "max_text_length");
    d->vocabulary = ids->limit;
    d->length = ids->shape.dims[ids->shape.rank - 1];
    if (usual && !th_config_get(params, "max_sequence_length"))
        d->length = th_min(d->length, usual);
    if (d->length <= pair_overhead(&d->frame, false))
        return th_config_fail(error, params, "max_sequence_length",
                              "leaves no room for text between the special tokens; raise it");
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    const th_data_request *request = &d->request;
    if (pair_lacks_vocabulary(request))
        return pair_check_tokenizer(request, error);
    TH_TRY(match_model(d, fields, field_count, error));
    if (request->predicting)
        TH_TRY(choose_prediction_prompt(d, error));
    TH_TRY(read_rows(d, error));
    for (int i = 0; !request->predicting && i < TH_COUNT(d->prompts); i++)
        d->prompts[i].text =
            d->scored ? default_prompt(request->model) : prompt_for(request->model, i == 0);
    TH_TRY(files_report(&d->files, &d->arena, info, error));
    TH_TRY(samples_make(d, info, error));
    close_rows(d);
    if (request->predicting)
        info->form = th_config_is(request->params, "prompt_name", "query") ? "queries" : "passages";
    else if (d->scored)
        info->form = "scored";
    return request->training || request->predicting ? TH_OK : metrics_prepare(d, info, error);
}

static th_status observe(th_dataset *d, int64_t index, const float *embeddings, int64_t count,
                         th_error *error)
{
    d->size = count / d->sequences;
    return d->request.predicting ? output_observe(d, index, embeddings, error)
                                 : metrics_observe(d, index, embeddings, error);
}

/* ---- Other data */

/* Files that are not there are for `load` to report. */
static bool suits_embedding(const th_host *host, const th_data_request *request)
{
    th_arena arena = {0};
    th_error ignored = {0};
    struct data_files files = {0};
    struct row_request wanted = {host, request, known_columns(&arena, request->params)};
    json_t *row = NULL;
    if (rows_check_keys(&wanted, &ignored) == TH_OK &&
        files_find(host, request, "*", &arena, &files, &ignored) == TH_OK && files.count > 0)
        rows_peek(&wanted, files.items[0].path, &row, &ignored);
    bool suits = ignored.status == TH_NOT_FOUND || reason_to_embed(request->params, row);
    json_decref(row);
    th_arena_free(&arena);
    return suits;
}

/* An embedding model is also a start for other tasks, such as a classifier. */
static th_status recommend(const th_host *host, const th_data_request *request, const char **name,
                           th_text *reason, th_error *error)
{
    const th_plugin *plugin;
    if (!request->open_task || request->predicting || suits_embedding(host, request))
        return TH_OK;
    TH_TRY(host->find(TH_PLUGIN_DATA, TEXT_PROCESSOR, &plugin, error));
    TH_TRY(((const th_data_table *)plugin)->recommend(host, request, name, reason, error));
    if (*name)
        return TH_OK;
    *name = TEXT_PROCESSOR;
    snprintf(reason->text, sizeof reason->text, "the data has no anchor and positive");
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = EMBEDDING_PROCESSOR,
         .summary = "Pairs of texts that belong together, or that have a score.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = samples_read,
        .observe = observe,
        .score = metrics_score,
        .predict = output_lines,
        .view = samples_view,
        .recommend = recommend,
        .output_formats = output_formats,
        .predict_as = output_as,
        .sequence_length = samples_length,
    };
    return &table.plugin;
}
