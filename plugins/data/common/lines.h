/* Lines of text: counting them, and reading one as a JSON object. */
#ifndef PLUGINS_DATA_COMMON_LINES_H
#define PLUGINS_DATA_COMMON_LINES_H

#include <jansson.h>
#include <trainhost/text.h>

enum { MOST_LINE_BYTES = 256 << 20 };

/* Names of JSON Lines files, for fnmatch. */
#define LINES_PATTERN "*.@(jsonl|ndjson|json)?(.gz|.zst|.zstd)"

static inline bool starts_character(char byte)
{
    return (byte & 0xC0) != 0x80;
}

int64_t count_newlines(const char *text, int64_t bytes);

/* The messages of these three leave out the file and the line. */

/* `valid` gets the length of the part before the fault. */
th_status check_utf8(const char *text, int64_t bytes, int64_t *valid, th_error *error);
/* `row` is null for a blank line. `flags` are Jansson's. */
th_status parse_row(const char *line, int64_t bytes, size_t flags, json_t **row, th_error *error);
/* "a, b, c" */
th_text row_keys(json_t *row);

/* Also escapes the control characters that JSON allows, which could steer a terminal. */
void print_json_text(const char *json, FILE *stream);

#endif
