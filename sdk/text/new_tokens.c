/* Adding special tokens to a tokenizer, as add_special_tokens does in transformers. */
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/json.h>
#include <trainhost/private/tokenizers.h>

static bool is_added(const json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *content =
            json_string_value(json_object_get(json_array_get(list, i), "content"));
        if (content && strcmp(content, text) == 0)
            return true;
    }
    return false;
}

/* A text that is in the vocabulary keeps its id. False if memory has run out. */
static bool add_tokens(json_t *definition, const th_config *tokens, int64_t next_id, bool *changed)
{
    const json_t *vocabulary = json_object_get(json_object_get(definition, "model"), "vocab");
    if (!json_is_array(json_object_get(definition, "added_tokens")) &&
        json_object_set_new(definition, "added_tokens", json_array()) != 0)
        return false;
    json_t *list = json_object_get(definition, "added_tokens");
    for (const th_config *token = th_config_first(tokens); token;
         token = th_config_next(tokens, token)) {
        if (is_added(list, token->text))
            continue;
        const json_t *known = json_object_get(vocabulary, token->text);
        json_t *entry =
            json_pack("{sI ss sb sb sb sb sb}", "id", known ? json_integer_value(known) : next_id++,
                      "content", token->text, "single_word", false, "lstrip", false, "rstrip",
                      false, "normalized", false, "special", true);
        if (json_array_append_new(list, entry) != 0)
            return false;
        *changed = true;
    }
    return true;
}

static th_status check_tokens(const th_config *tokens, const th_open_tokenizer *tokenizer,
                              th_error *error)
{
    if (tokenizer->info.raw_bytes || !tokenizer->info.definition)
        return th_config_fail(error, tokens, NULL,
                              "the tokenizer %s takes none; give a tokenizer.json, or leave the "
                              "key out",
                              tokenizer->table->plugin.name);
    for (const th_config *token = th_config_first(tokens); token;
         token = th_config_next(tokens, token))
        if (token->type & (TH_NULL | TH_LIST | TH_MAP) || !token->text || !*token->text ||
            th_utf8_length(token->text, (int64_t)strlen(token->text)) !=
                (int64_t)strlen(token->text))
            return th_config_fail(error, tokens, NULL,
                                  "expected texts, as in [\"<|im_start|>\", \"<|im_end|>\"]");
    return TH_OK;
}

th_status th_tokenizer_with_tokens(th_tokenizers *all, const th_config *tokens,
                                   const th_open_tokenizer **tokenizer, th_error *error)
{
    const th_open_tokenizer *old = *tokenizer;
    bool changed = false;
    TH_TRY(check_tokens(tokens, old, error));
    json_t *definition = json_loads(old->info.definition, JSON_ALLOW_NUL, NULL);
    bool added = definition && add_tokens(definition, tokens, old->info.vocab_size, &changed);
    char *text = added && changed ? th_json_text(definition, JSON_COMPACT) : NULL;
    json_decref(definition);
    if (added && !changed)
        return TH_OK;
    if (!text)
        return th_out_of_memory(error);
    th_tokenizer_source source = {old->origin, text, old->info.settings};
    th_status status =
        tokenizer_create(all, &old->table->plugin, source,
                         th_path_of("%s with new_tokens", old->origin).text, tokenizer, error);
    free(text);
    int64_t first = old->info.vocab_size, count = (*tokenizer)->info.vocab_size - first;
    th_path note = th_path_of("%lld %lld", (long long)first, (long long)count);
    return status != TH_OK || count == 0
               ? status
               : all->host->keep_asset(TH_NEW_TOKENS_ASSET, note.text, strlen(note.text), error);
}
