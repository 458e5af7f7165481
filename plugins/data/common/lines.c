/* One row of JSON Lines. */
#include "lines.h"

#include <string.h>
#include <trainhost/tokenizer.h>

int64_t count_newlines(const char *text, int64_t bytes)
{
    int64_t count = 0;
    for (int64_t i = 0; i < bytes; i++)
        count += text[i] == '\n';
    return count;
}

th_status check_utf8(const char *text, int64_t bytes, int64_t *valid, th_error *error)
{
    if ((*valid = th_utf8_length(text, bytes)) == bytes)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "the byte 0x%02X is not UTF-8; save the file as UTF-8, as with iconv -f "
                   "WINDOWS-1252 -t UTF-8",
                   (unsigned char)text[*valid]);
}

th_status parse_row(const char *line, int64_t bytes, size_t flags, json_t **row, th_error *error)
{
    /* Files that were joined with cat each bring their byte-order mark. */
    int64_t first = bytes >= 3 && memcmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0, valid;
    *row = NULL;
    while (first < bytes && (line[first] == ' ' || line[first] == '\t' || line[first] == '\r'))
        first++;
    while (first < bytes && (line[bytes - 1] == ' ' || line[bytes - 1] == '\r'))
        bytes--;
    if (first == bytes)
        return TH_OK;
    TH_TRY(check_utf8(line, bytes, &valid, error));
    if (line[first] == '[' || (line[first] == '{' && first + 1 == bytes))
        return th_fail(
            error, TH_BAD_INPUT,
            "this is one JSON value, not an object on each line; convert it with jq -c '%s'",
            line[first] == '[' ? ".[]" : ".");
    json_error_t problem;
    if (line[first] != '{')
        return th_fail(error, TH_BAD_INPUT,
                       "expected a JSON object on each line; correct or remove this one");
    if ((*row =
             json_loadb(line + first, (size_t)(bytes - first), flags | JSON_ALLOW_NUL, &problem)))
        return TH_OK;
    if (json_error_code(&problem) == json_error_numeric_overflow &&
        !(flags & JSON_DECODE_INT_AS_REAL))
        return parse_row(line, bytes, flags | JSON_DECODE_INT_AS_REAL, row, error);
    if (memchr(line + first, '\r', (size_t)(bytes - first)))
        return th_fail(error, TH_BAD_INPUT,
                       "a carriage return stands alone; end the lines with LF or CRLF, as with tr "
                       "'\\r' '\\n'");
    return th_fail(error, TH_BAD_INPUT, "not JSON, at column %lld: %s; correct or remove the line",
                   (long long)first + problem.column, problem.text);
}

th_text row_keys(json_t *row)
{
    th_text keys = {"none"};
    size_t used = 0;
    for (void *item = json_object_iter(row); item && used < sizeof keys.text;
         item = json_object_iter_next(row, item))
        used += (size_t)snprintf(keys.text + used, sizeof keys.text - used, "%s%s",
                                 used ? ", " : "", json_object_iter_key(item));
    return keys;
}

void print_json_text(const char *json, FILE *stream)
{
    for (const unsigned char *at = (const unsigned char *)json; *at; at++) {
        if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] <= 0x9F)
            fprintf(stream, "\\u%04X", *++at);
        else if (*at == 0x7F)
            fputs("\\u007F", stream);
        else
            putc(*at, stream);
    }
}
