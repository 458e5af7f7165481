/* Runs of bytes, and what the stages know of Unicode. */
#include "text.h"

#include <stdlib.h>
#include <utf8proc.h>

/* Unlike memmem, this costs nothing to start, and what it seeks is usually a few bytes away. */
int64_t span_find(struct span whole, int64_t from, struct span wanted)
{
    const char *end = whole.text + whole.bytes;
    for (const char *at = whole.text + from; (at = memchr(at, *wanted.text, (size_t)(end - at)));
         at++)
        if (span_starts((struct span){at, end - at}, wanted))
            return at - whole.text;
    return whole.bytes;
}

void *buffer_room(struct buffer *buffer, int64_t bytes)
{
    if (!buffer->data || buffer->bytes + bytes > buffer->capacity) {
        int64_t capacity = th_max(256, th_max(2 * buffer->capacity, buffer->bytes + bytes));
        char *data = realloc(buffer->data, (size_t)capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->bytes;
}

void buffer_add(struct buffer *buffer, struct span more)
{
    char *room = buffer_room(buffer, more.bytes);
    if (room) {
        memcpy(room, more.text, (size_t)more.bytes);
        buffer->bytes += more.bytes;
    }
}

static void add_character(struct buffer *out, int32_t character)
{
    utf8proc_uint8_t *room = buffer_room(out, 4);
    if (room)
        out->bytes += utf8proc_encode_char(character, room);
}

int32_t next_character(struct span text, int64_t *at)
{
    const utf8proc_uint8_t *data = (const utf8proc_uint8_t *)text.text + *at;
    utf8proc_int32_t character = *data;
    *at += character < 0x80 ? 1 : th_max(1, utf8proc_iterate(data, text.bytes - *at, &character));
    return character;
}

int32_t previous_character(struct span text, int64_t *at)
{
    do
        --*at;
    while (*at > 0 && (text.text[*at] & 0xC0) == 0x80);
    return next_character(text, &(int64_t){*at});
}

bool is_one_character(struct span text)
{
    int64_t at = 0;
    return text.bytes && next_character(text, &at) >= 0 && at == text.bytes;
}

static bool within(int32_t value, int32_t first, int32_t last)
{
    return value >= first && value <= last;
}

/* Unicode's White_Space. */
static bool is_space(int32_t c)
{
    return within(c, '\t', '\r') || c == 0x85 ||
           within((int32_t)utf8proc_category(c), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

int64_t leading_space(struct span text)
{
    int64_t end = 0;
    for (int64_t at = 0; at < text.bytes && is_space(next_character(text, &at));)
        end = at;
    return end;
}

int64_t trailing_space(struct span text)
{
    int64_t start = text.bytes;
    for (int64_t at = start; at > 0 && is_space(previous_character(text, &at));)
        start = at;
    return text.bytes - start;
}

/* \w as Unicode defines it. The ranges are the two joiners, and letters in circles and squares. */
bool is_word_character(int32_t c)
{
    int32_t category = (int32_t)utf8proc_category(c);
    return within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || within(c, 0x200C, 0x200D) ||
           within(c, 0x24B6, 0x24E9) || within(c, 0x1F130, 0x1F149) ||
           within(c, 0x1F150, 0x1F169) || within(c, 0x1F170, 0x1F189);
}

void add_lowercase(struct buffer *out, struct span text)
{
    enum { DOTTED_I = 0x130, DOT_ABOVE = 0x307 }; /* the one letter that becomes two */
    for (int64_t at = 0; at < text.bytes;) {
        int32_t character = next_character(text, &at);
        add_character(out, utf8proc_tolower(character));
        if (character == DOTTED_I)
            add_character(out, DOT_ABOVE);
    }
}

static void add_normal_run(struct buffer *out, struct span run, utf8proc_option_t options)
{
    utf8proc_uint8_t *normal;
    int64_t bytes = utf8proc_map((const utf8proc_uint8_t *)run.text, run.bytes, &normal, options);
    if (bytes < 0)
        out->failed = true;
    else
        buffer_add(out, (struct span){(const char *)normal, bytes});
    free(normal);
}

/* Nothing joins ASCII to what is before it, so only the runs between need utf8proc, each with the
 * character before. U+11A7 joins nothing either, but utf8proc 2.8 loses it after a syllable. */
void add_normal_form(struct buffer *out, struct span text, bool composed, bool compatible)
{
    utf8proc_option_t options = UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
    int64_t done = 0;
    for (int64_t at = 0; at < text.bytes;) {
        if (!(text.text[at] & 0x80)) {
            at++;
            continue;
        }
        int64_t start = th_max(done, at - 1);
        do
            at++;
        while (at < text.bytes && text.text[at] & 0x80 &&
               !span_starts(span_part(text, at, text.bytes), span_of("\u11A7")));
        buffer_add(out, span_part(text, done, start));
        add_normal_run(out, span_part(text, start, at), options);
        done = at;
    }
    buffer_add(out, span_part(text, done, text.bytes));
}

/* The bytes that Latin-1 does not print take the characters from U+0100 on, in order. */
static const struct {
    int32_t first, last, character;
} moved[] = {{0x00, 0x20, 0x100}, {0x7F, 0xA0, 0x121}, {0xAD, 0xAD, 0x143}};

static int32_t character_of_byte(int32_t byte)
{
    for (int i = 0; i < TH_COUNT(moved); i++)
        if (within(byte, moved[i].first, moved[i].last))
            return moved[i].character + byte - moved[i].first;
    return byte;
}

void add_byte_characters(struct buffer *out, struct span bytes)
{
    for (int64_t at = 0; at < bytes.bytes; at++)
        add_character(out, character_of_byte((unsigned char)bytes.text[at]));
}

int byte_of_character(int32_t character)
{
    for (int i = 0; i < TH_COUNT(moved); i++)
        if (within(character - moved[i].character, 0, moved[i].last - moved[i].first))
            return moved[i].first + character - moved[i].character;
    return character < 0x100 && character_of_byte(character) == character ? character : -1;
}
