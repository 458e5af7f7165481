/* Tokens by text and by id. */
#include "vocabulary.h"

#include "../files/bulk.h"

#include <stdio.h>
#include <xxhash.h>

/* The token's slot, which is 0 if it is new. */
static inline uint32_t *slot_of(const struct vocabulary *vocabulary, struct span text,
                                uint32_t *tag)
{
    uint64_t hash = XXH3_64bits(text.text, (size_t)text.bytes);
    uint32_t mask = vocabulary->mask;
    for (*tag = slot_tag(hash, mask);; hash++) {
        uint32_t *slot = &vocabulary->slots[hash & mask];
        if (!*slot ||
            ((*slot & ~mask) == *tag && span_equals(vocabulary->texts[(*slot & mask) - 1], text)))
            return slot;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text)
{
    return (int32_t)(*slot_of(vocabulary, text, &(uint32_t){0}) & vocabulary->mask) - 1;
}

int32_t vocabulary_byte(const struct vocabulary *vocabulary, int byte)
{
    char name[8];
    snprintf(name, sizeof name, "<0x%02X>", (unsigned char)byte);
    return vocabulary_find(vocabulary, span_of(name));
}

/* Makes room for the ids below `limit`. */
static th_status reserve(struct reader *reader, struct vocabulary *vocabulary, size_t limit)
{
    if (2 * limit <= vocabulary->mask)
        return TH_OK;
    struct vocabulary larger = {.mask = table_mask(limit), .scores = vocabulary->scores};
    larger.slots = th_arena_alloc(reader->arena, (larger.mask + 1) * sizeof *larger.slots);
    larger.texts = th_arena_alloc(reader->arena, larger.mask / 2 * sizeof *larger.texts);
    if (!larger.slots || !larger.texts)
        return check_memory(reader, false);
    for (int32_t id = 0; id < vocabulary->size; id++)
        if (vocabulary->texts[id].text)
            TH_TRY(vocabulary_add(reader, &larger, vocabulary->texts[id], id));
    larger.count = vocabulary->count;
    *vocabulary = larger;
    return TH_OK;
}

th_status vocabulary_add(struct reader *reader, struct vocabulary *vocabulary, struct span text,
                         int32_t id)
{
    TH_TRY(reserve(reader, vocabulary, (size_t)id + 1));
    uint32_t tag, *slot = slot_of(vocabulary, text, &tag);
    if (*slot) /* as in `tokenizers`, a token that is listed twice keeps its last id */
        vocabulary->texts[(*slot & vocabulary->mask) - 1] = (struct span){0};
    if (vocabulary->texts[id].text)
        return refuse(reader,
                      "the tokens \"%.*s\" and \"%.*s\" both have the id %d; number the "
                      "vocabulary from 0, with no gap or repeat",
                      SHOWN(vocabulary->texts[id]), SHOWN(text), id);
    vocabulary->texts[id] = text;
    vocabulary->size = (int32_t)th_max(vocabulary->size, id + 1);
    vocabulary->count += !*slot || vocabulary->scores; /* Unigram counts a repeated piece twice */
    *slot = tag | (uint32_t)(id + 1);
    return reader->status;
}

th_status vocabulary_read(struct reader *reader, struct span json, struct vocabulary *vocabulary)
{
    enum { USUAL_ENTRY_BYTES = 20 };
    const char *at = json.text;
    TH_TRY(reserve(reader, vocabulary, (size_t)json.bytes / USUAL_ENTRY_BYTES + 1));
    if (!take_sign(&at, '{'))
        return refuse(reader, "vocab: expected an object; fetch or export the file again");
    for (int number = 1; !take_sign(&at, '}'); number++) {
        struct span text;
        int32_t id;
        if ((number > 1 && !take_sign(&at, ',')) || !take_string(reader, &at, &text) ||
            !take_sign(&at, ':') || !take_id(&at, &id) || *at == '.')
            return refuse(reader, "vocab: entry %d: expected a token and a whole number under %d",
                          number, MAX_IDS);
        TH_TRY(vocabulary_add(reader, vocabulary, text, id));
    }
    if (at < json.text + json.bytes && !take_sign(&at, '\0'))
        return refuse(reader, "vocab: there is more after its end; fetch or export the file again");
    return TH_OK;
}

th_status vocabulary_read_scored(struct reader *reader, struct span json, size_t most,
                                 struct vocabulary *vocabulary)
{
    const char *at = json.text + strlen("[");
    if (most >= MAX_IDS)
        return refuse(reader, "vocab: there must be fewer than %d pieces", MAX_IDS);
    if (!(vocabulary->scores = th_arena_alloc(reader->arena, most * sizeof *vocabulary->scores)))
        return check_memory(reader, false);
    TH_TRY(reserve(reader, vocabulary, most));
    for (int32_t id = 0; !take_sign(&at, ']'); id++) {
        struct span text;
        if ((size_t)id == most || (id && !take_sign(&at, ',')) || !take_sign(&at, '[') ||
            !take_string(reader, &at, &text) || !take_sign(&at, ',') ||
            !take_score(&at, &vocabulary->scores[id]) || !take_sign(&at, ']'))
            return refuse(reader,
                          "vocab: entry %d: expected a piece and its score; fetch or export the "
                          "tokenizer again",
                          id + 1);
        TH_TRY(vocabulary_add(reader, vocabulary, text, id));
    }
    return TH_OK;
}
