/* Runs of bytes and their characters. */
#include "text.h"

#include <stdlib.h>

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

/* The bytes that Latin-1 does not print take the characters from U+0100 on, in order. */
static const struct {
    int32_t first, last, character;
} moved[] = {{0x00, 0x20, 0x100}, {0x7F, 0xA0, 0x121}, {0xAD, 0xAD, 0x143}};

int32_t character_of_byte(int32_t byte)
{
    for (int i = 0; i < TH_COUNT(moved); i++)
        if (within(byte, moved[i].first, moved[i].last))
            return moved[i].character + byte - moved[i].first;
    return byte;
}

void add_byte_characters(struct buffer *out, struct span bytes)
{
    char *room = buffer_room(out, 2 * bytes.bytes), *next = room;
    if (!room)
        return;
    for (int64_t at = 0; at < bytes.bytes; at++) {
        int32_t character = character_of_byte((unsigned char)bytes.text[at]);
        if (character >= 0x80)
            *next++ = (char)(0xC0 | character >> 6);
        *next++ = (char)(character >= 0x80 ? 0x80 | (character & 0x3F) : character);
    }
    out->bytes += next - room;
}

int byte_of_character(int32_t character)
{
    for (int i = 0; i < TH_COUNT(moved); i++)
        if (within(character - moved[i].character, 0, moved[i].last - moved[i].first))
            return moved[i].first + character - moved[i].character;
    return character < 0x100 && character_of_byte(character) == character ? character : -1;
}
