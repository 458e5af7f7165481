/* Writing CSV and TSV as RFC 4180 has it, and as Excel opens it. */
#include "sheet.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF" /* without it, Excel takes the system's code page */
#define DIGITS "0123456789"

const char *const sheet_formats[] = {"csv", "tsv", NULL};

static th_status add_heading(struct sheet *s, const char *key, const char *heading, th_error *error)
{
    if (!s->headings)
        s->headings = json_object();
    if (json_object_get(s->headings, key) ||
        json_object_set_new_nocheck(s->headings, key, json_string_nocheck(heading)) == 0)
        return TH_OK;
    return th_out_of_memory(error);
}

th_status sheet_add_header(struct sheet *s, const struct row_reader *reader, th_error *error)
{
    for (int i = 0; i < reader->format.names.count; i++)
        TH_TRY(add_heading(s, reader->format.names.items[i], reader->header.names.items[i], error));
    return TH_OK;
}

th_status sheet_add(struct sheet *s, json_t *row, th_error *error)
{
    for (void *item = json_object_iter(row); item; item = json_object_iter_next(row, item))
        TH_TRY(add_heading(s, json_object_iter_key(item), json_object_iter_key(item), error));
    char *text = row ? th_json_text(row, JSON_COMPACT) : NULL;
    th_status status = text ? spool_add(&s->rows.content, text, (int64_t)strlen(text) + 1, error)
                            : th_out_of_memory(error);
    free(text);
    return status == TH_OK ? records_end(&s->rows, error) : status;
}

void sheet_close(struct sheet *s)
{
    json_decref(s->headings);
    records_close(&s->rows);
}

/* ---- Cells */

struct writer {
    FILE *stream;
    char delimiter;
    bool in_row;
};

/* Such as -3.5, +1,000 or -1e-05. */
static bool is_signed_number(const char *text, const char *end)
{
    const char *at = text + 1 + strspn(text + 1, DIGITS ".,");
    if (!strchr("+-", *text) || text + strcspn(text, DIGITS) >= at)
        return false;
    if (*at == 'e' || *at == 'E') {
        const char *power = at + 1 + (at[1] == '+' || at[1] == '-');
        at = strspn(power, DIGITS) ? power + strspn(power, DIGITS) : at;
    }
    return at == end;
}

/* Some spreadsheets drop the spaces in front first. */
static bool would_run(const char *text, size_t bytes)
{
    const char *first = text, *end = text + bytes;
    while (first < end && (*first == ' ' || *first == '\n' || !*first))
        first++;
    return first < end && strchr("=+-@\t\r", *first) && !is_signed_number(first, end);
}

/* An apostrophe in front makes a formula text. No spreadsheet takes a NUL, so those are dropped. */
static void write_text(struct writer *w, const char *text, size_t bytes)
{
    bool guarded = would_run(text, bytes), quoted = guarded || strcspn(text, "\",;\t\r\n") < bytes;
    if (w->in_row)
        putc(w->delimiter, w->stream);
    fputs(guarded ? "\"'" : quoted ? "\"" : "", w->stream);
    for (size_t i = 0; i < bytes; i++) {
        if (text[i] == '"')
            putc('"', w->stream);
        if (text[i])
            putc(text[i], w->stream);
    }
    fputs(quoted ? "\"" : "", w->stream);
    w->in_row = true;
}

/* A list or an object is written as JSON, which the reader of rows takes back. */
static th_status write_value(struct writer *w, const json_t *value, th_error *error)
{
    if (json_is_string(value)) {
        write_text(w, json_string_value(value), json_string_length(value));
    } else if (json_is_real(value)) {
        th_text number = th_number_text(json_real_value(value));
        write_text(w, number.text, strlen(number.text));
    } else if (!value || json_is_null(value)) {
        write_text(w, "", 0);
    } else {
        char *json = th_json_text(value, JSON_ENCODE_ANY);
        if (!json)
            return th_out_of_memory(error);
        write_text(w, json, strlen(json));
        free(json);
    }
    return TH_OK;
}

static void end_row(struct writer *w)
{
    fputs("\r\n", w->stream);
    w->in_row = false;
}

/* ---- Rows */

static th_status write_header(struct writer *w, const struct sheet *s, json_t *results,
                              th_error *error)
{
    th_arena arena = {0};
    struct names taken = {0};
    const char *name;
    json_t *value;
    fputs(BYTE_ORDER_MARK, w->stream);
    json_object_foreach (s->headings, name, value) {
        names_add(&arena, &taken, json_string_value(value));
        write_text(w, json_string_value(value), json_string_length(value));
    }
    json_object_foreach (results, name, value) {
        const char *heading = name;
        while (!arena.failed && names_find(&arena, taken, heading) >= 0)
            heading = th_arena_printf(&arena, "predicted_%s", heading);
        write_text(w, heading, strlen(heading));
    }
    end_row(w);
    bool failed = arena.failed;
    th_arena_free(&arena);
    return failed ? th_out_of_memory(error) : TH_OK;
}

static th_status write_row(struct writer *w, const struct sheet *s, int64_t index, json_t *results,
                           th_error *error)
{
    void *text = NULL;
    th_status status = records_read(&s->rows, index, &text, error);
    json_t *row = status == TH_OK ? th_json_parse(text, strlen(text), JSON_ALLOW_NUL, NULL) : NULL,
           *value;
    const char *key;
    free(text);
    if (!row)
        return status == TH_OK ? th_out_of_memory(error) : status;
    json_object_foreach (s->headings, key, value)
        status = status == TH_OK ? write_value(w, json_object_get(row, key), error) : status;
    json_object_foreach (results, key, value)
        status = status == TH_OK ? write_value(w, value, error) : status;
    end_row(w);
    json_decref(row);
    return status;
}

th_status sheet_write(const struct sheet *s, const char *format, result_maker *make,
                      const void *context, FILE *stream, th_error *error)
{
    struct writer w = {stream, strcmp(format, "tsv") == 0 ? '\t' : ','};
    for (int64_t i = 0; i < s->rows.count; i++) {
        json_t *results;
        TH_TRY(make(context, i, &results, error));
        th_status status = i == 0 ? write_header(&w, s, results, error) : TH_OK;
        if (status == TH_OK)
            status = write_row(&w, s, i, results, error);
        json_decref(results);
        TH_TRY(status);
    }
    return TH_OK;
}
