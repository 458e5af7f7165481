/* An Arrow schema, reduced to what writing its values as JSON needs. */
#ifndef PLUGINS_DATA_CONTAINERS_ARROW_COLUMNS_H
#define PLUGINS_DATA_CONTAINERS_ARROW_COLUMNS_H

#include <arrow/c/abi.h>
#include <trainhost/arena.h>

enum type {
    TYPE_NULL,
    TYPE_BOOLEAN,
    TYPE_SIGNED,
    TYPE_UNSIGNED,
    TYPE_FLOAT,
    TYPE_DECIMAL,
    TYPE_DATE,
    TYPE_TIME,
    TYPE_TIMESTAMP,
    TYPE_DURATION,
    TYPE_STRING,
    TYPE_BINARY,
    TYPE_JSON,
    TYPE_UUID,
    TYPE_LIST,
    TYPE_MAP,
    TYPE_STRUCT
};

/* How a value's bytes, or a list's items, are found. */
enum layout { LAYOUT_FIXED, LAYOUT_OFFSETS, LAYOUT_VIEWS };

/* A column, or a field or item within one. */
struct column {
    const char *name;
    const char *key; /* the name as JSON, with its colon */
    enum type type;
    enum layout layout;
    int64_t width; /* the bytes of a value or of an offset, or the items of a fixed-size list */
    int64_t scale; /* a decimal's places, a date's units in a day, or a time's in a second */
    bool is_utc;   /* a timestamp that has a time zone */
    bool is_class_label;
    int64_t child_count;
    struct column *children;
    struct column *dictionary; /* or null; with one, the column's own values are indices */
};

/* The schema's metadata from the `datasets` library, as JSON; or null if it has none. */
const char *describe_features(th_arena *arena, const struct ArrowSchema *schema);

/* Makes `row` a struct of the file's columns. It lasts as long as the arena and the schema. */
th_status describe_columns(th_arena *arena, const char *path, const struct ArrowSchema *schema,
                           struct column *row, th_error *error);

#endif
