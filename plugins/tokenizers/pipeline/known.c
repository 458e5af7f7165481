/* The ids of the words that one thread has met. */
#include "known.h"

#include <stdlib.h>
#include <xxhash.h>

enum { KNOWN_WORDS = 1 << 17, KNOWN_SLOTS = 2 * KNOWN_WORDS, KNOWN_UNITS = 1 << 20 };
enum { SHORT_WORD = 16, LONG_WORD = 128 };

/* With its length, the first and last bytes tell a short word from any other. */
struct word_key {
    uint64_t first, last;
};

struct known_word {
    struct word_key key;
    int16_t bytes, count;
    int32_t ids[]; /* and then the text, unless it is short */
};

/* Words lie in the order that they came, so the common ones share cache lines. */
struct known_words {
    int32_t count, used;
    uint32_t slots[KNOWN_SLOTS]; /* a hash table of places in `store`, plus 1 */
    uint64_t store[KNOWN_UNITS];
};

static uint64_t load_bytes(const char *text, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, text, bytes);
    return value;
}

static inline struct word_key key_of(struct span word)
{
    const char *start = word.text, *end = start + word.bytes;
    if (word.bytes > SHORT_WORD)
        return (struct word_key){XXH3_64bits(start, (size_t)word.bytes)};
    if (word.bytes >= 8)
        return (struct word_key){load_bytes(start, 8), load_bytes(end - 8, 8)};
    if (word.bytes >= 4)
        return (struct word_key){load_bytes(start, 4), load_bytes(end - 4, 4)};
    return (struct word_key){load_bytes(start, 1) << 8 | load_bytes(start + word.bytes / 2, 1),
                             load_bytes(end - 1, 1)};
}

static struct known_word *known_at(struct known_words *known, uint32_t slot)
{
    return (struct known_word *)&known->store[slot - 1];
}

/* The word's slot, which is 0 if it is new. */
static inline uint32_t *known_slot(struct known_words *known, struct span word)
{
    struct word_key key = key_of(word);
    for (uint64_t hash = mix(mix(key.first) ^ key.last);; hash++) {
        uint32_t *slot = &known->slots[hash % KNOWN_SLOTS];
        if (!*slot)
            return slot;
        const struct known_word *other = known_at(known, *slot);
        if (other->key.first == key.first && other->key.last == key.last &&
            other->bytes == word.bytes &&
            (word.bytes <= SHORT_WORD ||
             !memcmp(other->ids + other->count, word.text, (size_t)word.bytes)))
            return slot;
    }
}

struct known_words *known_create(void)
{
    return calloc(1, sizeof(struct known_words));
}

const int32_t *known_find(struct known_words *known, struct span word, int64_t *count)
{
    uint32_t slot = word.bytes <= LONG_WORD ? *known_slot(known, word) : 0;
    if (!slot)
        return NULL;
    *count = known_at(known, slot)->count;
    return known_at(known, slot)->ids;
}

void known_add(struct known_words *known, struct span word, const int32_t *ids, int64_t count)
{
    if (word.bytes > LONG_WORD)
        return;
    size_t id_bytes = (size_t)count * sizeof *ids;
    size_t text_bytes = word.bytes > SHORT_WORD ? (size_t)word.bytes : 0;
    int32_t units = (int32_t)th_divide_up(
        (int64_t)(offsetof(struct known_word, ids) + id_bytes + text_bytes), sizeof(uint64_t));
    if (known->count == KNOWN_WORDS || known->used + units >= KNOWN_UNITS) {
        memset(known->slots, 0, sizeof known->slots);
        known->count = known->used = 0;
    }
    struct known_word *added =
        known_at(known, *known_slot(known, word) = (uint32_t)known->used + 1);
    *added = (struct known_word){key_of(word), (int16_t)word.bytes, (int16_t)count};
    memcpy(added->ids, ids, id_bytes);
    memcpy(added->ids + count, word.text, text_bytes);
    known->count++;
    known->used += units;
}
