/* Choosing how a file is read, and turning its records or objects into rows. */
#include "rows.h"

#include "wrapped.h"

#include <fnmatch.h>
#include <string.h>

/* The header is looked for in this much of the text. */
enum { HEADER_REACH = 1 << 20 };

bool is_named(const char *path, const char *pattern)
{
    return fnmatch(pattern, path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

th_status rows_check_keys(const struct row_request *r, th_error *error)
{
    const th_config *params = r->request->params;
    const char *delimiter = th_config_string(params, "delimiter");
    if (delimiter && (strlen(delimiter) != 1 || strchr("\"\r\n ", *delimiter)) &&
        strcmp(delimiter, "tab") != 0 && strcmp(delimiter, "none") != 0)
        return th_config_fail(error, params, "delimiter",
                              "give one character, such as \";\", or tab or none");
    return mapping_check(params, r->ours, error);
}

const char *rows_describe(th_arena *arena, const th_config *params)
{
    static const char *const keys[] = {"encoding", "columns", "delimiter", "quoting", "sheet"};
    const char *text = "";
    for (int i = 0; i < TH_COUNT(keys); i++)
        if (th_config_get(params, keys[i]))
            text = th_arena_printf(arena, "%s %s=%s", text, keys[i],
                                   th_config_json(arena, th_config_get(params, keys[i])));
    return text;
}

/* ---- A delimited file's header */

static char given_delimiter(const struct row_reader *r)
{
    const char *named = th_config_string(r->content.params, "delimiter");
    if (r->contained || !named)
        return r->contained ? ',' : '\0';
    return (char)(strcmp(named, "tab") == 0 ? '\t' : strcmp(named, "none") == 0 ? '\n' : *named);
}

static th_status name_by_key(struct row_reader *r, th_arena *arena, th_error *error)
{
    const th_config *params = r->content.params;
    struct header *h = &r->header;
    *h = find_no_header(r->content.at, given_delimiter(r));
    struct names names = mapping_header(arena, params);
    if (names.count == 1 && !r->contained && !is_named(r->format.path, DELIMITED_PATTERN))
        *h = find_no_header(r->content.at, '\n');
    if (names.count && h->names.count && names.count != h->names.count)
        return th_config_fail(error, params, "columns",
                              "names %d column(s), but %s has %d; name them all, in order",
                              names.count, r->format.path, h->names.count);
    while (names.count < h->names.count && !arena->failed)
        names_add(arena, &names, th_arena_printf(arena, "%d", names.count));
    h->names = names;
    return TH_OK;
}

/* A row is an object, so a repeated name gets a number, as in pandas. */
static th_status keep_names(struct row_reader *r, struct names expected, th_arena *arena,
                            th_error *error)
{
    struct names *names = &r->format.names;
    json_t *seen = json_object();
    th_status status = seen ? TH_OK : th_out_of_memory(error);
    for (int i = 0; status == TH_OK && i < r->header.names.count; i++) {
        const char *name = r->header.names.items[i];
        bool repeated = json_object_get(seen, name);
        status = check_utf8(r->format.path, r->header.line, name, (int64_t)strlen(name), error);
        if (status == TH_OK && repeated && names_find(arena, expected, name) >= 0)
            status =
                th_fail(error, TH_BAD_INPUT, "%s:%lld: two columns are called \"%s\"; rename one",
                        r->format.path, (long long)r->header.line, name);
        r->header.names.items[i] = name = th_arena_printf(arena, "%s", name);
        while (!arena->failed && json_object_get(seen, name))
            name = th_arena_printf(arena, "%s.%d", name, i);
        names_add(arena, names, name);
        if (status == TH_OK && json_object_set_nocheck(seen, name, json_null()) != 0)
            status = th_out_of_memory(error);
    }
    json_decref(seen);
    r->header.names.items =
        th_arena_copy(arena, r->header.names.items, (size_t)r->header.names.count * sizeof(char *));
    return status == TH_OK && arena->failed ? th_out_of_memory(error) : status;
}

static th_status read_header(struct row_reader *r, th_arena *arena, th_error *error)
{
    struct content *c = &r->content;
    const struct names ours = r->format.request->ours;
    while (!c->ends && c->end - c->at < HEADER_REACH)
        TH_TRY(content_extend(c, error));
    th_arena scratch = {0};
    struct names expected = {0};
    mapping_add_theirs(&scratch, c->params, &expected);
    for (int i = 0; i < ours.count; i++)
        names_add(&scratch, &expected, ours.items[i]);
    th_status status = TH_OK;
    if (mapping_denies_header(c->params))
        status = name_by_key(r, &scratch, error);
    else
        r->header = find_header(&scratch, c->at, given_delimiter(r), expected);
    if (status == TH_OK && scratch.failed)
        status = th_out_of_memory(error);
    if (status == TH_OK && r->header.names.count)
        status = keep_names(r, expected, arena, error);
    th_arena_free(&scratch);
    if (r->contained) /* a grid's rows are padded, even where the header is one cell */
        r->header.rows = (struct scanner){.line = r->header.rows.line, ',', .quoting = true};
    return status;
}

/* ---- Finding rows */

static th_status rewind_rows(struct row_reader *r, th_error *error)
{
    TH_TRY(content_rewind(&r->content, error));
    r->walk = objects_start(&r->content);
    r->records = 0;
    for (struct scanner s = {r->content.at, 1, ',', true};
         r->format.delimited && r->contained && *s.at && s.line < r->header.rows.line; r->records++)
        scan_record(&s, NULL, NULL);
    return r->format.delimited ? seek_rows(&r->content, &r->header, error) : TH_OK;
}

static th_status check_record(const struct row_reader *r, struct record record, struct raw_row raw,
                              th_error *error)
{
    if (record_fits(record, r->format.names.count))
        return TH_OK;
    TH_TRY(check_utf8(r->format.path, raw.line, raw.text, raw.bytes, error));
    th_path place = place_text(r->format.path, raw.line);
    if (record.broken)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: a field opens with a quote but does not end with the matching one%s; "
                       "double the quotes inside it, or set quoting: false",
                       place.text,
                       record.unclosed && !r->content.ends
                           ? th_path_of(" within %d MiB", MOST_RECORD_BYTES >> 20).text
                           : "");
    if (r->contained)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: column %d has a value, but no name in the header; name it, or clear it",
                       place.text, record.filled);
    return th_fail(error, TH_BAD_INPUT,
                   "%s: %d field%s, but the %s has %d; correct the row, and quote any text that "
                   "holds the delimiter or a line break",
                   place.text, record.count, record.count == 1 ? "" : "s",
                   mapping_denies_header(r->content.params) ? "first row" : "header",
                   r->format.names.count);
}

/* Files that were joined repeat their header, and a file may start with what `columns` lists. */
static bool repeats_header(const struct row_reader *r, struct raw_row raw)
{
    const struct names names = r->header.names;
    bool possible = mapping_denies_header(r->content.params)
                        ? (raw.line == 1 || raw.line == -1) &&
                              th_config_get(r->content.params, "columns")->type != TH_MAP
                        : names.count > 1 && memmem(raw.text, (size_t)raw.bytes, names.items[0],
                                                    strcspn(names.items[0], "\""));
    if (!possible)
        return false;
    th_arena arena = {0};
    struct names fields = {0};
    struct scanner s = r->format.dialect;
    s.at = raw.text;
    scan_record(&s, &arena, &fields);
    bool same = fields.count >= names.count;
    for (int i = 0; same && i < names.count; i++)
        same = strcasecmp(trimmed(&arena, fields.items[i], strlen(fields.items[i])),
                          names.items[i]) == 0;
    th_arena_free(&arena);
    return same;
}

/* With one column, an empty line before the last text is an empty text. */
static th_status next_record(struct row_reader *r, struct raw_row *raw, th_error *error)
{
    for (bool over;;) {
        struct record record;
        TH_TRY(content_is_over(&r->content, &over, error));
        if (over || r->format.names.count == 0) {
            *raw = (struct raw_row){0};
            return TH_OK;
        }
        TH_TRY(take_record(&r->content, &r->header, &record, &raw->text, error));
        raw->bytes = r->content.at - raw->text;
        raw->line = r->contained ? -++r->records : record.line;
        TH_TRY(check_record(r, record, *raw, error));
        bool keeps_blank = r->format.names.count == 1 || (r->format.request->keeps_blank_rows &&
                                                          record.count >= r->format.names.count);
        if (record.filled ? !repeats_header(r, *raw) : keeps_blank)
            return TH_OK;
    }
}

static th_status next_row(struct row_reader *r, struct raw_row *raw, th_error *error)
{
    if (r->format.delimited)
        return next_record(r, raw, error);
    TH_TRY(objects_next(&r->content, &r->walk, &raw->text, &raw->bytes, &raw->line, error));
    raw->line = r->contained ? -r->walk.count : raw->line;
    return TH_OK;
}

/* A misspelt name must not pass for a column that is optional, so some row must have it. A file
 * that has our own name needs no mapping, and one to predict on may lack the labels. */
static th_status check_mapped(struct row_reader *r, const th_config *entry, const th_config *column,
                              th_error *error)
{
    th_text keys = {""};
    TH_TRY(rewind_rows(r, error));
    for (struct raw_row raw;;) {
        json_t *row;
        TH_TRY(next_row(r, &raw, error));
        if (!raw.text)
            break;
        TH_TRY(row_parse_unmapped(&r->format, raw, &row, error));
        bool found = mapping_source(row, column) ||
                     (!r->format.request->request->training && row_get(row, entry->key));
        keys = *keys.text ? keys : row_keys(row);
        json_decref(row);
        if (found)
            return TH_OK;
        if (r->format.delimited)
            break;
    }
    const struct row_request *wanted = r->format.request;
    if (!*keys.text || (wanted->request->predicting && !wanted->needs_mapped))
        return TH_OK;
    return th_config_fail(
        error, entry, NULL, "%s has no column %s; %s %s", r->format.path, column->text,
        column->type == TH_INTEGER ? "positions count from 0, and it has" : "choose among",
        keys.text);
}

/* A file's only object may be a whole table, and not a row. */
static th_status check_for_wrapping(struct row_reader *r, th_error *error)
{
    struct raw_row raw;
    json_t *first;
    bool alone;
    TH_TRY(rewind_rows(r, error));
    TH_TRY(next_row(r, &raw, error));
    if (!raw.text || r->walk.state == IN_ARRAY)
        return TH_OK;
    TH_TRY(row_parse_unmapped(&r->format, raw, &first, error));
    th_status status = content_is_over(&r->content, &alone, error);
    if (status == TH_OK && alone)
        status = refuse_wrapped(&r->format, first, error);
    json_decref(first);
    return status;
}

/* This may read the whole file, so it waits until a row is wanted. */
static th_status settle(struct row_reader *r, th_error *error)
{
    const th_config *params = r->content.params, *map = th_config_get(params, "columns");
    if (r->format.delimited && !r->contained) {
        if (th_config_get(params, "quoting") || th_config_is(params, "delimiter", "none"))
            r->header.rows.quoting = th_config_bool(params, "quoting");
        else if (r->header.names.count)
            TH_TRY(choose_quoting(&r->content, &r->header, error));
    }
    if (!r->format.delimited && !r->contained)
        TH_TRY(check_for_wrapping(r, error));
    r->format.dialect = r->header.rows;
    for (const th_config *entry = map && map->type == TH_MAP ? map->first : NULL; entry;
         entry = entry->next)
        for (const th_config *column = th_config_first(entry); column;
             column = th_config_next(entry, column))
            TH_TRY(check_mapped(r, entry, column, error));
    r->settled = true;
    return rewind_rows(r, error);
}

th_status rows_next(struct row_reader *r, struct raw_row *raw, th_error *error)
{
    if (!r->settled)
        TH_TRY(settle(r, error));
    return next_row(r, raw, error);
}

th_status rows_open(const struct row_request *request, const char *path, th_arena *arena,
                    struct row_reader *r, th_error *error)
{
    *r = (struct row_reader){{request, path}};
    TH_TRY(content_open(request->host, request->request->params, path, &r->content, error));
    struct packing packing = reader_packing(r->content.reader);
    r->contained = r->format.padded = packing.contained;
    r->format.delimited = packing.contained
                              ? packing.form == TH_CONTAINER_CSV
                              : !is_named(path, JSON_PATTERN) && !starts_as_json(r->content.at);
    r->walk = objects_start(&r->content);
    return r->format.delimited ? read_header(r, arena, error) : TH_OK;
}

void rows_close(struct row_reader *r)
{
    content_close(&r->content);
}

/* ---- Parsing them */

th_status row_fields(const struct row_format *f, struct raw_row raw, th_arena *arena,
                     struct names *fields, th_error *error)
{
    struct scanner s = f->dialect;
    TH_TRY(check_utf8(f->path, raw.line, raw.text, raw.bytes, error));
    s.at = raw.text;
    scan_record(&s, arena, fields);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

static th_status parse_record(const struct row_format *f, struct raw_row raw, json_t **row,
                              th_error *error)
{
    th_arena arena = {0};
    struct names fields = {0};
    th_status status = row_fields(f, raw, &arena, &fields, error);
    int failed = status != TH_OK || !(*row = json_object());
    for (int i = 0; !failed && i < f->names.count; i++)
        failed = json_object_set_new_nocheck(
            *row, f->names.items[i], json_string_nocheck(i < fields.count ? fields.items[i] : ""));
    th_arena_free(&arena);
    return failed && status == TH_OK ? th_out_of_memory(error) : status;
}

static th_status dropped_on_failure(th_status status, json_t **row)
{
    if (status != TH_OK) {
        json_decref(*row);
        *row = NULL;
    }
    return status;
}

th_status row_parse_unmapped(const struct row_format *f, struct raw_row raw, json_t **row,
                             th_error *error)
{
    *row = NULL;
    return f->delimited ? dropped_on_failure(parse_record(f, raw, row, error), row)
                        : object_parse(f->path, raw.line, raw.text, raw.bytes,
                                       f->request->json_flags, row, error);
}

static th_status map_row(const struct row_format *f, json_t **row, th_error *error)
{
    bool mapped = mapping_apply(f->request->request->params, *row);
    return dropped_on_failure(mapped ? TH_OK : th_out_of_memory(error), row);
}

th_status row_parse(const struct row_format *f, struct raw_row raw, json_t **row, th_error *error)
{
    TH_TRY(row_parse_unmapped(f, raw, row, error));
    return map_row(f, row, error);
}

static th_status peek(struct row_reader *r, json_t **row, th_error *error)
{
    struct raw_row raw = {r->format.names.count ? "" : NULL};
    if (!r->format.delimited)
        TH_TRY(next_row(r, &raw, error));
    return raw.text ? row_parse(&r->format, raw, row, error) : TH_OK;
}

th_status rows_peek(const struct row_request *request, const char *path, json_t **row,
                    th_error *error)
{
    th_arena arena = {0};
    struct row_reader reader;
    *row = NULL;
    th_status status = rows_open(request, path, &arena, &reader, error);
    if (status == TH_OK)
        status = peek(&reader, row, error);
    rows_close(&reader);
    th_arena_free(&arena);
    return status;
}
