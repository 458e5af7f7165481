/* The ids of the words that one thread has met. Waiting for memory is most of the cost, so a usual
 * word lies wholly in its slot, and the slots of a batch are fetched together. */
#include "known.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <xxhash.h>

enum {
    SLOT_BITS = 17,
    SLOTS = 1 << SLOT_BITS,
    MOST_WORDS = SLOTS / 4 * 3,
    STORE_UNITS = (1 << 19) - 16
};
enum { SHORT_WORD = 15, LONG_WORD = 128, FEW_IDS = 3, LARGE_PAGE = 2 << 20 };

/* A short word's bytes, or a long one's hash. The top byte of `last` is the length. */
struct key {
    uint64_t first, last;
};

struct slot {
    struct key key;
    int32_t count;
    int32_t ids[FEW_IDS]; /* or else the first is where in the store they are */
};

struct known_words {
    struct slot slots[SLOTS];
    int32_t store[STORE_UNITS]; /* for each word that does not fit, its ids and then its text */
    int32_t count, used;
};

static void forget_all(struct known_words *known)
{
    memset(known->slots, 0, sizeof known->slots);
    known->count = known->used = 0;
}

struct known_words *known_create(void)
{
    size_t bytes = (size_t)th_round_up(sizeof(struct known_words), LARGE_PAGE);
    struct known_words *known = aligned_alloc(LARGE_PAGE, bytes);
    if (!known)
        return NULL;
    madvise(known, bytes, MADV_HUGEPAGE); /* only a wish */
    forget_all(known);
    return known;
}

/* Sixteen bytes may be read. */
static inline struct key short_key(const char *text, int64_t bytes)
{
    static const uint64_t masks[4] = {UINT64_MAX, UINT64_MAX};
    const char *mask = (const char *)masks + sizeof(struct key) - bytes;
    return (struct key){eight_bytes(text) & eight_bytes(mask),
                        (eight_bytes(text + 8) & eight_bytes(mask + 8)) | (uint64_t)bytes << 56};
}

static struct key any_key(struct span word)
{
    char copy[sizeof(struct key)] = {0};
    if (word.bytes <= SHORT_WORD)
        return short_key(memcpy(copy, word.text, (size_t)word.bytes), word.bytes);
    return (struct key){XXH3_64bits(word.text, (size_t)word.bytes),
                        (uint64_t)th_min(word.bytes, LONG_WORD + 1) << 56};
}

static inline uint64_t place_of(struct key key)
{
    return (key.first * 0x9E3779B97F4A7C15 + key.last * 0xD6E8FEB86659FD93) >> (64 - SLOT_BITS);
}

static inline bool same(struct key a, struct key b)
{
    return a.first == b.first && a.last == b.last;
}

static inline bool fits(struct span word, int32_t count)
{
    return word.bytes <= SHORT_WORD && count <= FEW_IDS;
}

/* The word's slot, whose key is 0 if it is new. */
static struct slot *slot_of(struct known_words *known, struct span word, struct key key)
{
    for (uint64_t place = place_of(key);; place++) {
        struct slot *slot = &known->slots[place % SLOTS];
        if (same(slot->key, key) &&
            (word.bytes <= SHORT_WORD ||
             !memcmp(known->store + slot->ids[0] + slot->count, word.text, (size_t)word.bytes)))
            return slot;
        if (!slot->key.last)
            return slot;
    }
}

static void remember(struct known_words *known, struct span word, struct key key,
                     const int32_t *ids, int32_t count)
{
    int32_t units = fits(word, count) ? 0 : count + (int32_t)th_divide_up(word.bytes, sizeof *ids);
    if (known->count == MOST_WORDS || known->used + units > STORE_UNITS)
        forget_all(known);
    struct slot *slot = slot_of(known, word, key);
    *slot = (struct slot){key, count, {known->used}};
    memcpy(units ? known->store + known->used : slot->ids, ids, (size_t)count * sizeof *ids);
    if (units)
        memcpy(known->store + known->used + count, word.text, (size_t)word.bytes);
    known->count++;
    known->used += units;
}

static th_status encode_any(struct known_words *known, struct span word, struct key key,
                            struct encoder encoder, th_ids *ids, th_error *error)
{
    const struct slot *slot = slot_of(known, word, key);
    int64_t first = ids->count;
    if (!slot->key.last) {
        TH_TRY(encoder.encode(encoder.context, word, ids, error));
        if (word.bytes <= LONG_WORD)
            remember(known, word, key, ids->items + first, (int32_t)(ids->count - first));
        return TH_OK;
    }
    if (!th_ids_reserve(ids, slot->count))
        return th_out_of_memory(error);
    memcpy(ids->items + first, fits(word, slot->count) ? slot->ids : known->store + slot->ids[0],
           (size_t)slot->count * sizeof *slot->ids);
    ids->count += slot->count;
    return TH_OK;
}

th_status known_encode(struct known_words *known, const struct span *words, int count,
                       struct encoder encoder, th_ids *ids, th_error *error)
{
    const char *end = words[count - 1].text + words[count - 1].bytes;
    struct key keys[WORD_BATCH];
    const struct slot *slots[WORD_BATCH];
    for (int i = 0; i < count; i++) {
        bool quick = words[i].bytes <= SHORT_WORD && end - words[i].text > SHORT_WORD;
        keys[i] = quick ? short_key(words[i].text, words[i].bytes) : any_key(words[i]);
        __builtin_prefetch(slots[i] = &known->slots[place_of(keys[i])]);
    }
    for (int i = 0; i < count; i++) {
        const struct slot *slot = slots[i];
        if (same(slot->key, keys[i]) && fits(words[i], slot->count) &&
            ids->count + FEW_IDS <= ids->capacity) {
            memcpy(ids->items + ids->count, slot->ids, sizeof slot->ids);
            ids->count += slot->count;
        } else {
            TH_TRY(encode_any(known, words[i], keys[i], encoder, ids, error));
        }
    }
    return TH_OK;
}
