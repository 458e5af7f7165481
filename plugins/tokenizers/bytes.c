/* The simplest tokenizer: each byte is its own id. NUL ends a document, and an encoder's special
 * tokens are ASCII's STX, ETX and SUB. */
#include <jansson.h>
#include <stdlib.h>
#include <trainhost/tokenizer.h>

#define SETTINGS "{\"eos_token\":\"\\u0000\",\"mask_token\":\"\\u001a\",\"pad_token\":\"\\u0000\"}"

enum { BYTES = 256, ASCII = 128 };

struct th_tokenizer {
    unsigned char bytes[BYTES];
    th_arena arena;
};

/* The same as a BPE without merges: ASCII is in the vocabulary, and the rest falls back to bytes.
 */
static const char *definition(th_arena *arena)
{
    const char *vocabulary = "";
    for (int id = 0; id < BYTES; id++)
        vocabulary =
            th_arena_printf(arena, id < ASCII ? "%s%s\"\\u%04x\":%d" : "%s%s\"<0x%02X>\":%d",
                            vocabulary, id ? "," : "", id, id);
    return th_arena_printf(
        arena,
        "{\"version\":\"1.0\",\"added_tokens\":[],\"decoder\":{\"type\":\"Sequence\",\"decoders\":"
        "[{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}]},\"model\":{\"type\":\"BPE\","
        "\"byte_fallback\":true,\"merges\":[],\"vocab\":{%s}}}",
        vocabulary);
}

/* Training adds a chat template, and NUL as a stop if the data had documents. */
static void read_settings(th_arena *arena, const char *text, th_tokenizer_info *info)
{
    json_t *settings = json_loads(text, JSON_ALLOW_NUL, NULL);
    const char *template = json_string_value(json_object_get(settings, "chat_template"));
    const json_t *stops = json_object_get(settings, "stop_token_ids");
    info->settings = th_arena_printf(arena, "%s", text);
    info->chat_template = template ? th_arena_printf(arena, "%s", template) : NULL;
    info->stop_count = (int)th_min(TH_MAX_STOPS, (int64_t)json_array_size(stops));
    for (int i = 0; i < info->stop_count; i++)
        info->stops[i] = (int32_t)json_integer_value(json_array_get(stops, (size_t)i));
    json_decref(settings);
}

static void destroy(th_tokenizer *tokenizer)
{
    th_arena_free(&tokenizer->arena);
    free(tokenizer);
}

static th_status create(const th_host *host, const th_tokenizer_source *source,
                        th_tokenizer **tokenizer, th_tokenizer_info *info, th_error *error)
{
    (void)host;
    th_tokenizer *t = *tokenizer = calloc(1, sizeof *t);
    if (!t)
        return th_out_of_memory(error);
    for (int id = 0; id < BYTES; id++)
        t->bytes[id] = (unsigned char)id;
    *info = (th_tokenizer_info){
        BYTES,    .raw_bytes = true,         .begin = -1,
        .end = 0, .frame = {2, 3, 1, 1, 26}, .definition = definition(&t->arena)};
    read_settings(&t->arena, source->settings ? source->settings : SETTINGS, info);
    if (!t->arena.failed)
        return TH_OK;
    destroy(t);
    return th_out_of_memory(error);
}

static th_status encode(const th_tokenizer *tokenizer, const char *text, int64_t bytes,
                        unsigned flags, th_ids *ids, th_error *error)
{
    (void)tokenizer, (void)flags;
    if (!th_ids_reserve(ids, bytes))
        return th_out_of_memory(error);
    for (int64_t i = 0; i < bytes; i++)
        ids->items[ids->count + i] = (unsigned char)text[i];
    ids->count += bytes;
    return TH_OK;
}

static th_status locate(const th_tokenizer *tokenizer, const char *text, int64_t bytes, th_ids *ids,
                        th_ids *offsets, th_error *error)
{
    if (!th_ids_reserve(offsets, 2 * bytes))
        return th_out_of_memory(error);
    for (int32_t first = 0, end = 1; first < bytes; first = end++) {
        while (end < bytes && (text[end] & 0xC0) == 0x80)
            end++;
        for (int32_t i = first; i < end; i++) {
            offsets->items[offsets->count++] = first;
            offsets->items[offsets->count++] = end;
        }
    }
    return encode(tokenizer, text, bytes, 0, ids, error);
}

static const char *decode(const th_tokenizer *tokenizer, int32_t id, int64_t *bytes)
{
    *bytes = id >= 0 && id < BYTES;
    return (const char *)&tokenizer->bytes[*bytes ? id : 0];
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"default", NULL};
    static const th_tokenizer_table table = {
        {TH_PLUGIN_HEADER(th_tokenizer_table, TH_PLUGIN_TOKENIZER), .name = "bytes",
         .summary = "Ids 0 to 255.", .aliases = aliases},
        .create = create,
        .destroy = destroy,
        .encode = encode,
        .decode = decode,
        .locate = locate,
    };
    return &table.plugin;
}
