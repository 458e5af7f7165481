/* Plain text for a language model. Sample i is tokens i*S to i*S+S: the first S are the inputs, and
 * the last S the labels. A token is a byte, so the files themselves are the token stream. */
#include "corpus.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/data.h>
#include <xxhash.h>

enum { INPUTS, MASK, LABELS, FIELDS };
enum { PIECE_BYTES = 1 << 16 };

struct th_dataset {
    const th_host *host;
    th_data_request request;

    th_subset subset;
    struct corpus corpus;
    int numbers[FIELDS];
    int64_t length;
};

static const th_key keys[] = {
    {"data_dir", TH_STRING | TH_LIST, TH_KEY_REQUIRED,
     .help = "Files, or folders of them, joined in order with nothing between."},
    {"data_subset", TH_STRING, .help = "Stretches of the text, such as 0.0-0.9."},
    {"tokenizer", TH_STRING, 0, "bytes", "Ids 0 to 255.", .choices = "bytes"},
    {0},
};

static void destroy(th_dataset *dataset)
{
    corpus_close(&dataset->corpus);
    free(dataset);
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    th_dataset *d = *dataset = calloc(1, sizeof *d);
    if (!d)
        return th_out_of_memory(error);
    d->host = host;
    d->request = *request;
    th_use_tokenizer(host, request, model_defaults, error);
    if (th_subset_read(d->request.params, &d->subset, error) != TH_OK || error->status != TH_OK)
        destroy(d);
    return error->status;
}

/* Up to `*bytes` of the subset from `index`; fewer at a gap. `offset` gets their place. */
static th_status read_piece(const th_dataset *d, int64_t index, int64_t *bytes, char *piece,
                            int64_t *offset, th_error *error)
{
    int64_t run;
    *offset = th_subset_item(&d->subset, d->corpus.bytes, index, &run);
    *bytes = th_min(th_min(*bytes, run), PIECE_BYTES);
    return corpus_read(&d->corpus, *offset, *bytes, piece, error);
}

static th_status check_ids(th_dataset *d, const char *piece, int64_t bytes, int64_t offset,
                           int64_t limit, th_error *error)
{
    for (int64_t i = 0; limit <= UINT8_MAX && i < bytes; i++)
        if ((unsigned char)piece[i] >= limit)
            return th_fail(error, TH_BAD_INPUT,
                           "%s: token id %d is past the model's vocabulary of %lld; set "
                           "model.vocab_size to 256, or leave it out",
                           corpus_place(&d->corpus, offset + i), (unsigned char)piece[i],
                           (long long)limit);
    return TH_OK;
}

/* One pass over the text, for its fingerprint and for ids that the model lacks. */
static th_status scan(th_dataset *d, int64_t tokens, int64_t limit, XXH3_state_t *hash,
                      th_error *error)
{
    char piece[PIECE_BYTES];
    bool warned = false;
    for (int64_t done = 0, bytes, offset; done < tokens; done += bytes) {
        bytes = tokens - done;
        TH_TRY(read_piece(d, done, &bytes, piece, &offset, error));
        TH_TRY(check_ids(d, piece, bytes, offset, limit, error));
        XXH3_64bits_update(hash, piece, (size_t)bytes);
        const char *nul = warned ? NULL : memchr(piece, 0, (size_t)bytes);
        if (nul)
            d->host->log(TH_WARNING,
                         "%s: has a NUL byte, so it may not be text; it is used as it is",
                         corpus_place(&d->corpus, offset + (nul - piece)));
        warned |= nul != NULL;
    }
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_field wanted[FIELDS] = {
        {"input_ids", TH_ROLE_IDS}, {"attention_mask", TH_ROLE_WEIGHTS}, {"labels", TH_ROLE_IDS}};
    TH_TRY(
        th_match_fields(d->request.params, fields, field_count, wanted, FIELDS, d->numbers, error));
    d->length = th_elements(fields[0].shape);
    for (int f = 1; f < FIELDS; f++)
        if (th_elements(fields[f].shape) != d->length)
            return th_config_fail(
                error, d->request.params, "data_processor",
                "the model's fields differ in length; choose another data_processor");
    TH_TRY(corpus_open(&d->corpus, &d->request, error));
    int64_t tokens = th_subset_size(&d->subset, d->corpus.bytes);
    if (tokens <= d->length)
        return th_config_fail(
            error, d->request.params, "data_dir",
            "%s gives %lld tokens, too few for one batch: a sample alone takes %lld; "
            "give it more text, or lower max_sequence_length",
            d->corpus.count == 1 ? d->corpus.files[0].path : "the text", (long long)tokens,
            (long long)d->length + 1);
    info->samples = (tokens - 1) / d->length;

    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return th_out_of_memory(error);
    XXH3_64bits_reset(hash);
    th_status status = scan(d, tokens, fields[d->numbers[INPUTS]].limit, hash, error);
    info->fingerprint = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return status;
}

static th_status read_tokens(const th_dataset *d, int64_t first, int64_t count, int32_t *ids,
                             th_error *error)
{
    char piece[PIECE_BYTES];
    for (int64_t done = 0, bytes, offset; done < count; done += bytes) {
        bytes = count - done;
        TH_TRY(read_piece(d, first + done, &bytes, piece, &offset, error));
        for (int64_t i = 0; i < bytes; i++)
            ids[done + i] = (unsigned char)piece[i];
    }
    return TH_OK;
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    float *mask = buffers[d->numbers[MASK]];
    for (int64_t i = 0; i < d->length; i++)
        mask[i] = 1;
    TH_TRY(read_tokens(d, index * d->length, d->length, buffers[d->numbers[INPUTS]], error));
    return read_tokens(d, index * d->length + 1, d->length, buffers[d->numbers[LABELS]], error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "TextDataProcessor",
         .summary = "Plain text, as it is, for a language model.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
