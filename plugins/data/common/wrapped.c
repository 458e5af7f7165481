/* Telling a whole table from a row that has nested values. */
#include "wrapped.h"

#include <ctype.h>
#include <string.h>

#define WRAPPER_PATTERN "@(data|rows|records|items|examples|samples|instances|results|train)"

static bool is_numbered(json_t *object)
{
    void *first = json_object_iter(object);
    return first && isdigit((unsigned char)*json_object_iter_key(first));
}

/* A list of objects is left out, since it may be a chat's messages. So may a lone list of texts. */
static bool is_column(json_t *table, const char *key, json_t *value)
{
    const json_t *first = json_array_get(value, 0);
    if (json_is_object(value))
        return is_numbered(value) || is_numbered(table);
    return first && !json_is_object(first) &&
           (json_object_size(table) > 1 || json_is_array(first) || strcmp(key, "text") == 0);
}

static bool is_by_columns(json_t *object)
{
    const char *key;
    json_t *value;
    size_t length = json_array_size(json_object_iter_value(json_object_iter(object)));
    json_object_foreach (object, key, value)
        if (!is_column(object, key, value) || json_array_size(value) != length)
            return false;
    return json_object_size(object) > 0;
}

/* The key of the list of rows, or null. */
static const char *find_wrapper(json_t *object, struct names ours)
{
    const char *key;
    json_t *value;
    for (int i = 0; i < ours.count; i++)
        if (row_get(object, ours.items[i]))
            return NULL;
    json_object_foreach (object, key, value)
        if (is_named(key, WRAPPER_PATTERN) && json_is_object(json_array_get(value, 0)))
            return key;
    return NULL;
}

/* Whether `columns` takes its value from inside this one, or takes these as a chat's messages. */
static bool is_reached_into(const th_config *params, json_t *object)
{
    const th_config *map = th_config_get(params, "columns");
    for (const th_config *entry = map && map->type == TH_MAP ? map->first : NULL; entry;
         entry = entry->next) {
        json_t *value = mapping_source(object, th_config_first(entry));
        if (json_is_string(value) || json_is_object(json_array_get(value, 0)))
            return true;
    }
    return false;
}

/* A tagger's row is itself lists of one length: the words, and their tags. */
static bool is_tagged_sentence(json_t *object, struct names ours)
{
    for (int i = 0; i < ours.count; i++)
        if (strcmp(ours.items[i], "tokens") == 0)
            return json_is_string(json_array_get(row_get(object, "tokens"), 0));
    return false;
}

th_status refuse_wrapped(const struct row_format *f, json_t *object, th_error *error)
{
    if (is_reached_into(f->request->request->params, object) ||
        is_tagged_sentence(object, f->request->ours))
        return TH_OK;
    bool split = json_is_array(json_object_get(object, "columns")) &&
                 json_is_array(json_array_get(json_object_get(object, "data"), 0));
    if (split || is_by_columns(object))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: is one JSON object that holds a whole table, not an object for each "
                       "row; save it with pandas' to_json(orient=\"records\")",
                       f->path);
    const char *key = find_wrapper(object, f->request->ours);
    return key ? th_fail(error, TH_BAD_INPUT,
                         "%s: is one JSON object with its rows under \"%s\"; take them out, as "
                         "with jq .%s",
                         f->path, key, key)
               : TH_OK;
}
