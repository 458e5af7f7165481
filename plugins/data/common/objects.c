/* Jansson parses whole values only, so this finds where each row ends, and hands it that much. */
#include "objects.h"

#include "lines.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

#define SPACES " \t\r\n"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF" /* files that were joined with cat each bring one */

static const char *past_spaces(const char *text, const char *spaces)
{
    for (text += strspn(text, spaces); strncmp(text, BYTE_ORDER_MARK, 3) == 0;)
        text += 3 + strspn(text + 3, spaces);
    return text;
}

bool starts_as_json(const char *text)
{
    text = past_spaces(text, SPACES);
    if (*text == '[')
        text = past_spaces(text + 1, SPACES);
    return *text == '{' && *past_spaces(text + 1, SPACES) == '"';
}

/* Given a string's opening quote, gives the closing one, or `end`. */
static const char *string_end(const char *quote, const char *end)
{
    while ((quote = memchr(quote + 1, '"', (size_t)(end - quote - 1)))) {
        int64_t backslashes = 0;
        while (quote[-1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0)
            return quote;
    }
    return end;
}

/* What follows the bracket that matches the text's first, or null if that is not at hand. */
static const char *value_end(const char *at, const char *end)
{
    for (int64_t depth = 0; at < end; at++) {
        if (*at == '"' && (at = string_end(at, end)) == end)
            break;
        depth += *at == '{' || *at == '[';
        if ((*at == '}' || *at == ']') && --depth == 0)
            return at + 1;
    }
    return NULL;
}

/* JSON Lines is read by its lines, so that a broken row does not swallow those after it. */
struct object_walk objects_start(const struct content *c)
{
    const char *first = past_spaces(c->at, SPACES);
    bool indented = *first == '{' && *past_spaces(first + 1, " \t\r") == '\n';
    return (struct object_walk){*first == '[' || indented ? BETWEEN_VALUES : ONE_ON_EACH_LINE};
}

static th_status next_line(struct content *c, const char **text, int64_t *bytes, int64_t *line,
                           th_error *error)
{
    for (;;) {
        *line = c->line;
        TH_TRY(content_take_line(c, MOST_OBJECT_BYTES, text, bytes, error));
        if (!*text)
            return TH_OK;
        const char *first = past_spaces(*text, " \t\r");
        *bytes -= first - *text;
        *text = first;
        if (*bytes > 0)
            return TH_OK;
    }
}

/* Passes the spaces, commas and outer brackets before an object. */
static th_status seek_object(struct content *c, struct object_walk *walk, th_error *error)
{
    for (;; c->at++) {
        if (!c->ends && c->end - c->at < (int64_t)sizeof BYTE_ORDER_MARK)
            TH_TRY(content_extend(c, error));
        bool inside = walk->state == IN_ARRAY;
        if (*c->at == '{' || (c->at == c->end && !inside))
            return TH_OK;
        if (c->at == c->end)
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: the array has no closing ]; the file may be cut short",
                           c->path, (long long)c->line);
        if (*c->at == (inside ? ']' : '['))
            walk->state = inside ? BETWEEN_VALUES : IN_ARRAY;
        else if (strncmp(c->at, BYTE_ORDER_MARK, 3) == 0)
            c->at += 2;
        else if (!*c->at || !strchr("," SPACES, *c->at))
            return th_fail(error, TH_BAD_INPUT,
                           "%s:%lld: expected row %lld as a JSON object, in { }; correct or remove "
                           "what stands here",
                           c->path, (long long)c->line, (long long)walk->count + 1);
        c->line += *c->at == '\n';
    }
}

static th_status next_value(struct content *c, struct object_walk *walk, const char **text,
                            int64_t *bytes, int64_t *line, th_error *error)
{
    const char *end;
    TH_TRY(seek_object(c, walk, error));
    while (!(end = value_end(c->at, c->end)) && !c->ends) {
        TH_TRY(content_check_size(c, c->end - c->at, MOST_OBJECT_BYTES, error));
        TH_TRY(content_extend(c, error));
    }
    *text = c->at < c->end ? c->at : NULL;
    *bytes = (end ? end : c->end) - c->at; /* the parser says what is wrong with an open one */
    TH_TRY(content_check_size(c, *bytes, MOST_OBJECT_BYTES, error));
    *line = c->line == walk->last_line ? -(walk->count + 1) : c->line;
    c->line += count_newlines(c->at, *bytes);
    c->at += *bytes;
    walk->last_line = c->line;
    return TH_OK;
}

th_status objects_next(struct content *c, struct object_walk *walk, const char **text,
                       int64_t *bytes, int64_t *line, th_error *error)
{
    TH_TRY(walk->state == ONE_ON_EACH_LINE ? next_line(c, text, bytes, line, error)
                                           : next_value(c, walk, text, bytes, line, error));
    walk->count += *text != NULL;
    return TH_OK;
}

/* Python writes a missing number as NaN, which JSON lacks. This reads it as null. */
static json_t *load_with_nan(const char *text, int64_t bytes, size_t flags, json_error_t *problem)
{
    char *copy = malloc((size_t)(bytes + bytes / 3)), *to = copy;
    for (const char *at = text, *end = text + bytes, *next; copy && at < end; at = next) {
        bool nan = end - at >= 3 && memcmp(at, "NaN", 3) == 0;
        next = nan ? at + 3 : *at == '"' ? string_end(at, end) : at;
        next += !nan && next < end;
        to = nan ? mempcpy(to, "null", 4) : mempcpy(to, at, (size_t)(next - at));
    }
    json_t *value = copy ? th_json_parse(copy, (size_t)(to - copy), flags, problem) : NULL;
    free(copy);
    return value;
}

th_status object_parse(const char *path, int64_t line, const char *text, int64_t bytes,
                       size_t flags, json_t **object, th_error *error)
{
    json_error_t problem;
    flags |= JSON_ALLOW_NUL;
    *object = *text == '{' ? th_json_parse(text, (size_t)bytes, flags, &problem) : NULL;
    if (*object)
        return TH_OK;
    if (*text == '{' && errno == ENOMEM)
        return th_out_of_memory(error);
    TH_TRY(check_utf8(path, line, text, bytes, error));
    if (*text != '{')
        return th_fail(error, TH_BAD_INPUT,
                       "%s: expected a JSON object on each line; correct or remove this one",
                       place_text(path, line).text);
    if (strstr(problem.text, "'NaN'") && (*object = load_with_nan(text, bytes, flags, &problem)))
        return TH_OK;
    if (json_error_code(&problem) == json_error_numeric_overflow &&
        !(flags & JSON_DECODE_INT_AS_REAL))
        return object_parse(path, line, text, bytes, flags | JSON_DECODE_INT_AS_REAL, object,
                            error);
    return th_fail(error, TH_BAD_INPUT, "%s: not JSON, at column %d: %s; correct or remove the row",
                   place_text(path, line < 0 ? line : line + th_max(0, problem.line - 1)).text,
                   problem.column, problem.text);
}
