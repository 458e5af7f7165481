/* A prompt's tokens, and the tools that it offers. */
#include <jansson.h>
#include <string.h>
#include <trainhost/json.h>
#include <trainhost/prompting.h>

/* The start token stands once, even if the prompt spells it. An empty prompt stands for the start
 * of a document, or else of a line. */
th_status th_encode_prompt(const th_open_tokenizer *tokenizer, const char *text, int64_t bytes,
                           bool rendered, th_ids *ids, th_error *error)
{
    const th_tokenizer_info *info = &tokenizer->info;
    if (!info->raw_bytes && th_utf8_length(text, bytes) < bytes)
        return th_fail(error, TH_BAD_INPUT,
                       "the prompt is not UTF-8; convert it with iconv -t UTF-8");
    ids->count = 0;
    TH_TRY(tokenizer->table->encode(tokenizer->handle, text, bytes, 0, ids, error));
    int32_t first =
        info->begin < 0 && !bytes && info->stop_count > 0 ? info->stops[0] : info->begin;
    if (!rendered && first >= 0 && (ids->count == 0 || ids->items[0] != first)) {
        if (!th_ids_reserve(ids, 1))
            return th_out_of_memory(error);
        memmove(ids->items + 1, ids->items, (size_t)ids->count++ * sizeof *ids->items);
        ids->items[0] = first;
    }
    return ids->count > 0 ? TH_OK
                          : tokenizer->table->encode(tokenizer->handle, "\n", 1, 0, ids, error);
}

/* OpenAI's form has the function inside, and the older one is the function itself. */
static const char *name_of(const json_t *tool)
{
    const json_t *function = json_object_get(tool, "function");
    return json_string_value(json_object_get(function ? function : tool, "name"));
}

const char *th_first_tool(const json_t *tools)
{
    return name_of(json_array_get(tools, 0));
}

static bool are_tools(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!name_of(json_array_get(list, i)))
            return false;
    return json_array_size(list) > 0;
}

th_status th_read_tools(const char *path, json_t **tools, th_error *error)
{
    json_t *root;
    *tools = NULL;
    TH_TRY(th_json_read(path, &root, error));
    json_t *list = json_is_object(root) ? json_object_get(root, "tools") : root;
    *tools = are_tools(list) ? json_incref(list) : NULL;
    json_decref(root);
    if (*tools)
        return TH_OK;
    return th_fail(error, TH_BAD_INPUT,
                   "%s: expected a list of tools, each like {\"type\": \"function\", \"function\": "
                   "{\"name\": ..., \"parameters\": ...}}",
                   path);
}
