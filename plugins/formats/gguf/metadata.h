/* The key-value pairs at the start of a GGUF file, gathered in memory as the file has them. */
#ifndef PLUGINS_FORMATS_GGUF_METADATA_H
#define PLUGINS_FORMATS_GGUF_METADATA_H

#include <trainhost/base.h>

/* The specification's numbers for the types of values. */
enum value_type {
    VALUE_UINT8 = 0,
    VALUE_UINT32 = 4,
    VALUE_INT32 = 5,
    VALUE_FLOAT32 = 6,
    VALUE_BOOL = 7,
    VALUE_STRING = 8,
    VALUE_ARRAY = 9
};

/* Starts zeroed; the owner frees `bytes`. Adding never fails: check `failed` once, at the end. */
struct metadata {
    char *bytes;
    size_t size, capacity;
    int64_t count; /* of keys */
    bool failed;   /* memory has run out */
};

/* A key may be put only once. */
void put_uint32(struct metadata *m, const char *key, int64_t value);
void put_float32(struct metadata *m, const char *key, double value);
void put_bool(struct metadata *m, const char *key, bool value);
void put_string(struct metadata *m, const char *key, const char *text);
/* Exactly `count` items of the type must be added next. */
void put_array(struct metadata *m, const char *key, enum value_type type, int64_t count);

/* Values without a key. A text may hold NULs. */
void add_bytes(struct metadata *m, const void *data, size_t bytes);
void add_int32(struct metadata *m, int32_t value);
void add_int64(struct metadata *m, int64_t value);
void add_float32(struct metadata *m, double value);
void add_string(struct metadata *m, const char *text, size_t bytes);

#endif
