/* A hash table from a sample's content to a value of fixed size, with linear probing. */
#include <trainhost/private/reference.h>

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { EMPTY = 0, FIRST_CAPACITY = 64 };

static uint64_t hash_unpadded(const char *data, int64_t bytes, uint64_t seed)
{
    while (bytes > 0 && data[bytes - 1] == 0)
        bytes--;
    return XXH3_64bits_withSeed(data, (size_t)bytes, seed);
}

uint64_t th_sample_key(const th_rows *rows, int64_t row, uint64_t seed)
{
    for (int f = 0; f < rows->field_count; f++) {
        int64_t parts = rows->fields[f].axis == TH_PER_TOKEN ? rows->sequences : 1;
        int64_t bytes = th_field_bytes(&rows->fields[f]) / parts;
        for (int64_t part = 0; part < parts; part++)
            seed = hash_unpadded(rows->data[f] + (row * parts + part) * bytes, bytes, seed);
    }
    return seed == EMPTY ? 1 : seed;
}

static size_t record_bytes(const th_sample_cache *cache)
{
    return sizeof(uint64_t) + (size_t)cache->value_bytes;
}

static char *record_at(const th_sample_cache *cache, int64_t slot)
{
    return cache->records + (size_t)slot * record_bytes(cache);
}

static uint64_t key_of(const void *record)
{
    uint64_t key;
    memcpy(&key, record, sizeof key);
    return key;
}

/* The key's record, or the empty one where it belongs. */
static char *locate(const th_sample_cache *cache, uint64_t key)
{
    for (uint64_t probe = key;; probe++) {
        char *record = record_at(cache, (int64_t)(probe % (uint64_t)cache->capacity));
        if (key_of(record) == key || key_of(record) == EMPTY)
            return record;
    }
}

const void *th_cache_find(const th_sample_cache *cache, uint64_t key)
{
    const char *record = cache->count ? locate(cache, key) : NULL;
    return record && key_of(record) != EMPTY ? record + sizeof key : NULL;
}

static bool grow(th_sample_cache *cache)
{
    th_sample_cache old = *cache;
    int64_t capacity = th_max(FIRST_CAPACITY, 2 * old.capacity);
    char *records = calloc((size_t)capacity, record_bytes(cache));
    if (!records)
        return false;
    cache->capacity = capacity;
    cache->records = records;
    for (int64_t slot = 0; slot < old.capacity; slot++) {
        const char *record = record_at(&old, slot);
        if (key_of(record) != EMPTY)
            memcpy(locate(cache, key_of(record)), record, record_bytes(cache));
    }
    free(old.records);
    return true;
}

th_status th_cache_add(th_sample_cache *cache, uint64_t key, const void *value, th_error *error)
{
    if (key == EMPTY || th_cache_find(cache, key))
        return TH_OK;
    if (4 * cache->count >= 3 * cache->capacity && !grow(cache))
        return th_out_of_memory(error);
    memcpy(mempcpy(locate(cache, key), &key, sizeof key), value, (size_t)cache->value_bytes);
    cache->count++;
    return TH_OK;
}

void th_cache_clear(th_sample_cache *cache)
{
    free(cache->records);
    *cache = (th_sample_cache){cache->value_bytes};
}

static int compare_keys(const void *a, const void *b)
{
    return (key_of(a) > key_of(b)) - (key_of(a) < key_of(b));
}

const void *th_cache_pack(const th_sample_cache *cache, th_arena *arena, size_t *bytes)
{
    *bytes = (size_t)cache->count * record_bytes(cache);
    char *packed = th_arena_alloc(arena, *bytes + 1), *end = packed;
    if (!packed)
        return NULL;
    for (int64_t slot = 0; slot < cache->capacity; slot++)
        if (key_of(record_at(cache, slot)) != EMPTY)
            end = mempcpy(end, record_at(cache, slot), record_bytes(cache));
    qsort(packed, (size_t)cache->count, record_bytes(cache), compare_keys);
    return packed;
}

th_status th_cache_unpack(th_sample_cache *cache, const void *data, size_t bytes, th_error *error)
{
    for (size_t at = 0; at + record_bytes(cache) <= bytes; at += record_bytes(cache)) {
        const char *record = (const char *)data + at;
        TH_TRY(th_cache_add(cache, key_of(record), record + sizeof(uint64_t), error));
    }
    return TH_OK;
}
