/* The Precompiled normalizer. It follows `tokenizers`, which differs from SentencePiece: a short
 * grapheme is replaced whole by the value of its shortest start that is a key, and a longer one
 * character by character. */
#include "charsmap.h"

#include "../text/unicode.h"

#include <trainhost/tokenizer.h>

enum { SHORT_GRAPHEME = 5 }; /* bytes */

#define IS_VALUE UINT32_C(0x80000000)

static inline uint32_t children_of(uint32_t unit, uint32_t place)
{
    return place ^ ((unit >> 10) << ((unit & 0x200) >> 6));
}

static inline bool ends_key(uint32_t unit)
{
    return unit & 0x100;
}

/* The replacement for the shortest key that starts the text, or null. */
static inline const char *look_up(const struct charsmap *map, struct span text)
{
    uint32_t place = children_of(map->units[0], 0);
    for (int64_t at = 0; at < text.bytes && text.text[at]; at++) {
        uint32_t byte = (unsigned char)text.text[at];
        if ((place ^= byte) >= map->count || (map->units[place] & (IS_VALUE | 0xFF)) != byte)
            break;
        uint32_t unit = map->units[place];
        place = children_of(unit, place);
        if (ends_key(unit))
            return map->replacements + (map->units[place] & ~IS_VALUE);
    }
    return NULL;
}

/* Returns the number of bytes, or -1. */
static int64_t decode_base64(struct span text, char *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    int64_t bytes = 0;
    uint32_t bits = 0, held = 0;
    while (text.bytes && text.text[text.bytes - 1] == '=')
        text.bytes--;
    for (int64_t at = 0; at < text.bytes; at++) {
        const char *digit = memchr(digits, text.text[at], sizeof digits - 1);
        if (!digit)
            return -1;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if ((held += 6) >= 8)
            out[bytes++] = (char)(bits >> (held -= 8));
    }
    return bytes;
}

static bool points_within(const struct charsmap *map, int64_t replacement_bytes)
{
    for (uint32_t place = 0; place < map->count; place++) {
        uint32_t unit = map->units[place], children = children_of(unit, place);
        if (unit & IS_VALUE)
            continue;
        if (children >= map->count)
            return false;
        uint32_t value = map->units[children] & ~IS_VALUE;
        if (ends_key(unit) &&
            (value > replacement_bytes || continues_character(map->replacements[value])))
            return false;
    }
    return true;
}

/* The blob is the trie's size in bytes, the trie, and the replacements. Returns a fault or null. */
static const char *unpack(uint32_t *blob, int64_t bytes, struct charsmap *map)
{
    if (bytes < 0)
        return "it is not base64";
    int64_t trie_bytes = le32toh(blob[0]), rest = bytes - trie_bytes - (int64_t)sizeof *blob;
    if (rest < 0)
        return "it is cut short";
    if (!trie_bytes || trie_bytes % (int64_t)sizeof *blob)
        return "its trie has an impossible size";
    *map = (struct charsmap){blob + 1, (uint32_t)trie_bytes / sizeof *blob,
                             (const char *)(blob + 1) + trie_bytes, true};
    for (uint32_t i = 1; i <= map->count; i++)
        blob[i] = le32toh(blob[i]);
    if (th_utf8_length(map->replacements, rest) < rest)
        return "its replacements are not UTF-8";
    if (!points_within(map, rest))
        return "its trie points outside it";
    for (int character = ' '; character <= '~'; character++)
        map->keeps_ascii &= !look_up(map, (struct span){&(char){(char)character}, 1});
    return NULL;
}

th_status charsmap_read(struct reader *reader, struct span base64, const struct charsmap **map)
{
    struct charsmap *made = th_arena_alloc(reader->arena, sizeof *made);
    uint32_t *blob = th_arena_alloc(reader->arena, (size_t)base64.bytes + sizeof *blob);
    if (!made || !blob)
        return check_memory(reader, false);
    const char *fault = unpack(blob, decode_base64(base64, (char *)blob), made);
    *map = made;
    return fault
               ? refuse(reader,
                        "precompiled_charsmap is damaged: %s; fetch or export the tokenizer again",
                        fault)
               : reader->status;
}

/* Skips printable ASCII, but for the last character, which a mark may follow. */
static inline int64_t skip_ascii(struct span text, int64_t at)
{
    for (; text.bytes - at >= 8; at += 7) {
        uint64_t others = bytes_within(eight_bytes(text.text + at), ' ', '~') ^ EACH_BYTE(0x80);
        if (others)
            return at + th_max(0, bytes_before(others) - 1);
    }
    return at;
}

/* Graphemes are slow to find, so they are sought only where a key starts. */
static const char *replacement_at(const struct charsmap *map, struct span text,
                                  struct substitution *found)
{
    if (found->start >= found->grapheme_end) {
        int64_t start = found->start;
        found->grapheme_end = find_grapheme(text, found->grapheme_end, &start);
        struct span grapheme = span_part(text, start, found->grapheme_end);
        const char *whole = start == found->start && grapheme.bytes <= SHORT_GRAPHEME
                                ? look_up(map, grapheme)
                                : NULL;
        if (whole) {
            found->end = found->grapheme_end;
            return whole;
        }
    }
    return look_up(map, span_part(text, found->start, found->end));
}

void charsmap_next(const struct charsmap *map, struct span text, struct substitution *found)
{
    for (int64_t at = found->end; at < text.bytes;) {
        if (map->keeps_ascii && !(text.text[at] & 0x80))
            at = skip_ascii(text, at);
        int64_t start = at;
        next_character(text, &at);
        if (!look_up(map, span_part(text, start, th_min(text.bytes, start + SHORT_GRAPHEME))))
            continue;
        *found = (struct substitution){start, at, .grapheme_end = found->grapheme_end};
        const char *replacement = replacement_at(map, text, found);
        if (replacement) {
            found->text = span_of(replacement);
            return;
        }
    }
    *found = (struct substitution){text.bytes, text.bytes};
}

void add_substituted(struct buffer *out, const struct charsmap *map, struct span text)
{
    for (struct substitution found = {0}; found.end < text.bytes;) {
        int64_t done = found.end;
        charsmap_next(map, text, &found);
        buffer_add(out, span_part(text, done, found.start));
        if (found.text.text)
            buffer_add(out, found.text);
    }
}
