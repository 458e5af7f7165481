/* Tokens by text and by id. */
#include "vocabulary.h"

#include <xxhash.h>

static int32_t *slot_of(const struct vocabulary *vocabulary, struct span text)
{
    for (uint64_t hash = XXH3_64bits(text.text, (size_t)text.bytes);; hash++) {
        int32_t *slot = &vocabulary->slots[hash & vocabulary->mask];
        if (!*slot || span_equals(vocabulary->texts[*slot - 1], text))
            return slot;
    }
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct span text)
{
    return *slot_of(vocabulary, text) - 1;
}

th_status vocabulary_add(struct reader *reader, struct vocabulary *vocabulary, struct span text,
                         int32_t id)
{
    if (vocabulary->texts[id].text)
        return refuse(reader,
                      "the tokens \"%.*s\" and \"%.*s\" both have the id %d; number the "
                      "vocabulary from 0, with no gap or repeat",
                      SHOWN(vocabulary->texts[id]), SHOWN(text), id);
    vocabulary->texts[id] = text;
    vocabulary->size = (int32_t)th_max(vocabulary->size, id + 1);
    *slot_of(vocabulary, text) = id + 1;
    return reader->status;
}

th_status vocabulary_read(struct reader *reader, json_t *tokens, size_t extra,
                          struct vocabulary *vocabulary)
{
    const char *key;
    json_t *id;
    size_t count = json_object_size(tokens) + extra;
    int64_t limit = (int64_t)count;
    json_object_foreach (tokens, key, id) {
        if (read_id(id) < 0)
            return refuse(reader, "vocab: the id of \"%.200s\" must be a whole number under %d",
                          key, MAX_IDS);
        limit = th_max(limit, read_id(id) + 1);
    }
    vocabulary->mask = table_mask(count);
    vocabulary->slots = th_arena_alloc(reader->arena, (vocabulary->mask + 1) * sizeof(int32_t));
    vocabulary->texts = th_arena_alloc(reader->arena, (size_t)limit * sizeof(struct span));
    TH_TRY(check_memory(reader, !reader->arena->failed));
    json_object_foreach (tokens, key, id)
        TH_TRY(vocabulary_add(reader, vocabulary, read_string(reader, key), read_id(id)));
    return TH_OK;
}
