/* Finding a row's values, and reading those that a string holds. */
#include "values.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>
#include <trainhost/tokenizer.h>

#define SPACES " \t\r\n"

enum { KEY_BYTES_SHOWN = 32 };

json_t *row_get(json_t *row, const char *name)
{
    json_t *value = json_object_get(row, name);
    for (void *item = value ? NULL : json_object_iter(row); item;
         item = json_object_iter_next(row, item))
        if (strcasecmp(json_object_iter_key(item), name) == 0)
            return json_object_iter_value(item);
    return value;
}

th_text row_keys(json_t *row)
{
    th_text keys = {"none"};
    size_t used = 0;
    for (void *item = json_object_iter(row); item && used < sizeof keys.text;
         item = json_object_iter_next(row, item)) {
        const char *key = json_object_iter_key(item);
        int shown =
            (int)th_utf8_length(key, th_min(KEY_BYTES_SHOWN, (int64_t)strcspn(key, "\r\n")));
        used += (size_t)snprintf(keys.text + used, sizeof keys.text - used, "%s%.*s%s",
                                 used ? ", " : "", shown, key, key[shown] ? "..." : "");
    }
    return keys;
}

bool value_is_blank(const json_t *value)
{
    return !value || json_is_null(value) ||
           (json_is_string(value) &&
            strspn(json_string_value(value), SPACES) == json_string_length(value));
}

const char *value_text(th_arena *arena, const json_t *value)
{
    if (!value || json_is_null(value) || json_is_string(value))
        return json_is_string(value) ? json_string_value(value) : "";
    if (json_is_real(value))
        return th_arena_printf(arena, "%.15g", json_real_value(value));
    char *json = th_json_text(value, JSON_ENCODE_ANY);
    const char *text = th_arena_printf(arena, "%s", json ? json : "");
    arena->failed |= !json;
    free(json);
    return text;
}

/* ---- Python's literals, rewritten as JSON */

/* Returns what follows the escape. */
static const char *rewrite_escape(const char *at, FILE *json)
{
    int digits = at[1] == 'x' ? 2 : at[1] == 'U' ? 8 : 0;
    if (!digits || (int)strspn(at + 2, "0123456789abcdefABCDEF") < digits) {
        fwrite(at + (at[1] == '\''), 1, at[1] == '\'' || !at[1] ? 1 : 2, json);
        return at + (at[1] ? 2 : 1);
    }
    char hex[9] = "";
    unsigned long point = strtoul(memcpy(hex, at + 2, (size_t)digits), NULL, 16);
    if (point > 0xFFFF) /* as a surrogate pair */
        fprintf(json, "\\u%04lX\\u%04lX", 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF));
    else
        fprintf(json, "\\u%04lX", point);
    return at + 2 + digits;
}

static const char *rewrite_string(const char *at, FILE *json)
{
    char quote = *at++;
    fputc('"', json);
    while (*at && *at != quote) {
        if (*at == '\\') {
            at = rewrite_escape(at, json);
            continue;
        }
        if (*at == '"')
            fputc('\\', json);
        fputc(*at++, json);
    }
    if (*at)
        fputc('"', json);
    return at + (*at != '\0');
}

static const char *rewrite_word(const char *at, FILE *json)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    size_t bytes = strcspn(at, SPACES ",:[]{}'\"");
    for (int i = 0; i < TH_COUNT(words); i++)
        if (bytes == strlen(words[i][0]) && memcmp(at, words[i][0], bytes) == 0) {
            fputs(words[i][1], json);
            return at + bytes;
        }
    fwrite(at, 1, bytes, json);
    if (bytes > 1 && at[bytes - 1] == '.' && isdigit((unsigned char)at[bytes - 2]))
        fputc('0', json); /* NumPy prints 1.0 as 1. */
    return at + bytes;
}

/* Inside a list or a dict, NumPy prints an array as array([1, 2], dtype=int32). */
static const char *past_array_wrapping(const char *at)
{
    at += strspn(at, SPACES);
    const char *next = *at == ',' ? at + 1 + strspn(at + 1, SPACES) : "";
    if (strncmp(next, "dtype=", strlen("dtype=")) == 0 && strchr(next, ')'))
        at = strchr(next, ')');
    if (*at == ')')
        return at + 1 + strspn(at + 1, SPACES);
    return strncmp(at, "array([", strlen("array([")) == 0 ? at + strlen("array(") : at;
}

/* NumPy puts no commas between an array's items, so those are added. */
static void rewrite_literal(const char *at, FILE *json)
{
    for (bool after_value = false; *(at = past_array_wrapping(at));) {
        if (after_value && !strchr(",:]}", *at))
            fputc(',', json);
        after_value = !strchr(",:[{", *at);
        if (strchr(",:[]{}", *at))
            fputc(*at++, json);
        else
            at = *at == '\'' || *at == '"' ? rewrite_string(at, json) : rewrite_word(at, json);
    }
}

static th_status load(const char *text, size_t bytes, json_t **parsed, th_error *error)
{
    *parsed = th_json_parse(text, bytes, JSON_ALLOW_NUL, NULL);
    return !*parsed && errno == ENOMEM ? th_out_of_memory(error) : TH_OK;
}

th_status value_parse(const json_t *value, json_t **parsed, th_error *error)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    char first = text[strspn(text, SPACES)], *rewritten = NULL;
    *parsed = NULL;
    if (first != '[' && first != '{')
        return TH_OK;
    TH_TRY(load(text, json_string_length(value), parsed, error));
    if (*parsed || strlen(text) < json_string_length(value))
        return TH_OK;
    size_t bytes;
    FILE *json = open_memstream(&rewritten, &bytes);
    if (json)
        rewrite_literal(text, json);
    th_status status = json && fclose(json) == 0 && rewritten
                           ? load(rewritten, bytes, parsed, error)
                           : th_out_of_memory(error);
    free(rewritten);
    return status;
}
