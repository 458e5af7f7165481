/* WhitespaceSplit, and quick forms of Metaspace. */
#include "metaspace.h"

#include "../text/unicode.h"

enum { MARK_BYTES = sizeof USUAL_MARK - 1 };

/* Steps over a character if it is white space. Beyond ASCII, only four lead bytes start any. */
static inline bool take_space(struct span text, int64_t *at)
{
    int32_t byte = (unsigned char)text.text[*at];
    int64_t next = *at + 1;
    bool space = byte == ' ' || within(byte, '\t', '\r');
    if (byte == 0xC2 || within(byte, 0xE1, 0xE3)) {
        next = *at;
        int32_t character = next_character(text, &next);
        space = character <= 0x3000 && category_of(character) == WHITE_SPACE;
    }
    if (space)
        *at = next;
    return space;
}

/* The top bit of each byte that may start white space. */
static inline uint64_t possible_spaces(uint64_t bytes)
{
    uint64_t flipped = bytes ^ EACH_BYTE(0x80);
    return bytes_within(bytes, 0, ' ') | bytes_within(flipped, 0x42, 0x42) |
           bytes_within(flipped, 0x61, 0x63);
}

static inline struct span take_word(struct span text, int64_t *at)
{
    int64_t start = *at;
    while (start < text.bytes && take_space(text, &start))
        continue;
    int64_t end = start;
    while (end < text.bytes) {
        if (text.bytes - end >= 8) {
            uint64_t spaces = possible_spaces(eight_bytes(text.text + end));
            end += spaces ? bytes_before(spaces) : 8;
            if (!spaces)
                continue;
        }
        if (take_space(text, &(int64_t){end}))
            break;
        end++;
    }
    *at = end;
    return span_part(text, start, end);
}

struct span next_word(struct span text, int64_t *at)
{
    return take_word(text, at);
}

const char *spaced_word(const char *at, const char *end)
{
    int64_t bytes = 0;
    take_word((struct span){at, end - at}, &bytes);
    return at + bytes;
}

const char *marked_word(const char *at, const char *end)
{
    const int lead = USUAL_MARK[0] & 0x7F;
    for (at++; end - at >= MARK_BYTES; at++) {
        if (end - at >= 8 + MARK_BYTES) {
            uint64_t leads = bytes_within(eight_bytes(at) ^ EACH_BYTE(0x80), lead, lead);
            at += leads ? bytes_before(leads) : 8;
        }
        if (memcmp(at, USUAL_MARK, MARK_BYTES) == 0)
            return at;
    }
    return end;
}

void add_marked_words(struct buffer *out, struct span text, bool continues)
{
    enum { BLOCK = 16 }; /* a copy of a fixed size is quicker than one of the word's */
    struct span word;
    for (int64_t at = 0; (word = take_word(text, &at)).bytes;) {
        int64_t most = MARK_BYTES + word.bytes + BLOCK;
        if (out->bytes + most > out->capacity && !buffer_room(out, most))
            return;
        memcpy(out->data + out->bytes, USUAL_MARK, MARK_BYTES);
        out->bytes += needs_mark(text, word, continues) ? MARK_BYTES : 0;
        if (word.bytes <= BLOCK && text.bytes - at >= BLOCK)
            memcpy(out->data + out->bytes, word.text, BLOCK);
        else
            memcpy(out->data + out->bytes, word.text, (size_t)word.bytes);
        out->bytes += word.bytes;
    }
}
