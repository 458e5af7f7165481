/* Reading what Python's repr writes. */
#include "cells.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/tokenizer.h>
#include <utf8proc.h>

static const char *skip_spaces(const char *at)
{
    while (*at == ' ')
        at++;
    return at;
}

static th_status refuse(struct cell cell, const char *at, const char *expected, th_error *error)
{
    int shown = (int)th_utf8_length(at, (int64_t)strnlen(at, 24));
    if (!*at)
        return th_fail(error, TH_BAD_INPUT, "column %s: %s; expected %s", cell.column,
                       *cell.text ? "ends too soon" : "is empty", expected);
    return th_fail(error, TH_BAD_INPUT, "column %s, character %lld: expected %s, but found %.*s",
                   cell.column, (long long)(at - cell.text) + 1, expected, shown, at);
}

/* Moves past the comma after an item, if the list goes on. */
static th_status end_item(struct cell cell, const char **at, th_error *error)
{
    *at = skip_spaces(*at);
    if (**at == ',')
        *at = skip_spaces(*at + 1);
    else if (**at != ']')
        return refuse(cell, *at, "a comma or ]", error);
    return TH_OK;
}

static th_status end_cell(struct cell cell, const char *at, th_error *error)
{
    return *at ? refuse(cell, at, "the end of the cell", error) : TH_OK;
}

/* Nearly all are a few digits, for which strtod is slow. NaN if there is none. */
static double read_bare_number(const char **at)
{
    const char *start = *at;
    double value = 0;
    for (; isdigit((unsigned char)**at); ++*at)
        value = 10 * value + (**at - '0');
    if (*at > start && **at != '.' && **at != 'e' && **at != 'E')
        return value;
    bool truth = strncmp(start, "True", 4) == 0;
    if (truth || strncmp(start, "False", 5) == 0) {
        *at = start + (truth ? 4 : 5);
        return truth;
    }
    char *end;
    value = strtod(start, &end);
    *at = end;
    return end > start ? value : NAN;
}

/* NumPy 2 writes np.int32(7). */
static double read_number(const char **at)
{
    if (**at != 'n' || strncmp(*at, "np.", 3) != 0 || !strchr(*at, '('))
        return read_bare_number(at);
    *at = strchr(*at, '(') + 1;
    double value = read_bare_number(at);
    return **at == ')' ? (++*at, value) : NAN;
}

static th_status add_number(struct cell cell, const char **at, int64_t limit,
                            struct numbers *numbers, th_error *error)
{
    const char *start = *at;
    double value = read_number(at);
    if (value >= 0 && value < (double)limit && value == (int32_t)value) {
        numbers->items[numbers->count++] = (int32_t)value;
        return TH_OK;
    }
    return refuse(cell, start,
                  th_path_of("a whole number from 0 to %lld", (long long)limit - 1).text, error);
}

th_status cell_numbers(th_arena *arena, struct cell cell, int64_t limit, struct numbers *numbers,
                       th_error *error)
{
    const char *at = cell.text;
    *numbers = (struct numbers){th_arena_alloc(arena, (strlen(at) / 2 + 1) * sizeof(int32_t))};
    if (!numbers->items)
        return th_out_of_memory(error);
    if (*at != '[') {
        TH_TRY(add_number(cell, &at, limit, numbers, error));
        return end_cell(cell, at, error);
    }
    for (at = skip_spaces(at + 1); *at != ']';) {
        TH_TRY(add_number(cell, &at, limit, numbers, error));
        TH_TRY(end_item(cell, &at, error));
    }
    return end_cell(cell, at + 1, error);
}

th_status cell_numbers_like(th_arena *arena, struct cell cell, int64_t limit, struct cell model,
                            int64_t count, struct numbers *numbers, th_error *error)
{
    TH_TRY(cell_numbers(arena, cell, limit, numbers, error));
    if (numbers->count == count)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT, "column %s: has %lld items, but %s has %lld", cell.column,
                   (long long)numbers->count, model.column, (long long)count);
}

th_status cell_number(th_arena *arena, struct cell cell, int64_t limit, int32_t *number,
                      th_error *error)
{
    struct numbers numbers;
    TH_TRY(cell_numbers(arena, cell, limit, &numbers, error));
    if (numbers.count != 1)
        return refuse(cell, cell.text, "one number", error);
    *number = numbers.items[0];
    return TH_OK;
}

/* `at` is past the backslash. Gives a code point, or -1. */
static int32_t read_escape(const char **at)
{
    static const char letters[] = "\\'\"ntr", meanings[] = "\\'\"\n\t\r";
    char kind = **at, digits[9] = "";
    size_t count = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
    if (kind && strchr(letters, kind)) {
        ++*at;
        return meanings[strchr(letters, kind) - letters];
    }
    if (count == 0 || strspn(*at + 1, "0123456789abcdefABCDEF") < count)
        return -1;
    long point = strtol(memcpy(digits, *at + 1, count), NULL, 16);
    *at += 1 + count;
    return point > 0x10FFFF ? -1 : point ? (int32_t)point : 0xFFFD;
}

/* No string is longer than its literal, so `to` has room. */
static th_status read_string(struct cell cell, const char **at, char **to, th_error *error)
{
    char quote = **at;
    if (quote != '\'' && quote != '"')
        return refuse(cell, *at, "a string in quotes", error);
    for (++*at; **at != quote;) {
        const char *start = (*at)++;
        if (!*start)
            return refuse(cell, start, "a closing quote", error);
        if (*start != '\\') {
            *(*to)++ = *start;
            continue;
        }
        int32_t point = read_escape(at);
        if (point < 0)
            return refuse(cell, start, "one of Python's escapes", error);
        *to += utf8proc_encode_char(point, (utf8proc_uint8_t *)*to);
    }
    ++*at;
    *(*to)++ = '\0';
    return TH_OK;
}

th_status cell_strings(th_arena *arena, struct cell cell, struct names *strings, th_error *error)
{
    const char *at = cell.text;
    char *to = th_arena_alloc(arena, strlen(at) + 1);
    *strings = (struct names){0};
    if (!to)
        return th_out_of_memory(error);
    if (*at != '[')
        return refuse(cell, at, "a list such as ['[CLS]', 'word']", error);
    for (at = skip_spaces(at + 1); *at != ']';) {
        names_add(arena, strings, to);
        TH_TRY(read_string(cell, &at, &to, error));
        TH_TRY(end_item(cell, &at, error));
    }
    return arena->failed ? th_out_of_memory(error) : end_cell(cell, at + 1, error);
}

const char *lowercased(th_arena *arena, const char *text)
{
    utf8proc_uint8_t *lower = th_arena_alloc(arena, 2 * strlen(text) + 1), *to = lower;
    while (lower && *text) {
        utf8proc_int32_t point = (unsigned char)*text;
        utf8proc_ssize_t bytes =
            point < 0x80 ? 1 : utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        if (bytes > 1)
            to += utf8proc_encode_char(utf8proc_tolower(point), to);
        else
            *to++ = (utf8proc_uint8_t)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
        text += th_max(1, bytes);
    }
    return (const char *)lower;
}
