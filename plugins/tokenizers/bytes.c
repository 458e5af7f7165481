/* The simplest tokenizer: each byte is its own id. */
#include <stdlib.h>
#include <trainhost/tokenizer.h>

enum { BYTES = 256 };

struct th_tokenizer {
    unsigned char bytes[BYTES];
};

static th_status create(const th_host *host, th_tokenizer **tokenizer, th_error *error)
{
    (void)host;
    if (!(*tokenizer = malloc(sizeof **tokenizer)))
        return th_out_of_memory(error);
    for (int id = 0; id < BYTES; id++)
        (*tokenizer)->bytes[id] = (unsigned char)id;
    return TH_OK;
}

static void destroy(th_tokenizer *tokenizer)
{
    free(tokenizer);
}

static int64_t vocab_size(const th_tokenizer *tokenizer)
{
    (void)tokenizer;
    return BYTES;
}

static int64_t encode(const th_tokenizer *tokenizer, const char *text, int64_t bytes, int32_t *ids)
{
    (void)tokenizer;
    for (int64_t i = 0; i < bytes; i++)
        ids[i] = (unsigned char)text[i];
    return bytes;
}

static const char *decode(const th_tokenizer *tokenizer, int32_t id, int64_t *bytes)
{
    *bytes = 1;
    return (const char *)&tokenizer->bytes[id];
}

const th_plugin *trainhost_plugin(void)
{
    static const char *const aliases[] = {"default", NULL};
    static const th_tokenizer_table table = {
        {TH_PLUGIN_HEADER(th_tokenizer_table, TH_PLUGIN_TOKENIZER), .name = "bytes",
         .summary = "Ids 0 to 255.", .aliases = aliases},
        .create = create,
        .destroy = destroy,
        .vocab_size = vocab_size,
        .encode = encode,
        .decode = decode,
    };
    return &table.plugin;
}
