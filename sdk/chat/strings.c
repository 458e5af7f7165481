/* Python's str, over UTF-8. */
#include "jinja.h"
#include <utf8proc.h>

int32_t next_character(value text, int64_t *at)
{
    int32_t character;
    *at +=
        th_max(1, utf8proc_iterate((const uint8_t *)text.text + *at, text.count - *at, &character));
    return character;
}

void append_character(struct run *run, struct buffer *buffer, int32_t character)
{
    uint8_t bytes[4];
    append(run, buffer, string((const char *)bytes, utf8proc_encode_char(character, bytes)));
}

/* `words` has one space between each two. */
bool is_among(value name, const char *words)
{
    while (*words) {
        int64_t length = (int64_t)strcspn(words, " ");
        if (same(name, string(words, length)))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

bool same(value a, value b)
{
    return a.count == b.count && starts_with(a, b);
}

bool starts_with(value text, value start)
{
    return text.count >= start.count && !memcmp(text.text, start.text, (size_t)start.count);
}

bool ends_with(value text, value end)
{
    return text.count >= end.count && same(part(text, text.count - end.count, text.count), end);
}

int compare_strings(value a, value b)
{
    int order = memcmp(a.text, b.text, (size_t)th_min(a.count, b.count));
    return order ? order : (a.count > b.count) - (a.count < b.count);
}

int64_t find(value text, value wanted)
{
    const char *found = memmem(text.text, (size_t)text.count, wanted.text, (size_t)wanted.count);
    return found ? found - text.text : -1;
}

static bool is_space(int32_t c)
{
    return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ') || c == 0x85 || c == 0xa0 ||
           c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
           c == 0x202f || c == 0x205f || c == 0x3000;
}

/* The bytes of the character at `first` if it is one of `set`, or white space for no set; or 0. */
static int64_t member_bytes(value text, int64_t first, value set)
{
    int64_t end = first;
    int32_t character = next_character(text, &end);
    bool member = set.type == STRING ? find(set, part(text, first, end)) >= 0 : is_space(character);
    return member ? end - first : 0;
}

static value without(value text, value set, enum side sides)
{
    for (int64_t bytes; sides & LEFT && text.count && (bytes = member_bytes(text, 0, set));)
        text = part(text, bytes, text.count);
    while (sides & RIGHT && text.count) {
        int64_t last = text.count - 1;
        while (last > 0 && (text.text[last] & 0xc0) == 0x80)
            last--;
        if (!member_bytes(text, last, set))
            break;
        text.count = last;
    }
    return text;
}

value trim(value text, enum side sides)
{
    return without(text, (value){NONE}, sides);
}

value strip(struct run *run, value text, value characters, enum side sides)
{
    if (characters.type != ABSENT)
        expect_type(run, "strip", characters, STRING | NONE);
    spend(run, text.count * (1 + characters.count / 16));
    return without(text, characters, sides);
}

static value split_at_spaces(struct run *run, value text, int64_t most)
{
    value list = {LIST};
    while ((text = trim(text, LEFT)).count) {
        int64_t end = list.count == most ? text.count : 0;
        while (end < text.count && !member_bytes(text, end, (value){NONE}))
            next_character(text, &end);
        push(run, &list, part(text, 0, end));
        text = part(text, end, text.count);
    }
    return list;
}

/* Cuts at most `most` times, unless that is negative. */
value split(struct run *run, value text, value separator, int64_t most)
{
    if (separator.type == ABSENT || separator.type == NONE)
        return split_at_spaces(run, text, most);
    if (!expect_type(run, "split", separator, STRING).count)
        fail(run, "split has an empty separator");
    value list = {LIST};
    for (int64_t at; list.count != most && (at = find(text, separator)) >= 0;) {
        push(run, &list, part(text, 0, at));
        text = part(text, at + separator.count, text.count);
    }
    push(run, &list, text);
    return list;
}

value replace(struct run *run, value text, value old, value with, int64_t most)
{
    if (!old.count)
        refuse(run, "replacing the empty string");
    struct buffer result = {0};
    value pieces = split(run, text, old, most);
    for (int64_t i = 0; i < pieces.count; i++) {
        append(run, &result, i ? with : word(""));
        append(run, &result, pieces.items[i]);
    }
    return contents(result);
}
