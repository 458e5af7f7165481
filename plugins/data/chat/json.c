/* Reading and making a row's values. A lack of memory is noted in the dialog, and checked once. */
#include "dialog.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>

json_t *own(struct dialog *d, json_t *value)
{
    if (json_array_append_new(d->owned, value) == 0)
        return value;
    d->arena.failed = true;
    return NULL;
}

void put(struct dialog *d, json_t *object, const char *key, json_t *value)
{
    d->arena.failed |= json_object_set_nocheck(object, key, value) != 0;
}

void add(struct dialog *d, json_t *list, json_t *value)
{
    d->arena.failed |= json_array_append(list, value) != 0;
}

json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool is_absent(const json_t *value)
{
    static const char *const words[] = {"null", "None", "nan", "NaN", "NA", "#N/A"};
    for (int i = 0; json_is_string(value) && i < TH_COUNT(words); i++)
        if (strcmp(json_string_value(value), words[i]) == 0)
            return true;
    return value_is_blank(value);
}

/* Some files have been through a JSON writer twice, so their string holds another string. */
static json_t *unquoted(struct dialog *d, json_t *value)
{
    const char *text = json_string_value(value);
    if (!text || text[0] != '"' || (text[1] != '{' && text[1] != '['))
        return value;
    json_t *inner = th_json_parse(text, strlen(text), JSON_DECODE_ANY, NULL);
    return inner || errno == ENOMEM ? own(d, inner) : value;
}

json_t *parsed(struct dialog *d, json_t *value)
{
    json_t *held;
    th_error problem = {0};
    d->arena.failed |= value_parse(unquoted(d, value), &held, &problem) != TH_OK;
    return held ? own(d, held) : value;
}

static json_t *transposed(struct dialog *d, json_t *lists)
{
    size_t count = json_array_size(json_object_iter_value(json_object_iter(lists)));
    const char *key;
    json_t *list;
    json_object_foreach (lists, key, list)
        if (!json_is_array(list) || json_array_size(list) != count)
            return NULL;
    json_t *objects = own(d, json_array());
    for (size_t i = 0; i < count; i++) {
        json_t *object = own(d, json_object());
        json_object_foreach (lists, key, list)
            put(d, object, key, json_array_get(list, i));
        add(d, objects, object);
    }
    return objects;
}

json_t *as_list(struct dialog *d, json_t *value)
{
    value = parsed(d, value);
    return json_is_array(value) ? value : json_is_object(value) ? transposed(d, value) : NULL;
}

json_t *as_text(struct dialog *d, json_t *value)
{
    if (json_is_string(value) || json_is_array(value) || json_is_object(value))
        return json_is_string(value) ? value : NULL;
    return own(d, json_string(value_text(&d->arena, value)));
}

/* Jansson would write 0.1 as 0.10000000000000001. */
json_t *as_json_text(struct dialog *d, json_t *value)
{
    th_conversation made;
    th_error problem = {0};
    char *json = th_json_text(own(d, json_pack("{s:O}", "value", value)), JSON_COMPACT);
    th_status status =
        json ? th_chat_render(d->format->printer, json, true, &d->arena, &made, &problem)
             : TH_FAILED;
    free(json);
    return own(d, status == TH_OK ? json_stringn(made.text, (size_t)made.bytes) : NULL);
}

json_t *joined(struct dialog *d, const json_t *texts, const char *separator)
{
    size_t bytes = 0, count = json_array_size(texts);
    if (count == 1)
        return json_array_get(texts, 0);
    for (size_t i = 0; i < count; i++)
        bytes += json_string_length(json_array_get(texts, i)) + strlen(separator);
    char *all = th_arena_alloc(&d->arena, bytes + 1), *end = all;
    for (size_t i = 0; all && i < count; i++) {
        const json_t *text = json_array_get(texts, i);
        end = mempcpy(i ? stpcpy(end, separator) : end, json_string_value(text),
                      json_string_length(text));
    }
    return own(d, json_stringn_nocheck(all, (size_t)(end - all)));
}

int truth_of(const json_t *value)
{
    static const char *const words[] = {"false", "true", "0", "1", "0.0", "1.0"};
    if (json_is_boolean(value))
        return json_is_true(value);
    if (json_is_number(value))
        return json_number_value(value) == 0 ? 0 : json_number_value(value) == 1 ? 1 : -1;
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    text += strspn(text, " ");
    for (int i = 0; i < TH_COUNT(words); i++) {
        size_t bytes = strlen(words[i]);
        if (strncasecmp(text, words[i], bytes) == 0 && !text[bytes + strspn(text + bytes, " ")])
            return i % 2;
    }
    return -1;
}

void remove_padding(struct dialog *d, json_t *value)
{
    const char *key;
    json_t *item;
    void *next;
    if (!d->pads)
        return;
    for (size_t i = 0; i < json_array_size(value); i++)
        remove_padding(d, json_array_get(value, i));
    json_object_foreach_safe(value, next, key, item)
    {
        if (json_is_null(item))
            json_object_del(value, key);
        else
            remove_padding(d, item);
    }
}
