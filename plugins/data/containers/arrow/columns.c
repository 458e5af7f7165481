/* Reads the format strings and the metadata of Arrow's C data interface. */
#include "columns.h"

#include "scalars.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

static const struct format {
    const char *prefix;
    enum type type;
    enum layout layout;
    int64_t width, scale;
} formats[] = {
    {"n", TYPE_NULL},
    {"b", TYPE_BOOLEAN},
    {"c", TYPE_SIGNED, LAYOUT_FIXED, 1},
    {"s", TYPE_SIGNED, LAYOUT_FIXED, 2},
    {"i", TYPE_SIGNED, LAYOUT_FIXED, 4},
    {"l", TYPE_SIGNED, LAYOUT_FIXED, 8},
    {"C", TYPE_UNSIGNED, LAYOUT_FIXED, 1},
    {"S", TYPE_UNSIGNED, LAYOUT_FIXED, 2},
    {"I", TYPE_UNSIGNED, LAYOUT_FIXED, 4},
    {"L", TYPE_UNSIGNED, LAYOUT_FIXED, 8},
    {"e", TYPE_FLOAT, LAYOUT_FIXED, 2},
    {"f", TYPE_FLOAT, LAYOUT_FIXED, 4},
    {"g", TYPE_FLOAT, LAYOUT_FIXED, 8},
    {"d:", TYPE_DECIMAL, LAYOUT_FIXED, 16},
    {"tdD", TYPE_DATE, LAYOUT_FIXED, 4, 1},
    {"tdm", TYPE_DATE, LAYOUT_FIXED, 8, 86400000},
    {"tts", TYPE_TIME, LAYOUT_FIXED, 4},
    {"ttm", TYPE_TIME, LAYOUT_FIXED, 4},
    {"tt", TYPE_TIME, LAYOUT_FIXED, 8},
    {"ts", TYPE_TIMESTAMP, LAYOUT_FIXED, 8},
    {"tD", TYPE_DURATION, LAYOUT_FIXED, 8},
    {"u", TYPE_STRING, LAYOUT_OFFSETS, 4},
    {"U", TYPE_STRING, LAYOUT_OFFSETS, 8},
    {"vu", TYPE_STRING, LAYOUT_VIEWS},
    {"z", TYPE_BINARY, LAYOUT_OFFSETS, 4},
    {"Z", TYPE_BINARY, LAYOUT_OFFSETS, 8},
    {"vz", TYPE_BINARY, LAYOUT_VIEWS},
    {"w:", TYPE_BINARY, LAYOUT_FIXED},
    {"+l", TYPE_LIST, LAYOUT_OFFSETS, 4},
    {"+L", TYPE_LIST, LAYOUT_OFFSETS, 8},
    {"+vl", TYPE_LIST, LAYOUT_VIEWS, 4},
    {"+vL", TYPE_LIST, LAYOUT_VIEWS, 8},
    {"+w:", TYPE_LIST, LAYOUT_FIXED},
    {"+m", TYPE_MAP, LAYOUT_OFFSETS, 4},
    {"+s", TYPE_STRUCT},
};

/* Reads what follows a format's prefix, as in "w:16", "d:10,2,64" and "tsu:UTC". */
static void read_parameters(struct column *column, const char *format)
{
    const char *colon = strchr(format, ':');
    char *rest;
    if (column->type == TYPE_DECIMAL) {
        column->scale = strtoll(strchr(format, ',') + 1, &rest, 10);
        column->width = *rest ? strtoll(rest + 1, NULL, 10) / 8 : column->width;
    } else if (column->type >= TYPE_TIME && column->type <= TYPE_DURATION) {
        char unit = format[2];
        column->scale = unit == 's' ? 1 : unit == 'm' ? 1000 : unit == 'u' ? 1000000 : 1000000000;
        column->is_utc = colon && colon[1];
    } else if (colon) {
        column->width = strtoll(colon + 1, NULL, 10);
    }
}

static bool is(struct span span, const char *text)
{
    return span.count == (int64_t)strlen(text) && memcmp(span.bytes, text, strlen(text)) == 0;
}

static struct span take_span(const char **at)
{
    int32_t count;
    memcpy(&count, *at, sizeof count);
    struct span span = {*at + sizeof count, count};
    *at = span.bytes + count;
    return span;
}

/* Metadata is a count of pairs, and then each key and each value after its length. */
static struct span find_metadata(const struct ArrowSchema *schema, const char *key)
{
    int32_t pairs = 0;
    const char *at = schema->metadata;
    if (at) {
        memcpy(&pairs, at, sizeof pairs);
        at += sizeof pairs;
    }
    for (; pairs > 0; pairs--) {
        struct span name = take_span(&at), value = take_span(&at);
        if (is(name, key))
            return value;
    }
    return (struct span){"", 0};
}

static void apply_extension(struct column *column, struct span extension)
{
    if (column->type == TYPE_STRING && is(extension, "arrow.json"))
        column->type = TYPE_JSON;
    if (column->type == TYPE_BINARY && column->layout == LAYOUT_FIXED &&
        column->width == UUID_BYTES && is(extension, "arrow.uuid"))
        column->type = TYPE_UUID;
}

static const char *key_of(th_arena *arena, const char *name)
{
    struct text key = {0};
    bool is_text = add_string(&key, (struct span){name, (int64_t)strlen(name)});
    add_byte(&key, ':');
    arena->failed |= key.status != TH_OK;
    const char *copy = key.status ? "" : th_arena_printf(arena, "%.*s", (int)key.count, key.bytes);
    free(key.bytes);
    return is_text ? copy : NULL;
}

/* Returns what cannot be read, or null. Check the arena afterwards. */
static const char *describe(th_arena *arena, const struct ArrowSchema *schema,
                            struct column *column)
{
    const struct format *format = formats;
    while (strncmp(schema->format, format->prefix, strlen(format->prefix)) != 0)
        if (++format == formats + TH_COUNT(formats))
            return "holds unions, intervals or run-end encoded values";
    const char *name = schema->name ? schema->name : "", *problem = NULL;
    *column = (struct column){name,           key_of(arena, name), format->type,
                              format->layout, format->width,       format->scale};
    if (!column->key)
        return "has a name that is not UTF-8";
    read_parameters(column, schema->format);
    apply_extension(column, find_metadata(schema, "ARROW:extension:name"));
    if (schema->dictionary && (column->dictionary = th_arena_alloc(arena, sizeof *column)))
        return describe(arena, schema->dictionary, column->dictionary);
    column->children = th_arena_alloc(arena, (size_t)schema->n_children * sizeof *column);
    while (column->children && column->child_count < schema->n_children && !problem) {
        int64_t i = column->child_count++;
        problem = describe(arena, schema->children[i], &column->children[i]);
    }
    return problem;
}

/* The `datasets` library keeps the meaning of its columns in the schema's metadata. */
static th_status mark_class_labels(const char *path, struct span metadata, struct column *row,
                                   th_error *error)
{
    if (!memmem(metadata.bytes, (size_t)metadata.count, "ClassLabel", strlen("ClassLabel")))
        return TH_OK;
    json_t *root = th_json_parse(metadata.bytes, (size_t)metadata.count, JSON_ALLOW_NUL, NULL);
    if (!root && errno == ENOMEM)
        return th_out_of_memory(error);
    if (!root)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: cannot read its \"huggingface\" metadata as JSON; save the file again",
                       path);
    const json_t *features = json_object_get(json_object_get(root, "info"), "features");
    for (int64_t i = 0; i < row->child_count; i++) {
        struct column *column = &row->children[i];
        const json_t *feature = json_object_get(features, column->name);
        const char *type = json_string_value(json_object_get(feature, "_type"));
        column->is_class_label = type && strcmp(type, "ClassLabel") == 0;
    }
    json_decref(root);
    return TH_OK;
}

const char *describe_features(th_arena *arena, const struct ArrowSchema *schema)
{
    struct span metadata = find_metadata(schema, "huggingface");
    return metadata.count ? th_arena_printf(arena, "%.*s", (int)metadata.count, metadata.bytes)
                          : NULL;
}

th_status describe_columns(th_arena *arena, const char *path, const struct ArrowSchema *schema,
                           struct column *row, th_error *error)
{
    if (schema->n_children == 0)
        return th_fail(error, TH_BAD_INPUT, "%s: has no columns; check what wrote it", path);
    const char *problem = describe(arena, schema, row);
    if (arena->failed)
        return th_out_of_memory(error);
    if (problem)
        return th_fail(error, TH_BAD_INPUT,
                       "%s: column %lld %s, which cannot be read; save the file without it", path,
                       (long long)row->child_count, problem);
    return mark_class_labels(path, find_metadata(schema, "huggingface"), row, error);
}
