/* From Oniguruma's patterns to PCRE2's. What the two may read differently is refused. */
#include "pattern.h"

#include <ctype.h>

/* PCRE2's own \s also takes U+180E. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define NOT_SPACE                                                                                  \
    "\\x00-\\x08\\x0E-\\x1F!-\\x{84}\\x{86}-\\x{9F}\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}"           \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* Each of these gives the length of what starts at `at`, or its negative if that is refused. */

static int escape_length(const char *at)
{
    if (!at[1] || !isalnum((unsigned char)at[1]))
        return at[1] ? 2 : 1;
    if (strchr("pPx", at[1]) && at[2] == '{' && strchr(at, '}')) {
        int length = (int)strcspn(at, "}") + 1;
        bool category = length <= (int)strlen("\\p{Lu}") && strchr("CLMNPSZ", at[3]);
        return at[1] == 'x' || category ? length : -length;
    }
    if (at[1] == 'x') /* from 0x80 on, it is a byte to one and a character to the other */
        return at[2] >= '0' && at[2] <= '7' ? 2 : -2;
    return strchr("AdDfnrsStz", at[1]) ? 2 : -2;
}

/* Only Oniguruma lets one character, such as a ligature, match two letters of any case. */
static int caseless_length(const char *at)
{
    static const char *const ligatures[] = {"ff", "fi", "fl", "ss", "st"};
    int end = 4 + (int)strspn(at + 4, LETTERS "'|[]");
    for (int i = 4; i < end; i++)
        for (int j = 0; j < TH_COUNT(ligatures); j++)
            if (strncasecmp(at + i, ligatures[j], 2) == 0)
                return -(i + 2);
    return at[end] == ')' ? 4 : -4;
}

static int group_length(const char *at)
{
    if (at[1] != '?')
        return at[1] == '*' ? -2 : 1;
    if (strncmp(at, "(?i:", 4) == 0)
        return caseless_length(at);
    return !at[2] || strchr(":=!<>", at[2]) ? 2 : -3;
}

/* To Oniguruma, {1,3}+ and {2}? repeat a repeat, and {,3} starts from 0. */
static int count_length(const char *at)
{
    int end = 1 + (int)strspn(at + 1, "0123456789,");
    if (at[end] != '}')
        return 1;
    if (at[end + 1] == '+' || (at[end + 1] == '?' && !memchr(at, ',', (size_t)end)))
        return -(end + 2);
    return at[1] == ',' ? -(end + 1) : end + 1;
}

static int item_length(const char *at, bool in_class)
{
    if (*at == '\\')
        return escape_length(at);
    if (in_class) /* only Oniguruma nests and intersects classes */
        return *at == '[' || (*at == '&' && at[1] == '&') ? -2 : 1;
    if (*at == '[') { /* a bracket that comes first stands for itself */
        int length = 1 + (at[1] == '^');
        return length + (at[length] == ']');
    }
    return *at == '(' ? group_length(at) : *at == '{' ? count_length(at) : 1;
}

th_status translate_regex(struct reader *reader, struct span regex, struct buffer *out)
{
    bool in_class = false;
    buffer_add(out, span_of("(*LF)"));
    for (int64_t at = 0; at < regex.bytes;) {
        int length = item_length(regex.text + at, in_class);
        struct span item = {regex.text + at, length < 0 ? -length : length};
        if (length < 0)
            return refuse(reader,
                          "%.*s in the pattern %.*s is not supported; write the pattern without it",
                          SHOWN(item), SHOWN(regex));
        at += length;
        in_class = *item.text == '[' || (in_class && *item.text != ']');
        if (span_equals(item, span_of("\\s")))
            item = span_of(in_class ? SPACE : "[" SPACE "]");
        else if (span_equals(item, span_of("\\S")))
            item = span_of(in_class ? NOT_SPACE : "[^" SPACE "]");
        buffer_add(out, item);
    }
    return check_memory(reader, !out->failed);
}
