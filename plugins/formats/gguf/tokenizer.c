/* The keys under `tokenizer.`: the tokens, which of them are special, and the chat template. */
#include "turns.h"
#include "vocabulary.h"

#include <ctype.h>
#include <stdlib.h>
#include <trainhost/json.h>

#define KEY "tokenizer.ggml."

struct writer {
    struct vocabulary v;
    struct metadata *m;
    struct turns turns;
    json_t *settings;  /* the tokenizer_config.json */
    bool adds_space;   /* llama.cpp does, before a text and after each added token */
    bool strips_after; /* llama.cpp drops the white space after added tokens */
};

/* ---- White space around added tokens */

/* llama.cpp knows of rstrip only as Phi-3 has it: on all added tokens but three. */
static bool strips_as_phi3(const struct vocabulary *v)
{
    int32_t kept[] = {id_of(v, "<unk>"), id_of(v, "<s>"), id_of(v, "<|endoftext|>")};
    int32_t end = id_of(v, "</s>");
    bool alike = kept[0] >= 0 && kept[1] >= 0 && kept[2] >= 0 && end >= 0 && v->tokens[end].added;
    for (int32_t id = 0; alike && id < v->count; id++)
        alike = !v->tokens[id].added || flag_of(v->tokens[id].added, "rstrip", false) ==
                                            (id != kept[0] && id != kept[1] && id != kept[2]);
    return alike;
}

/* The longest added token that a text starts with, or -1. */
static int32_t added_at(const struct vocabulary *v, const char *text)
{
    const json_t *list = json_object_get(v->definition, "added_tokens");
    const char *longest = "";
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *content = string_of(json_array_get(list, i), "content");
        if (strlen(content) > strlen(longest) && strncmp(text, content, strlen(content)) == 0)
            longest = content;
    }
    return *longest ? id_of(v, longest) : -1;
}

/* The setting of an added token for which llama.cpp would space its neighbours otherwise. */
static const char *spacing_difference(const struct writer *w, const struct token *token,
                                      bool follows_space, const char *after)
{
    bool strips = flag_of(token->added, "rstrip", false);
    enum prefix prefix = w->v.prefix;
    if (flag_of(token->added, "lstrip", false) && follows_space)
        return "lstrip";
    if (strips && !w->strips_after && isspace((unsigned char)*after))
        return "rstrip";
    if (prefix == PREFIX_ALWAYS && flag_of(token->added, "normalized", token->type != CONTROL))
        return "normalized";
    if (!*after || added_at(&w->v, after) >= 0 || w->v.joins_spaces)
        return NULL;
    bool adds =
        prefix == PREFIX_ALWAYS || (prefix == PREFIX_UNLESS_PRESENT && (*after != ' ' || strips));
    return adds != w->adds_space ? "prepend_scheme" : NULL;
}

/* Only a text that spells an added token, or starts with a space, shows these. */
static void tell_of_spacing(const struct writer *w)
{
    const struct vocabulary *v = &w->v;
    bool strips = false;
    for (int64_t id = 0; id < v->count; id++)
        strips |= flag_of(v->tokens[id].added, "lstrip", false) ||
                  (flag_of(v->tokens[id].added, "rstrip", false) && !w->strips_after);
    if (v->prefix == PREFIX_AT_START && !w->adds_space)
        tell_of_difference(v, "a prompt that is not a chat, unless it starts with a space");
    else if (v->prefix != PREFIX_NEVER && v->prefix != PREFIX_ALWAYS && !v->joins_spaces)
        tell_of_difference(v, "a space at the start of a text, or after an added token");
    if (strips)
        tell_of_difference(v, "white space beside an added token that has lstrip or rstrip");
}

/* A difference that shows in the chat template's own text would show in every conversation. */
static th_status choose_spacing(struct writer *w, th_error *error)
{
    const struct vocabulary *v = &w->v;
    const char *prompt = w->turns.sample ? w->turns.sample : "";
    w->strips_after = strips_as_phi3(v);
    w->adds_space =
        v->prefix == PREFIX_AT_START ? added_at(v, prompt) < 0 : v->prefix != PREFIX_NEVER;
    for (const char *at = prompt; *at;) {
        int32_t id = added_at(v, at);
        if (id < 0) {
            at++;
            continue;
        }
        const struct token *token = &v->tokens[id];
        const char *after = at + strlen(token->text);
        const char *setting =
            spacing_difference(w, token, at > prompt && isspace((unsigned char)at[-1]), after);
        if (setting)
            return refuse_tokenizer(v, error,
                                    "it lacks %s, which changes the white space beside \"%s\" in "
                                    "the chat template",
                                    setting, token->text);
        at = after;
    }
    tell_of_spacing(w);
    return TH_OK;
}

/* ---- Tokens */

static void put_tokens(const struct vocabulary *v, struct metadata *m)
{
    put_array(m, KEY "tokens", VALUE_STRING, v->count);
    for (int64_t id = 0; id < v->count; id++)
        add_string(m, v->tokens[id].text, strlen(v->tokens[id].text));
    put_array(m, KEY "token_type", VALUE_INT32, v->count);
    for (int64_t id = 0; id < v->count; id++)
        add_int32(m, (int32_t)v->tokens[id].type);
    if (v->scored)
        put_array(m, KEY "scores", VALUE_FLOAT32, v->count);
    for (int64_t id = 0; v->scored && id < v->count; id++)
        add_float32(m, v->tokens[id].score);
}

/* A merge is a list of two tokens, or one string with a space between them. */
static void put_merges(const struct vocabulary *v, struct metadata *m)
{
    put_array(m, KEY "merges", VALUE_STRING, (int64_t)json_array_size(v->merges));
    for (size_t i = 0; i < json_array_size(v->merges); i++) {
        const json_t *merge = json_array_get(v->merges, i);
        const char *text = json_is_string(merge)
                               ? json_string_value(merge)
                               : th_arena_printf(v->model->arena, "%s %s",
                                                 json_string_value(json_array_get(merge, 0)),
                                                 json_string_value(json_array_get(merge, 1)));
        add_string(m, text, strlen(text));
    }
}

/* The tokenizer has checked that it is base64. */
static void put_charsmap(const char *text, struct metadata *m)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t count = strspn(text, digits);
    uint32_t bits = 0, held = 0;
    put_array(m, KEY "precompiled_charsmap", VALUE_UINT8, (int64_t)(count * 6 / 8));
    for (size_t i = 0; i < count; i++) {
        bits = bits << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
        if ((held += 6) >= 8)
            add_bytes(m, &(uint8_t){(uint8_t)(bits >> (held -= 8))}, 1);
    }
}

/* ---- Special tokens */

static void put_id(const struct writer *w, const char *key, int32_t id)
{
    if (id >= 0 && id < w->v.count)
        put_uint32(w->m, key, id);
}

/* llama.cpp would take some token for the end if none were named. UTF-8 has no byte 0xFF. */
static int32_t token_that_never_comes(const struct vocabulary *v)
{
    if (v->tokenizer->info.has_unknown)
        return v->tokenizer->info.unknown;
    if (v->tokens[v->count - 1].type == UNUSED)
        return (int32_t)v->count - 1;
    return id_of(v, "<0xFF>") >= 0 ? id_of(v, "<0xFF>") : id_of(v, "\u00FF");
}

/* llama.cpp has three keys for the tokens that end generation, and gives the first to the template
 * as eos_token. Ollama's own engine reads the list. */
static void put_stops(const struct writer *w)
{
    static const char *const others[] = {KEY "eot_token_id", KEY "eom_token_id"};
    const th_tokenizer_info *info = &w->v.tokenizer->info;
    int32_t end = id_of(&w->v, info->eos_token);
    if (end < 0)
        end = info->stop_count ? info->stops[0] : token_that_never_comes(&w->v);
    put_id(w, KEY "eos_token_id", end);
    for (int i = 0, used = 0; i < info->stop_count && used < TH_COUNT(others); i++)
        if (info->stops[i] != end)
            put_id(w, others[used++], info->stops[i]);
    if (info->stop_count > 1)
        put_array(w->m, KEY "eos_token_ids", VALUE_INT32, info->stop_count);
    for (int i = 0; info->stop_count > 1 && i < info->stop_count; i++)
        add_int32(w->m, info->stops[i]);
}

static void put_special_tokens(const struct writer *w)
{
    const struct vocabulary *v = &w->v;
    const th_tokenizer_info *info = &v->tokenizer->info;
    th_frame frame = info->frame;
    bool generates = v->model->generates;
    /* Raw bytes have a frame for any model, and only an encoder uses it. */
    const th_instance *instance = v->model->request->built.instance;
    bool framed = !generates && frame.between && !(info->raw_bytes && instance->table->causal);
    int32_t begin = framed ? frame.open : info->begin;
    int32_t close = framed ? frame.separator : !generates && frame.closes ? frame.close : -1;
    put_id(w, KEY "bos_token_id", begin >= 0 ? begin : id_of(v, info->bos_token));
    put_bool(w->m, KEY "add_bos_token", w->turns.sample ? w->turns.begin_bytes > 0 : begin >= 0);
    put_bool(w->m, KEY "add_eos_token", close >= 0);
    if (close >= 0)
        put_id(w, KEY "eos_token_id", close);
    else
        put_stops(w);
    put_id(w, KEY "seperator_token_id", framed ? frame.separator : -1); /* so llama.cpp spells it */
    put_id(w, KEY "mask_token_id", framed ? frame.mask : -1);
    put_id(w, KEY "unknown_token_id",
           info->has_unknown ? info->unknown : id_of(v, string_of(w->settings, "unk_token")));
    put_id(w, KEY "padding_token_id", id_of(v, string_of(w->settings, "pad_token")));
}

/* ---- Chat templates */

/* llama.cpp does not know the variables that the model was trained with, so the template gets
 * them as defaults. Jinja drops the line break after each. */
static th_status put_template(const struct writer *w, const char *key, const char *source,
                              th_error *error)
{
    th_arena *arena = w->v.model->arena;
    json_t *variables = json_loads(w->turns.format.variables, JSON_ALLOW_NUL, NULL), *value;
    const char *name, *defaults = "";
    bool failed = !variables;
    json_object_foreach (variables, name, value) {
        if (!*name || !strstr(source, name))
            continue;
        char *text = th_json_text(value, JSON_ENCODE_ANY);
        failed |= !text;
        defaults = th_arena_printf(
            arena, "%s{%% if %s is not defined %%}{%% set %s = %s %%}{%% endif %%}\n", defaults,
            name, name, text && !json_is_null(value) ? text : "none");
        free(text);
    }
    json_decref(variables);
    put_string(w->m, key, th_arena_printf(arena, "%s%s", defaults, source));
    return failed ? th_out_of_memory(error) : TH_OK;
}

static th_status put_all(struct writer *w, th_error *error)
{
    struct vocabulary *v = &w->v;
    const th_tokenizer_info *info = &v->tokenizer->info;
    if (!(w->settings = json_loads(info->settings ? info->settings : "{}", JSON_ALLOW_NUL, NULL)))
        return th_out_of_memory(error);
    if (flag_of(w->settings, "split_special_tokens", false))
        return refuse_tokenizer(v, error, "it has no split_special_tokens");
    TH_TRY(vocabulary_read(v, error));
    TH_TRY(choose_algorithm(v, error));
    TH_TRY(find_turns(v->model, &w->turns, error));
    TH_TRY(choose_spacing(w, error));
    TH_TRY(vocabulary_complete(v, error));

    /* llama.cpp strips if the name has "phi3" in it, so the user's own name for the file won't do.
     */
    put_string(w->m, "general.name", w->strips_after ? "trainhost phi3" : "trainhost");
    put_string(w->m, KEY "model", v->algorithm);
    put_string(w->m, KEY "pre", v->splitting ? v->splitting : "default");
    put_tokens(v, w->m);
    if (v->splitting)
        put_merges(v, w->m);
    if (v->charsmap)
        put_charsmap(v->charsmap, w->m);
    put_bool(w->m, KEY "add_space_prefix", w->adds_space);
    put_bool(w->m, KEY "remove_extra_whitespaces", v->joins_spaces);
    put_special_tokens(w);
    if (w->turns.format.source)
        TH_TRY(put_template(w, "tokenizer.chat_template", w->turns.format.source, error));
    if (w->turns.format.source && info->tool_template)
        TH_TRY(put_template(w, "tokenizer.chat_template.tool_use", info->tool_template, error));
    return TH_OK;
}

th_status put_tokenizer(const struct exported *model, struct metadata *m, th_error *error)
{
    struct writer w = {{model, model->request->tokenizer}, m};
    if (!w.v.tokenizer) {
        model->host->log(TH_WARNING,
                         "The checkpoint has no tokenizer, so the file takes only token "
                         "ids, and has no Modelfile; --tokenizer adds one");
        put_string(m, KEY "model", "none");
        return TH_OK;
    }
    th_status status = put_all(&w, error);
    vocabulary_free(&w.v);
    json_decref(w.settings);
    return status;
}
