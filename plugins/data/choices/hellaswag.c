/* The texts that lm-evaluation-harness makes of a row of HellaSwag. Those from wikiHow have marks
 * such as [header] and [step], which it removes. */
#include "dataset.h"

#include <string.h>
#include <utf8proc.h>

/* Returns its bytes. A byte that is not UTF-8 counts as a character. */
static size_t next_character(const char *text, utf8proc_int32_t *code)
{
    return (size_t)th_max(1, utf8proc_iterate((const utf8proc_uint8_t *)text, -1, code));
}

static bool is_space(utf8proc_int32_t code)
{
    const utf8proc_property_t *is = utf8proc_get_property(code);
    return is->category == UTF8PROC_CATEGORY_ZS || is->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           is->bidi_class == UTF8PROC_BIDI_CLASS_B || is->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

size_t stripped_length(const char *text)
{
    size_t length = 0;
    utf8proc_int32_t code;
    for (size_t at = 0; text[at];) {
        at += next_character(text + at, &code);
        length = is_space(code) ? length : at;
    }
    return length;
}

static const char *past_spaces(const char *text)
{
    utf8proc_int32_t code;
    for (size_t bytes; *text && (bytes = next_character(text, &code), is_space(code));)
        text += bytes;
    return text;
}

/* In place, so `to` must be no longer than `from`. */
static void replace(char *text, const char *from, const char *to)
{
    char *end = text;
    while (*text) {
        bool found = strncmp(text, from, strlen(from)) == 0;
        if (found)
            end = mempcpy(end, to, strlen(to));
        else
            *end++ = *text;
        text += found ? strlen(from) : 1;
    }
    *end = '\0';
}

/* From each "[" to the next "]" on its line. */
static void remove_brackets(char *text)
{
    char *end = text;
    for (char *stop = text; *text;) {
        if (*text == '[' && stop <= text)
            stop = text + strcspn(text, "]\n");
        if (*text == '[' && *stop == ']')
            text = stop + 1;
        else
            *end++ = *text++;
    }
    *end = '\0';
}

const char *hellaswag_clean(th_arena *arena, const char *text)
{
    text = past_spaces(text);
    size_t length = stripped_length(text);
    char *clean = th_arena_alloc(arena, length + 1);
    if (!clean)
        return "";
    memcpy(clean, text, length);
    replace(clean, " [title]", ". ");
    remove_brackets(clean);
    replace(clean, "  ", " ");
    return clean;
}

/* A capital first, and small letters after it. A character's UTF-8 grows by half at most. */
static const char *capitalized(th_arena *arena, const char *text)
{
    utf8proc_uint8_t *result = th_arena_alloc(arena, 2 * strlen(text) + 1), *end = result;
    for (utf8proc_int32_t code; result && *text;) {
        text += next_character(text, &code);
        end += utf8proc_encode_char(end == result ? utf8proc_totitle(code) : utf8proc_tolower(code),
                                    end);
    }
    return result ? (const char *)result : "";
}

const char *hellaswag_prompt(th_arena *arena, json_t *row)
{
    const json_t *activity = row_get(row, "activity_label"), *first = row_get(row, "ctx_a");
    const char *last = capitalized(arena, value_text(arena, row_get(row, "ctx_b")));
    const char *text = first ? th_arena_printf(arena, "%s %s", value_text(arena, first), last)
                             : value_text(arena, row_get(row, "ctx"));
    if (activity)
        text = th_arena_printf(arena, "%s: %s", value_text(arena, activity), text);
    return hellaswag_clean(arena, text);
}
