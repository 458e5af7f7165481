/* The tokens of a tokenizer.json, by id. */
#include "vocabulary.h"

#include <errno.h>
#include <stdlib.h>

th_status refuse_tokenizer(const struct vocabulary *v, th_error *error, const char *format, ...)
{
    char cause[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return th_fail(error, TH_BAD_INPUT,
                   "%s: llama.cpp would give other token ids than this tokenizer: %s; export to a "
                   "folder instead, or train with another tokenizer",
                   v->tokenizer->origin, cause);
}

void tell_of_difference(const struct vocabulary *v, const char *difference)
{
    v->model->host->log(TH_INFO, "llama.cpp's token ids can differ for %s", difference);
}

int32_t id_of(const struct vocabulary *v, const char *text)
{
    const json_t *id = text ? json_object_get(v->ids, text) : NULL;
    return id && json_integer_value(id) < v->count ? (int32_t)json_integer_value(id) : -1;
}

/* Neither Jansson's keys nor llama.cpp's tokens can hold a NUL, so a noncharacter stands for it. */
static th_status parse(struct vocabulary *v, th_error *error)
{
    char *text = strdup(v->tokenizer->info.definition);
    json_error_t problem;
    if (!text)
        return th_out_of_memory(error);
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strncmp(at + 1, "u0000", 5) == 0)
            memset(at + 2, 'f', 4);
    errno = 0;
    v->definition = json_loads(text, 0, &problem);
    bool lacks_memory = errno == ENOMEM;
    free(text);
    if (v->definition)
        return TH_OK;
    return lacks_memory ? th_out_of_memory(error)
                        : refuse_tokenizer(v, error, "its JSON has %s", problem.text);
}

/* Some models have no rows for their last added tokens, which stand for images. */
static th_status take(struct vocabulary *v, int64_t id, struct token token, th_error *error)
{
    if (!token.text || id < 0 || (id >= v->count && !token.added))
        return th_fail(error, TH_BAD_INPUT,
                       "%s: has the token id %lld, and the model has only %lld; give the model's "
                       "own as --tokenizer",
                       v->tokenizer->origin, (long long)id, (long long)v->count);
    if (id < v->count)
        v->tokens[id] = token;
    return json_object_set_new(v->ids, token.text, json_integer(id)) == 0 ? TH_OK
                                                                          : th_out_of_memory(error);
}

static th_status read_model(struct vocabulary *v, json_t *listed, th_error *error)
{
    const char *text;
    json_t *id;
    json_object_foreach (listed, text, id)
        TH_TRY(take(v, (int64_t)json_number_value(id), (struct token){text, NORMAL}, error));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *pair = json_array_get(listed, i);
        struct token token = {json_string_value(json_array_get(pair, 0)), NORMAL,
                              json_number_value(json_array_get(pair, 1))};
        TH_TRY(take(v, (int64_t)i, token, error));
    }
    return TH_OK;
}

/* As in `tokenizers`, the id that the file gives does not count: a new token takes the next. */
static th_status read_added(struct vocabulary *v, int64_t next, th_error *error)
{
    const json_t *list = json_object_get(v->definition, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        struct token token = {string_of(entry, "content"),
                              flag_of(entry, "special", false) ? CONTROL : USER_DEFINED,
                              .added = entry};
        const json_t *known = json_object_get(v->ids, token.text);
        if (*token.text)
            TH_TRY(take(v, known ? json_integer_value(known) : next++, token, error));
    }
    return TH_OK;
}

th_status vocabulary_read(struct vocabulary *v, th_error *error)
{
    if (!v->tokenizer->info.definition)
        return refuse_tokenizer(v, error, "the plugin %s describes it in no tokenizer.json",
                                v->tokenizer->table->plugin.name);
    v->count = v->model->vocabulary;
    v->tokens = th_arena_alloc(v->model->arena, (size_t)v->count * sizeof *v->tokens);
    if (!v->tokens || !(v->ids = json_object()))
        return th_out_of_memory(error);
    TH_TRY(parse(v, error));
    json_t *listed = json_object_get(json_object_get(v->definition, "model"), "vocab");
    TH_TRY(read_model(v, listed, error));
    return read_added(v, (int64_t)(json_object_size(listed) + json_array_size(listed)), error);
}

/* Of two ids with one text, the tokenizer gives the later. */
th_status vocabulary_complete(struct vocabulary *v, th_error *error)
{
    th_arena *arena = v->model->arena;
    json_t *seen = json_object();
    int failed = 0;
    for (int64_t id = v->count - 1; id >= 0; id--) {
        struct token *token = &v->tokens[id];
        if (!token->text || !*token->text || json_object_get(seen, token->text))
            token->text = NULL;
        else
            failed |= json_object_set_new(seen, token->text, json_null());
    }
    for (int64_t id = 0; id < v->count; id++) {
        if (v->tokens[id].text)
            continue;
        const char *text = th_arena_printf(arena, "[PAD%lld]", (long long)id);
        while (json_object_get(seen, text))
            text = th_arena_printf(arena, "%s_", text);
        v->tokens[id] = (struct token){text, UNUSED, -1e9};
    }
    json_decref(seen);
    return failed || arena->failed ? th_out_of_memory(error) : TH_OK;
}

void vocabulary_free(struct vocabulary *v)
{
    json_decref(v->definition);
    json_decref(v->ids);
}
