/* GGUF's encoding of values: little-endian numbers, and strings that start with their length. */
#include "metadata.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are copied as they are");

void add_bytes(struct metadata *m, const void *data, size_t bytes)
{
    if (m->failed || bytes == 0)
        return;
    if (m->size + bytes > m->capacity) {
        size_t capacity = 2 * (m->size + bytes);
        char *larger = realloc(m->bytes, capacity);
        m->failed = !larger;
        if (!larger)
            return;
        m->bytes = larger;
        m->capacity = capacity;
    }
    memcpy(m->bytes + m->size, data, bytes);
    m->size += bytes;
}

void add_int32(struct metadata *m, int32_t value)
{
    add_bytes(m, &value, sizeof value);
}

void add_int64(struct metadata *m, int64_t value)
{
    add_bytes(m, &value, sizeof value);
}

void add_float32(struct metadata *m, double value)
{
    add_bytes(m, &(float){(float)value}, sizeof(float));
}

void add_string(struct metadata *m, const char *text, size_t bytes)
{
    add_int64(m, (int64_t)bytes);
    add_bytes(m, text, bytes);
}

static void put_key(struct metadata *m, const char *key, enum value_type type)
{
    m->count++;
    add_string(m, key, strlen(key));
    add_int32(m, type);
}

void put_uint32(struct metadata *m, const char *key, int64_t value)
{
    put_key(m, key, VALUE_UINT32);
    add_bytes(m, &(uint32_t){(uint32_t)value}, sizeof(uint32_t));
}

void put_float32(struct metadata *m, const char *key, double value)
{
    put_key(m, key, VALUE_FLOAT32);
    add_float32(m, value);
}

void put_bool(struct metadata *m, const char *key, bool value)
{
    put_key(m, key, VALUE_BOOL);
    add_bytes(m, &(uint8_t){value}, 1);
}

void put_string(struct metadata *m, const char *key, const char *text)
{
    put_key(m, key, VALUE_STRING);
    add_string(m, text, strlen(text));
}

void put_array(struct metadata *m, const char *key, enum value_type type, int64_t count)
{
    put_key(m, key, VALUE_ARRAY);
    add_int32(m, type);
    add_int64(m, count);
}
