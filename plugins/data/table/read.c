/* From files to rows. */
#include "../common/headless.h"
#include "../common/lost.h"
#include "sieve.h"

#include <string.h>

/* The files of a folder that release 0.1 read, and what it took them for if they were not UTF-8. */
#define FIRST_RELEASE_PATTERN "*.@(csv|tsv|jsonl|ndjson)" PACKED
#define FIRST_RELEASE_ENCODING "Windows-1252"
/* There if the training data had words for labels. Their order is then ours, not a numbering. */
#define WORDED_ASSET "labels_are_words"

/* Freeing the scratch after each row would cost more than reading the row. */
enum { SCRATCH_ROWS = 64, SCRATCH_BYTES = 1 << 20 };

struct reading {
    const th_host *host;
    const th_host *notes; /* only for what the log says of the rows */
    const th_labels *known;
    struct table *table;
    th_arena *arena, scratch;
    int64_t scratch_rows, scratch_bytes;
    int64_t rows, lost, wordless; /* of all files so far, with the skipped rows */
    th_path first_lost;

    /* These are of one file. */
    th_data_request request;
    struct wishes wishes;
    struct row_reader reader;
    struct layout layout;
    struct sieve sieve;
};

static void tidy_scratch(struct reading *r, int64_t next_bytes)
{
    r->scratch_bytes += next_bytes;
    if (r->sieve.waiting_count ||
        (++r->scratch_rows < SCRATCH_ROWS && r->scratch_bytes < SCRATCH_BYTES))
        return;
    th_arena_free(&r->scratch);
    r->scratch_rows = r->scratch_bytes = 0;
}

/* ---- Lines of plain text, to predict on */

static th_status read_plain_lines(struct reading *r, th_error *error)
{
    if (!r->request.predicting || r->table->columns.second || r->wishes.trained.second)
        return th_config_fail(error, r->request.params, "delimiter",
                              "none leaves no place for a label or a second text; choose another");
    struct content *c = &r->reader.content;
    TH_TRY(content_rewind(c, error));
    for (bool over;;) {
        struct row row = {c->path, c->line, r->rows};
        const char *line;
        int64_t bytes;
        TH_TRY(content_is_over(c, &over, error));
        if (over)
            return TH_OK;
        TH_TRY(content_take_line(c, MOST_RECORD_BYTES, &line, &bytes, error));
        TH_TRY(check_utf8(c->path, row.line, line, bytes, error));
        if (memchr(line, '\0', (size_t)bytes))
            return row_fail(error, &row, "a NUL byte is not text; remove it, or set encoding");
        tidy_scratch(r, bytes);
        row.texts[0] = trimmed(&r->scratch, line, (size_t)bytes);
        json_t *cells = r->scratch.failed ? NULL : json_pack("{s:s}", "text", row.texts[0]);
        th_status status = sheet_add(&r->table->sheet, cells, error);
        json_decref(cells);
        TH_TRY(status);
        TH_TRY(table_add(r->table, &row, error));
        r->rows++;
    }
}

/* A file to predict on is plain lines if it has neither a known header nor the look of a table. */
static th_status check_for_plain_lines(struct reading *r, bool *plain, th_error *error)
{
    const th_config *params = r->request.params;
    const struct header *h = &r->reader.header;
    const char *path = r->reader.format.path;
    struct trial trial = {INT64_MAX};
    *plain = th_config_is(params, "delimiter", "none") && !r->reader.contained;
    if (!r->request.predicting || h->known || r->wishes.trained.second ||
        mapping_denies_header(params) || th_config_get(params, "text_columns") ||
        th_config_get(params, "delimiter") || r->reader.contained ||
        is_named(path, DELIMITED_PATTERN))
        return TH_OK;
    if (h->even && h->rows.delimiter != '\t')
        TH_TRY(try_rows(&r->reader.content, *h, true, &trial, error));
    if ((*plain = !h->even || trial.first_misfit != INT64_MAX))
        r->notes->log(TH_WARNING,
                      "%s: no header names a text column, so each line is one text, the first too; "
                      "if there is a header, set text_columns",
                      path);
    return TH_OK;
}

/* ---- Headers */

static th_status use_header(struct reading *r, struct names header, const struct row *place,
                            const char *hint, th_error *error)
{
    th_error problem = {0};
    struct columns *first = &r->table->columns, *c = &r->layout.columns;
    if (columns_choose(r->arena, &r->wishes, header, c, &problem) != TH_OK)
        return r->arena->failed ? th_out_of_memory(error)
                                : row_fail(error, place, "%s%s", problem.message, hint);
    if (first->texts.count == 0)
        *first = *c;
    if (first->texts.count != c->texts.count)
        return row_fail(error, place, "the files before have the texts %s; set text_columns",
                        names_text(r->arena, first->texts));
    int count = c->texts.count + c->labels.count;
    r->layout.positions = th_arena_alloc(r->arena, (size_t)count * sizeof(int));
    for (int i = 0; r->layout.positions && i < count; i++)
        r->layout.positions[i] = names_find(
            r->arena, header,
            i < c->texts.count ? c->texts.items[i] : c->labels.items[i - c->texts.count]);
    r->sieve.totals = (struct totals){
        th_arena_alloc(r->arena, (size_t)c->labels.count * sizeof(struct label_sum)),
        c->labels.count};
    return r->arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* For a first line that may be no header at all. */
static const char *header_hint(const struct reading *r)
{
    bool predicting = r->request.predicting;
    if (table_kind.needs_pair)
        return predicting ? "; each row needs both texts, under a header such as query,passage"
                          : "; if there is no header, name the columns in order, as in "
                            "columns: [query, passage, label]";
    if (predicting && r->wishes.trained.second)
        return "; each row needs both texts of a pair, under a header";
    return predicting ? ", or set delimiter to none if each line is one text"
                      : "; if there is no header, name the columns in order, as in "
                        "columns: [text, label]";
}

static th_status accept_header(struct reading *r, th_error *error)
{
    const struct header *h = &r->reader.header;
    const struct row place = {r->reader.format.path, r->reader.contained ? -h->line : h->line};
    bool predicting = r->request.predicting;
    if (h->titled && h->names.count == 1 && h->known && predicting && !r->reader.contained)
        return row_fail(error, &place,
                        "\"%s\" may be the header or a text; remove the lines above it, or set "
                        "delimiter to none if each line is one text",
                        h->names.items[0]);
    const char *hint = h->known || mapping_denies_header(r->request.params) ? "" : header_hint(r);
    TH_TRY(use_header(r, h->names, &place, hint, error));
    if (h->titled)
        r->notes->log(TH_INFO, "%s: this is the header; what is above it is skipped",
                      place_text(place.path, place.line).text);
    TH_TRY(headless_keep(&r->reader.format, r->layout.columns.labels, r->arena, error));
    return predicting ? sheet_add_header(&r->table->sheet, &r->reader, error) : TH_OK;
}

/* ---- Rows */

static th_status add_cells(struct reading *r, struct cells cells, int64_t line, th_error *error)
{
    struct row row = {r->reader.format.path, line, r->rows++};
    if (r->layout.columns.texts.count == 0)
        TH_TRY(use_header(r, cells_header(r->arena, &r->request, cells.object), &row, "", error));
    TH_TRY(cells_take(&r->layout, cells, &r->scratch, &row, error));
    return r->request.predicting ? table_add(r->table, &row, error)
                                 : sieve_add(&r->sieve, &row, cells, error);
}

/* A delimited file's fields are taken by position, which is much quicker than making an object. */
static th_status read_row(struct reading *r, struct raw_row raw, th_error *error)
{
    const struct row_format *format = &r->reader.format;
    struct cells cells = {0};
    json_t *object = NULL;
    tidy_scratch(r, raw.bytes);
    if (format->delimited)
        TH_TRY(row_fields(format, raw, &r->scratch, &cells.fields, error));
    if (!format->delimited || r->request.predicting)
        TH_TRY(row_parse_unmapped(format, raw, &object, error));
    cells.object = format->delimited ? NULL : object;
    th_status status = add_cells(r, cells, raw.line, error);
    if (status == TH_OK && r->request.predicting)
        status = sheet_add(&r->table->sheet, object, error);
    json_decref(object);
    return status;
}

static th_status read_rows(struct reading *r, th_error *error)
{
    if (r->reader.format.delimited && r->reader.header.names.count) {
        bool plain;
        TH_TRY(check_for_plain_lines(r, &plain, error));
        if (plain)
            return read_plain_lines(r, error);
        TH_TRY(accept_header(r, error));
    }
    for (struct raw_row raw;;) {
        TH_TRY(rows_next(&r->reader, &raw, error));
        if (!raw.text)
            return TH_OK;
        TH_TRY(read_row(r, raw, error));
    }
}

/* ---- Files */

static th_status end_file(struct reading *r, const char *path, int64_t rows, th_error *error)
{
    const struct columns *c = &r->layout.columns;
    const struct sieve *s = &r->sieve;
    r->notes->log(TH_INFO, "%s: %s has %s rows%s%s%s%s", th_config_path(r->request.params).text,
                  path, th_count_text(rows).text, c->texts.count ? "; text from " : "",
                  names_text(r->arena, c->texts), c->labels.count ? "; labels from " : "",
                  names_text(r->arena, c->labels));
    if (s->counts[PARTLY_BLANK] && !r->lost)
        r->first_lost = place_text(path, s->first_lines[PARTLY_BLANK]);
    r->wordless += s->counts[NO_TEXT];
    r->lost += s->counts[PARTLY_BLANK];
    r->table->lists |= r->layout.lists || r->layout.separator;
    return sieve_end(&r->sieve, r->notes, path, error);
}

static th_status read_file(struct reading *r, const th_data_request *request, const char *path,
                           th_error *error)
{
    int64_t kept = r->table->rows.count, seen = r->rows;
    r->wishes.request = request;
    struct row_request wanted = {r->host, request, columns_expected(r->arena, &r->wishes),
                                 JSON_REJECT_DUPLICATES, .keeps_blank_rows = request->predicting};
    TH_TRY(headless_fit(&wanted, path, r->arena, &r->request, error));
    r->wishes.request = wanted.request = &r->request;
    r->layout = (struct layout){&r->request, r->known,
                                th_config_string(request->params, "label_separator")};
    r->sieve = (struct sieve){r->table, &r->layout};
    th_status status = rows_open(&wanted, path, r->arena, &r->reader, error);
    if (status == TH_OK)
        status = read_rows(r, error);
    if (status == TH_OK)
        status = end_file(r, path, r->rows - seen, error);
    rows_close(&r->reader);
    th_arena_free(&r->scratch);
    TH_TRY(status);
    return selection_add_rows(r->arena, &r->table->selection, r->table->rows.count - kept, error);
}

static th_status refuse_tags_of_words(const struct table *table, const th_data_request *request,
                                      th_error *error)
{
    if (!table->lists || !table->wordwise.vary ||
        10 * table->wordwise.rows < 9 * table->rows.count || !request->training ||
        request->from_first_release || th_config_written(request->model, "problem_type"))
        return TH_OK;
    return th_fail(
        error, TH_BAD_INPUT,
        "%s: the rows have as many labels as words, so these may be the words' tags; set "
        "objective.name to tag, or if they are labels of the whole row, model.problem_type "
        "to " TH_MULTI_LABEL,
        table->wordwise.first.text);
}

static th_status check_rows(const struct reading *r, const th_data_request *request,
                            th_error *error)
{
    const struct table *table = r->table;
    int64_t examples = table->rows.count - table->retired;
    th_path cause = th_path_of("only some of their labels are filled in, first at %s; fill in the "
                               "others, with 0 where a label does not apply",
                               r->first_lost.text);
    TH_TRY(check_lost_rows(r->notes, request, r->lost, r->lost + examples, cause.text, error));
    if (examples == 0 && r->wordless)
        return th_config_fail(error, request->params, "data_dir",
                              "no row has any text in %s; fill it in, or set text_columns",
                              names_text(r->arena, table->columns.texts));
    if (examples == 0)
        return th_config_fail(error, request->params, "data_dir", "%s has no %srows; give it some",
                              files_name(&table->files), r->rows ? "labelled " : "");
    return r->arena->failed ? th_out_of_memory(error) : TH_OK;
}

/* The key text_columns, if predict has it from the training and not from a flag. Flags come before
 * data_processor, and what is inherited comes after. */
static bool inherits_text_columns(const th_config *params)
{
    const th_config *key = th_config_get(params, "data_processor");
    while (key && strcmp(key->key, "text_columns") != 0)
        key = key->next;
    return key;
}

static th_status read_files(const th_host *host, const th_host *notes,
                            const th_data_request *request, const th_labels *known, th_arena *arena,
                            struct table *table, th_error *error)
{
    struct reading r = {host,  notes, known,
                        table, arena, .wishes.classes = {known->names, known->count}};
    const struct data_files *files = &table->files;
    table_close(table);
    table->positions = !host->asset(WORDED_ASSET, &(size_t){0});
    TH_TRY(selection_begin(request, &table->selection, error));
    if (!request->training)
        TH_TRY(columns_recall(host, arena, &r.wishes.trained, error));
    /* The trained columns are preferred anyway, and without the key a file may have others. */
    th_data_request lenient = *request;
    if (request->predicting && r.wishes.trained.texts.count &&
        inherits_text_columns(request->params))
        lenient.params = section_with(arena, request->params, "text_columns", NULL);
    if (!lenient.params)
        return th_out_of_memory(error);
    bool as_before = request->from_first_release && request->training;
    TH_TRY(files_find(host, request, as_before ? FIRST_RELEASE_PATTERN : ROWS_PATTERN, arena,
                      &table->files, error));
    for (int i = 0; i < files->count; i++) {
        const char *path = files->items[i].path;
        if (request->training && !request->from_first_release)
            TH_TRY(files_check_for_training(request->params, files, path, error));
        TH_TRY(read_file(&r, &lenient, path, error));
    }
    TH_TRY(check_rows(&r, request, error));
    TH_TRY(refuse_tags_of_words(table, request, error));
    return request->training ? columns_keep(host, arena, &table->columns, error) : TH_OK;
}

th_status table_keep_naming(const th_host *host, bool worded, th_error *error)
{
    return host->keep_asset(WORDED_ASSET, worded ? "1" : NULL, 1, error);
}

static void log_nothing(th_level level, const char *format, ...)
{
    (void)level;
    (void)format;
}

th_status table_peek(const th_host *host, const th_data_request *request, th_arena *arena,
                     struct table *table, th_error *error)
{
    th_host silent = *host;
    silent.log = log_nothing;
    return read_files(host, &silent, request, &(th_labels){0}, arena, table, error);
}

th_status table_read(const th_host *host, const th_data_request *request, const th_labels *known,
                     th_arena *arena, struct table *table, th_error *error)
{
    th_error problem = {0};
    th_status status = read_files(host, host, request, known, arena, table, &problem);
    if (status == TH_BAD_INPUT && request->from_first_release &&
        !th_config_get(request->params, "encoding")) {
        th_data_request guessed = *request;
        guessed.params =
            section_with(arena, request->params, "encoding",
                         th_config_new(arena, TH_STRING, FIRST_RELEASE_ENCODING, NULL));
        if (guessed.params &&
            read_files(host, host, &guessed, known, arena, table, &(th_error){0}) == TH_OK) {
            host->log(TH_WARNING,
                      "%s: the text is not UTF-8, and is read as " FIRST_RELEASE_ENCODING
                      ", as when trainhost 0.1 began this run; a new run needs the key encoding",
                      th_config_path(request->params).text);
            return TH_OK;
        }
    }
    return status == TH_OK ? TH_OK : th_fail(error, status, "%s", problem.message);
}
