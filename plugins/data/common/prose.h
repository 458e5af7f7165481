/* Telling a table from a text on each line, in a file whose name does not say, such as a pipe. */
#ifndef PLUGINS_DATA_COMMON_PROSE_H
#define PLUGINS_DATA_COMMON_PROSE_H

#include "rows.h"

#include <string.h>

/* A header is not a row, so a line is taken for one only if it can hardly be a text: it is the
 * first, names a column that we know, and has no spaces that would make it a sentence. Refuses a
 * file that could be either. The key `delimiter` settles the matter. */
static inline th_status find_if_prose(const struct row_reader *reader, bool *prose, th_error *error)
{
    const th_config *params = reader->content.params;
    const struct header *h = &reader->header;
    *prose = false;
    if (reader->contained || !reader->format.delimited ||
        is_named(reader->format.path, DELIMITED_PATTERN) || th_config_get(params, "delimiter"))
        return TH_OK;
    th_arena arena = {0};
    struct names theirs = {0};
    bool mapped = false, phrases = false;
    mapping_add_theirs(&arena, params, &theirs);
    for (int i = 0; i < h->names.count; i++) {
        bool is_theirs = names_find(&arena, theirs, h->names.items[i]) >= 0;
        mapped |= is_theirs;
        phrases |= !is_theirs && strchr(h->names.items[i], ' ');
    }
    th_arena_free(&arena);
    bool headed = h->known && !h->titled && (h->even || (mapped && h->names.count == 1));
    *prose = !headed || (phrases && h->rows.padded);
    if (*prose || !(h->rows.padded || (phrases && !mapped)))
        return TH_OK;
    char delimiter[] = {'"', h->rows.delimiter, '"', '\0'};
    return th_fail(error, TH_BAD_INPUT,
                   "%s:%lld: this line may be a table's header or a text; set delimiter to %s for "
                   "a table, or to none for a text on each line",
                   reader->format.path, (long long)h->line,
                   h->rows.delimiter == '\t' ? "tab" : delimiter);
}

#endif
