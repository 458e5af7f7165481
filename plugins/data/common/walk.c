/* Telling a table from lines of text, and reading either. */
#include "walk.h"

#include "headless.h"
#include "prose.h"

#include <string.h>

/* Releases the row's columns, which are null for no memory. Null params map none of them. */
static th_status hand_over(const struct walk *w, const th_config *params, struct walked_row row,
                           th_error *error)
{
    th_status status = !row.columns ? th_out_of_memory(error)
                       : w->sheet   ? sheet_add(w->sheet, row.columns, error)
                                    : TH_OK;
    if (status == TH_OK &&
        !(w->maps_present ? mapping_apply_present : mapping_apply)(params, row.columns))
        status = th_out_of_memory(error);
    if (status == TH_OK)
        status = w->take(w->context, row, error);
    json_decref(row.columns);
    return status;
}

static th_status walk_lines(const struct walk *w, struct content *content, th_error *error)
{
    TH_TRY(content_rewind(content, error));
    for (bool over;;) {
        const char *text;
        int64_t bytes;
        TH_TRY(content_is_over(content, &over, error));
        if (over)
            return TH_OK;
        struct walked_row row = {NULL, content->path, content->line, .is_line = true};
        TH_TRY(content_take_line(content, MOST_RECORD_BYTES, &text, &bytes, error));
        bytes -= bytes > 0 && text[bytes - 1] == '\r';
        TH_TRY(check_utf8(row.path, row.line, text, bytes, error));
        if (memchr(text, '\0', (size_t)bytes))
            return th_fail(error, TH_BAD_INPUT,
                           "%s: a NUL byte is not text; remove it, or set encoding",
                           place_text(row.path, row.line).text);
        row.columns = json_pack("{s:s%}", "text", text, (size_t)bytes);
        TH_TRY(hand_over(w, NULL, row, error));
    }
}

static th_status walk_table(const struct walk *w, struct row_reader *reader, th_error *error)
{
    const struct row_format *format = &reader->format;
    if (w->sheet && format->delimited)
        TH_TRY(sheet_add_header(w->sheet, reader, error));
    for (struct raw_row raw;;) {
        TH_TRY(rows_next(reader, &raw, error));
        if (!raw.text)
            return TH_OK;
        struct walked_row row = {NULL, format->path, raw.line, format->padded};
        TH_TRY(row_parse_unmapped(format, raw, &row.columns, error));
        TH_TRY(hand_over(w, format->request->request->params, row, error));
    }
}

static bool asks_for_columns(const th_config *params)
{
    return (mapping_has(params, "text") && th_config_written(params, "columns")) ||
           (th_config_get(params, "delimiter") && !th_config_is(params, "delimiter", "none"));
}

th_status walk_file(const struct walk *w, const char *path, th_arena *arena, th_error *error)
{
    struct row_request wanted = w->wanted;
    const th_config *params = wanted.request->params;
    struct row_reader reader = {0};
    th_data_request fitted;
    bool plain = w->takes_lines && (th_config_is(params, "delimiter", "none") ||
                                    (is_named(path, "*.txt" PACKED) && !asks_for_columns(params)));
    if (!plain) {
        TH_TRY(headless_fit(&wanted, path, arena, &fitted, error));
        wanted.request = &fitted;
    }
    th_status status = plain ? content_open(wanted.host, params, path, &reader.content, error)
                             : rows_open(&wanted, path, arena, &reader, error);
    bool by_position = mapping_denies_header(params) && mapping_has(params, "text");
    if (status == TH_OK && !plain && w->takes_lines && !by_position)
        status = find_if_prose(&reader, &plain, error);
    if (status == TH_OK)
        status = plain ? walk_lines(w, &reader.content, error) : walk_table(w, &reader, error);
    rows_close(&reader);
    return status;
}
