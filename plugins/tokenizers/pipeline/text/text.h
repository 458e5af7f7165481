/* Runs of bytes and their characters. All text here is valid UTF-8. */
#ifndef PIPELINE_TEXT_H
#define PIPELINE_TEXT_H

#include <endian.h>
#include <string.h>
#include <trainhost/base.h>

struct span {
    const char *text;
    int64_t bytes;
};

/* For printf's %.*s. */
#define SHOWN(span) (int)th_min((span).bytes, 200), (span).text

static inline struct span span_of(const char *text)
{
    return (struct span){text, (int64_t)strlen(text)};
}

static inline struct span span_part(struct span whole, int64_t start, int64_t end)
{
    return (struct span){whole.text + start, end - start};
}

static inline bool span_starts(struct span whole, struct span start)
{
    return whole.bytes >= start.bytes && !memcmp(whole.text, start.text, (size_t)start.bytes);
}

static inline bool span_equals(struct span a, struct span b)
{
    return a.bytes == b.bytes && span_starts(a, b);
}

static inline bool within(int32_t value, int32_t first, int32_t last)
{
    return value >= first && value <= last;
}

/* Testing eight bytes at once spares the processor a guess at where a short run ends. */
#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

static inline uint64_t eight_bytes(const char *text)
{
    uint64_t bytes;
    memcpy(&bytes, text, sizeof bytes);
    return le64toh(bytes);
}

/* The top bit of each byte that is in a range within ASCII. */
static inline uint64_t bytes_within(uint64_t bytes, int first, int last)
{
    uint64_t low = bytes & EACH_BYTE(0x7F);
    return (low + EACH_BYTE(0x80U - (unsigned)first)) & ~(low + EACH_BYTE(0x7FU - (unsigned)last)) &
           ~bytes & EACH_BYTE(0x80);
}

/* How many bytes come before the first with its top bit set. There must be one. */
static inline int bytes_before(uint64_t marks)
{
    return __builtin_ctzll(marks) / 8;
}

/* A quick hash of a number. */
static inline uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 32) * 0x9E3779B97F4A7C15;
    return value ^ value >> 32;
}

/* Where `wanted`, which is not empty, is next found; or the length of the whole. */
int64_t span_find(struct span whole, int64_t from, struct span wanted);

/* Starts zeroed; the owner frees `data`. */
struct buffer {
    char *data;
    int64_t bytes, capacity;
    bool failed; /* memory ran out; lets a caller check once, at the end */
};

/* Makes room after the last byte, and returns it or null. */
void *buffer_room(struct buffer *buffer, int64_t bytes);
void buffer_add(struct buffer *buffer, struct span more);

static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->data ? buffer->data : "", buffer->bytes};
}

static inline bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Each returns the character after or before `*at`, and steps over it. */
int32_t previous_character(struct span text, int64_t *at);

static inline int32_t next_character(struct span text, int64_t *at)
{
    int32_t character = (unsigned char)text.text[(*at)++];
    if (character < 0x80)
        return character;
    int more = 1 + (character >= 0xE0) + (character >= 0xF0);
    for (character &= 0x3F >> more; more-- && *at < text.bytes; ++*at)
        character = character << 6 | (text.text[*at] & 0x3F);
    return character;
}

bool is_one_character(struct span text);

/* A byte-level vocabulary spells each byte as one printable character. */
void add_byte_characters(struct buffer *out, struct span bytes);
int32_t character_of_byte(int32_t byte);
int byte_of_character(int32_t character); /* or -1 */

#endif
