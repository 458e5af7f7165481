/* From files to rows. */
#include "table.h"

#include "../common/delimited.h"
#include "../common/files.h"
#include "../common/lines.h"

#include <fnmatch.h>
#include <string.h>
#include <trainhost/files.h>

#define TABLE_PATTERN "*.@(csv|tsv|jsonl|ndjson)?(.gz|.zst|.zstd)"
#define DELIMITED_PATTERN "*.@(csv|tsv)?(.gz|.zst|.zstd)"
#define HELD_OUT_PATTERN "?(*[!a-z])@(dev|val|valid|validation|eval|test)[!a-z]*"
/* The training data's text columns, as a JSON list, so that other files need no text_columns. */
#define COLUMNS_ASSET "text_columns"
/* There if the training data had words for labels. Their order is then ours, not a numbering. */
#define WORDED_ASSET "labels_are_words"

struct reading {
    const th_host *host;
    const th_data_request *request;
    struct wishes wishes;
    struct table *table;
    th_arena *arena, scratch; /* the scratch lasts for one row */
    struct row place;         /* the file and the line */
    struct columns columns;
    struct content content;
    int64_t unlabelled;
};

static th_status use_header(struct reading *r, struct names header, const char *hint,
                            th_error *error)
{
    th_error problem = {0};
    struct columns *first = &r->table->columns;
    if (columns_choose(r->arena, &r->wishes, header, &r->columns, &problem) != TH_OK)
        return row_fail(error, &r->place, "%s%s", problem.message, hint);
    if (first->texts.count == 0)
        *first = r->columns;
    if (first->texts.count != r->columns.texts.count)
        return row_fail(error, &r->place, "the files before have the texts %s; set text_columns",
                        names_text(r->arena, first->texts));
    return TH_OK;
}

static void add_label(struct reading *r, struct row *row, const char *text)
{
    const char *separator = th_config_string(r->request->params, "label_separator");
    r->table->lists |= separator != NULL;
    text = composed(&r->scratch, text);
    if (separator)
        names_split(&r->scratch, &row->labels, text, separator);
    else
        names_add(&r->scratch, &row->labels, trimmed(&r->scratch, text, strlen(text)));
}

static th_status add_row(struct reading *r, struct row row, th_error *error)
{
    /* So MNLI marks a pair on which its annotators did not agree. */
    if (row.labels.count == 1 && strcmp(row.labels.items[0], "-") == 0 &&
        strcasecmp(r->columns.labels.items[0], "gold_label") == 0) {
        r->unlabelled++;
        return TH_OK;
    }
    if (r->arena->failed || r->scratch.failed)
        return th_out_of_memory(error);
    return table_add(r->table, &row, error);
}

/* ---- CSV and TSV */

static th_status read_record(struct reading *r, const struct header *h, th_error *error)
{
    struct names fields = {0};
    th_arena_free(&r->scratch);
    struct record record;
    TH_TRY(take_record(&r->content, h, &r->scratch, &fields, &record, error));
    struct row row = {r->place.path, record.line};
    if (r->scratch.failed)
        return th_out_of_memory(error);
    if (record.broken)
        return row_fail(
            error, &row,
            "a field opens with a quote but does not end with the matching one%s; double "
            "the quotes inside it, or set quoting: false",
            r->content.ends ? "" : th_path_of(" within %d MiB", MOST_ROW_BYTES >> 20).text);
    if (!record_fits(record, h->names.count))
        return row_fail(error, &row,
                        "%d field%s, but the header has %d; correct the row, and quote any text "
                        "that holds the delimiter or a line break",
                        record.count, record.count == 1 ? "" : "s", h->names.count);
    /* With one column, an empty line is an empty text. Joined files repeat their header. */
    bool skipped = h->names.count > 1;
    for (int i = 0; skipped && record.filled && i < h->names.count; i++)
        skipped = strcmp(fields.items[i], h->names.items[i]) == 0;
    if (skipped)
        return TH_OK;
    for (int i = 0; i < r->columns.texts.count; i++)
        row.texts[i] = fields.items[names_find(&r->scratch, h->names, r->columns.texts.items[i])];
    for (int i = 0; i < r->columns.labels.count; i++)
        add_label(r, &row,
                  fields.items[names_find(&r->scratch, h->names, r->columns.labels.items[i])]);
    return add_row(r, row, error);
}

static th_status read_plain_lines(struct reading *r, th_error *error)
{
    if (r->wishes.labelled || r->table->columns.texts.count == 2)
        return th_config_fail(error, r->request->params, "delimiter",
                              "none leaves no place for a label or a second text; choose another");
    struct content *c = &r->content;
    TH_TRY(content_rewind(c, error));
    while (content_next(c, error) && (!c->ends || c->at[strspn(c->at, " \t\n")])) {
        struct row row = {c->path, c->line};
        const char *line;
        size_t bytes;
        TH_TRY(content_take_line(c, &line, &bytes, error));
        th_arena_free(&r->scratch);
        row.texts[0] = trimmed(&r->scratch, line, bytes);
        TH_TRY(add_row(r, row, error));
    }
    return c->status;
}

/* A file to predict on is plain lines if it has neither a known header nor the look of a table. */
static th_status check_for_plain_lines(struct reading *r, const struct header *h, bool *plain,
                                       th_error *error)
{
    const th_config *params = r->request->params;
    struct trial trial = {INT64_MAX};
    *plain = false;
    if (r->wishes.labelled || h->known || r->wishes.trained.count == 2 ||
        th_config_get(params, "text_columns") || th_config_get(params, "delimiter") ||
        fnmatch(DELIMITED_PATTERN, r->place.path, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return TH_OK;
    if (h->even && h->rows.delimiter != '\t')
        TH_TRY(try_rows(&r->content, *h, true, &trial, error));
    if ((*plain = !h->even || trial.first_misfit != INT64_MAX))
        r->host->log(TH_WARNING,
                     "%s: no header names a text column, so each line is one text, the first too; "
                     "if there is a header, set text_columns",
                     r->place.path);
    return TH_OK;
}

static th_status accept_header(struct reading *r, const struct header *h, th_error *error)
{
    r->place.line = h->line;
    if (h->titled && h->names.count == 1 && h->known && !r->wishes.labelled)
        return row_fail(error, &r->place,
                        "\"%s\" may be the header or a text; remove the lines above it, or set "
                        "delimiter to none if each line is one text",
                        h->names.items[0]);
    TH_TRY(use_header(r, h->names,
                      h->known             ? ""
                      : r->wishes.labelled ? ", or add a header if there is none"
                                           : ", or set delimiter to none if each line is one text",
                      error));
    if (h->titled)
        r->host->log(TH_INFO, "%s:%lld: this is the header; what is above it is skipped",
                     r->place.path, (long long)h->line);
    return TH_OK;
}

static th_status read_delimited(struct reading *r, th_error *error)
{
    const th_config *params = r->request->params;
    const char *named = th_config_string(params, "delimiter");
    if (th_config_is(params, "delimiter", "none"))
        return read_plain_lines(r, error);
    char delimiter = (char)(!named ? '\0' : strcmp(named, "tab") == 0 ? '\t' : *named);
    struct header h =
        find_header(r->arena, r->content.at, delimiter, columns_expected(r->arena, &r->wishes));
    if (h.names.count == 0)
        return TH_OK;
    bool plain;
    TH_TRY(check_for_plain_lines(r, &h, &plain, error));
    if (plain)
        return read_plain_lines(r, error);
    TH_TRY(accept_header(r, &h, error));
    if (th_config_get(params, "quoting"))
        h.rows.quoting = th_config_bool(params, "quoting");
    else
        TH_TRY(choose_quoting(&r->content, &h, error));
    TH_TRY(seek_rows(&r->content, &h, error));
    while (content_next(&r->content, error))
        TH_TRY(read_record(r, &h, error));
    return r->content.status;
}

/* ---- JSON Lines */

static th_status scalar_text(struct reading *r, const json_t *value, const char *key,
                             const char **text, th_error *error)
{
    if (json_is_array(value) || json_is_object(value))
        return row_fail(error, &r->place, "\"%s\" holds a list or an object; give it plain values",
                        key);
    *text = json_is_string(value) ? json_string_value(value)
            : json_is_number(value)
                ? th_arena_printf(&r->scratch, "%.15g", json_number_value(value))
            : json_is_boolean(value) ? (json_is_true(value) ? "true" : "false")
                                     : "";
    if (json_is_string(value) && strlen(*text) < json_string_length(value))
        return row_fail(error, &r->place, "\"%s\" holds a NUL, which is not text; remove it", key);
    return TH_OK;
}

static th_status read_object(struct reading *r, json_t *object, th_error *error)
{
    struct names keys = {0};
    const char *key, *text = "";
    json_t *value;
    json_object_foreach (object, key, value)
        names_add(&r->scratch, &keys,
                  r->columns.texts.count ? key : th_arena_printf(r->arena, "%s", key));
    if (r->columns.texts.count == 0)
        TH_TRY(use_header(r, keys, "", error));
    struct row row = r->place;
    const struct columns *c = &r->columns;
    for (int i = 0; i < c->texts.count + c->labels.count; i++) {
        bool is_text = i < c->texts.count;
        key = is_text ? c->texts.items[i] : c->labels.items[i - c->texts.count];
        int at = names_find(&r->scratch, keys, key);
        if (at < 0 || !keys.items)
            return row_fail(error, &row, "no \"%s\" among %s; add it, or remove the line", key,
                            row_keys(object).text);
        value = json_object_get(object, keys.items[at]);
        bool list = !is_text && c->labels.count == 1 && json_is_array(value);
        r->table->lists |= list;
        for (size_t item = 0; item < (list ? json_array_size(value) : 1); item++) {
            TH_TRY(scalar_text(r, list ? json_array_get(value, item) : value, key, &text, error));
            if (is_text)
                row.texts[i] = trimmed(&r->scratch, text, strlen(text));
            else
                add_label(r, &row, text);
        }
    }
    return add_row(r, row, error);
}

static th_status read_objects(struct reading *r, th_error *error)
{
    th_error problem = {0};
    while (content_next(&r->content, error)) {
        const char *text;
        size_t bytes;
        r->place.line = r->content.line;
        TH_TRY(content_take_line(&r->content, &text, &bytes, error));
        json_t *object;
        if (parse_row(text, (int64_t)bytes, JSON_REJECT_DUPLICATES, &object, &problem) != TH_OK)
            return row_fail(error, &r->place, "%s", problem.message);
        th_arena_free(&r->scratch);
        th_status status = object ? read_object(r, object, error) : TH_OK;
        json_decref(object);
        TH_TRY(status);
    }
    return r->content.status;
}

/* ---- Files */

static void log_file(struct reading *r, int64_t rows)
{
    th_text name = th_config_path(r->request->params);
    const char *section = name.text, *path = r->place.path;
    const struct columns *c = &r->columns;
    r->host->log(TH_INFO, "%s: %s has %s rows%s%s%s%s", section, path, th_count_text(rows).text,
                 c->texts.count ? "; text from " : "", names_text(r->arena, c->texts),
                 c->labels.count ? "; labels from " : "", names_text(r->arena, c->labels));
    if (r->unlabelled)
        r->host->log(TH_INFO, "%s: %lld more row(s) are skipped, as their label is \"-\"", section,
                     (long long)r->unlabelled);
}

static th_status read_file(struct reading *r, const char *path, th_error *error)
{
    int64_t before = r->table->rows.count;
    r->place = (struct row){path};
    r->columns = (struct columns){0};
    r->unlabelled = 0;
    th_status status = content_open(r->host, r->request->params, path, &r->content, error);
    if (status == TH_OK && (fnmatch(LINES_PATTERN, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0 ||
                            strncmp(r->content.at, "{\"", 2) == 0))
        status = read_objects(r, error);
    else if (status == TH_OK)
        status = read_delimited(r, error);
    content_close(&r->content);
    th_arena_free(&r->scratch);
    if (status == TH_OK)
        log_file(r, r->table->rows.count - before);
    return status;
}

static th_status keep_columns(const struct reading *r, th_error *error)
{
    struct names texts = r->table->columns.texts;
    th_config *list = th_config_new(r->arena, TH_LIST, NULL, NULL);
    for (int i = 0; i < texts.count; i++)
        th_config_put(list, NULL, th_config_new(r->arena, TH_STRING, texts.items[i], NULL));
    const char *text = th_config_json(r->arena, list);
    return r->arena->failed ? th_out_of_memory(error)
                            : r->host->keep_asset(COLUMNS_ASSET, text, strlen(text), error);
}

static th_status recall_columns(struct reading *r, th_error *error)
{
    size_t bytes;
    const char *text = r->request->training ? NULL : r->host->asset(COLUMNS_ASSET, &bytes);
    th_config *list = NULL;
    if (text)
        TH_TRY(th_config_parse(r->arena, text, "the checkpoint's " COLUMNS_ASSET, &list, error));
    for (const th_config *name = th_config_first(list); name; name = th_config_next(list, name))
        names_add(r->arena, &r->wishes.trained, name->text ? name->text : "");
    return TH_OK;
}

th_status table_keep_naming(const th_host *host, bool worded, th_error *error)
{
    return host->keep_asset(WORDED_ASSET, worded ? "1" : NULL, 1, error);
}

th_status table_read(const th_host *host, const th_data_request *request, th_arena *arena,
                     struct table *table, th_error *error)
{
    struct reading r = {
        host, request, {request->params, .labelled = !request->predicting}, table, arena};
    struct data_files files;
    size_t bytes;
    TH_TRY(recall_columns(&r, error));
    records_close(&table->rows);
    *table = (struct table){.positions = !host->asset(WORDED_ASSET, &bytes)};
    TH_TRY(files_find(request, TABLE_PATTERN, arena, &files, error));
    for (int i = 0; i < files.count; i++) {
        const char *path = files.items[i].path;
        if (request->training && files.count > 1 &&
            fnmatch(HELD_OUT_PATTERN, basename(path), FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            host->log(TH_WARNING,
                      "%s is part of the training data; if it is for evaluation, name only the "
                      "training files in data_dir",
                      path);
        TH_TRY(read_file(&r, path, error));
    }
    if (arena->failed)
        return th_out_of_memory(error);
    if (table->rows.count == 0)
        return th_config_fail(error, request->params, "data_dir", "%s has no rows; give it some",
                              files_name(&files));
    return request->training ? keep_columns(&r, error) : TH_OK;
}
