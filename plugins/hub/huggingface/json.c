/* A JSON file as a tree of params. The YAML reader would refuse the escapes in which Python writes
 * an emoji, and a classifier's thousands of labels. */
#include "huggingface.h"

#include <jansson.h>
#include <trainhost/json.h>

static th_config *scalar_of(th_arena *arena, const json_t *json, const char *path)
{
    if (json_is_string(json))
        return th_config_new(arena, TH_STRING, json_string_value(json), path);
    th_config *node =
        json_is_integer(json)
            ? th_config_putf(arena, NULL, NULL, "%lld", (long long)json_integer_value(json))
            : th_config_putf(arena, NULL, NULL, "%s",
                             json_is_real(json)   ? th_number_text(json_real_value(json)).text
                             : json_is_null(json) ? "null"
                             : json_is_true(json) ? "true"
                                                  : "false");
    if (node)
        node->file = path;
    return node;
}

static th_config *node_of(th_arena *arena, json_t *json, const char *path)
{
    if (!json_is_array(json) && !json_is_object(json))
        return scalar_of(arena, json, path);
    th_config *node = th_config_new(arena, json_is_array(json) ? TH_LIST : TH_MAP, NULL, path);
    if (!node)
        return NULL;
    /* th_config_put would walk the children for each new one. */
    th_config **end = &node->first;
    void *entry = json_object_iter(json);
    for (size_t i = 0; entry || i < json_array_size(json); i++) {
        if (!(*end = node_of(arena, entry ? json_object_iter_value(entry) : json_array_get(json, i),
                             path)))
            break;
        (*end)->parent = node;
        (*end)->key = entry ? th_arena_printf(arena, "%s", json_object_iter_key(entry)) : NULL;
        end = &(*end)->next;
        entry = json_object_iter_next(json, entry);
    }
    return node;
}

th_status config_read(th_arena *arena, const char *path, th_config **config, th_error *error)
{
    json_t *root;
    TH_TRY(th_json_read(path, &root, error));
    *config = node_of(arena, root, path);
    json_decref(root);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}

th_status tokenizer_config_read(th_arena *arena, const char *folder, th_config **config,
                                th_error *error)
{
    const char *path = th_arena_printf(arena, "%s/tokenizer_config.json", folder);
    *config = NULL;
    if (!th_path_exists(path))
        return TH_OK;
    json_t *root = json_load_file(path, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    if (!root) /* this allows a byte-order mark, and words any fault */
        return config_read(arena, path, config, error);
    *config = node_of(arena, root, path);
    json_decref(root);
    return arena->failed ? th_out_of_memory(error) : TH_OK;
}
