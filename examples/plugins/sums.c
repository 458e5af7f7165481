/* A data processor: sums such as "07+35=42", for gpt2 or any model with its fields. Only the answer
 * counts in the loss, and data_subset holds sums out of training.
 *
 *     cc -O2 -shared -fPIC -o data-sums.so sums.c $(pkg-config --cflags --libs trainhost)
 */
#include <stdlib.h>
#include <trainhost/data.h>
#include <trainhost/random.h>

static const th_key keys[] = {
    {"digits", TH_INTEGER, TH_KEY_POSITIVE | TH_KEY_INHERITED, "2", "In each of the two numbers.",
     .maximum = 4},
    {"data_subset", TH_STRING, .help = "The share of all sums to use, such as 0.0-0.9."},
    {"tokenizer", TH_STRING, TH_KEY_INHERITED, .help = "The model's if unset, or else bytes."},
    {0},
};

enum { INPUT_IDS, MASK, LABELS, FIELDS };

struct th_dataset {
    th_data_request request;
    th_subset subset;
    int digits;
    int64_t numbers;           /* there are this many squared sums */
    int64_t length;            /* of a sample, in tokens */
    int field_numbers[FIELDS]; /* which of the model's fields each is */
};

static th_status append(const th_open_tokenizer *tokenizer, th_ids *ids, const char *text,
                        int bytes, th_error *error)
{
    unsigned flags = ids->count > 0 ? TH_TEXT_CONTINUES : 0;
    return tokenizer->table->encode(tokenizer->handle, text, bytes, flags, ids, error);
}

/* Makes `trainhost generate` stop where an answer does. */
static th_status stop_at_newline(const th_host *host, const th_data_request *request,
                                 th_error *error)
{
    th_ids ids = {0};
    th_status status = append(request->tokenizer, &ids, "\n", 1, error);
    if (status == TH_OK && ids.count > 0)
        status = th_keep_endings(host, request, NULL, ids.items[ids.count - 1], error);
    free(ids.items);
    return status;
}

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    th_dataset d = {*request, .digits = (int)th_config_integer(request->params, "digits"),
                    .numbers = 1};
    for (int i = 0; i < d.digits; i++)
        d.numbers *= 10;
    TH_TRY(th_subset_read(request->params, &d.subset, error));
    TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(stop_at_newline(host, request, error));
    if (!(*dataset = malloc(sizeof d)))
        return th_out_of_memory(error);
    **dataset = d;
    return TH_OK;
}

static void destroy(th_dataset *dataset)
{
    free(dataset);
}

/* Gives the tokens of a sum, and how many of them are the question. */
static th_status spell(const th_dataset *d, int64_t sum, th_ids *ids, int64_t *asked,
                       th_error *error)
{
    int a = (int)(sum / d->numbers), b = (int)(sum % d->numbers);
    char text[32];
    int bytes = snprintf(text, sizeof text, "%0*d+%0*d=", d->digits, a, d->digits, b);
    TH_TRY(append(d->request.tokenizer, ids, text, bytes, error));
    *asked = ids->count;
    bytes = snprintf(text, sizeof text, "%d\n", a + b);
    TH_TRY(append(d->request.tokenizer, ids, text, bytes, error));
    if (ids->count - 1 > d->length)
        return th_config_fail(error, d->request.params, "max_sequence_length",
                              "%d+%d needs %lld tokens; raise it, or lower digits", a, b,
                              (long long)ids->count - 1);
    return TH_OK;
}

static th_status load(th_dataset *d, const th_field *fields, int field_count, th_data_info *info,
                      th_error *error)
{
    static const th_field offered[FIELDS] = {[INPUT_IDS] = {"input_ids", TH_ROLE_IDS},
                                             [MASK] = {"attention_mask", TH_ROLE_WEIGHTS},
                                             [LABELS] = {"labels", TH_ROLE_IDS}};
    const th_config *params = d->request.params;
    TH_TRY(th_match_fields(params, fields, field_count, offered, FIELDS, d->field_numbers, error));
    d->length = th_elements(fields[0].shape);
    info->samples = th_subset_size(&d->subset, d->numbers * d->numbers);
    /* A resume compares this, to tell whether the samples are still the same. */
    const char *subset = th_config_string(params, "data_subset");
    info->fingerprint = (uint64_t)d->digits << 32 | th_random_stream(subset ? subset : "");
    /* The largest sum is the longest, so trying it lets --validate_only refuse a short length. */
    th_ids ids = {0};
    th_status status = spell(d, d->numbers * d->numbers - 1, &ids, &(int64_t){0}, error);
    free(ids.items);
    return status;
}

static th_status read_sample(const th_dataset *d, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch;
    int32_t *inputs = buffers[d->field_numbers[INPUT_IDS]];
    int32_t *labels = buffers[d->field_numbers[LABELS]];
    float *mask = buffers[d->field_numbers[MASK]];
    th_ids ids = {0};
    int64_t asked = 0;
    int64_t sum = th_subset_row(&d->subset, d->numbers * d->numbers, index);
    th_status status = spell(d, sum, &ids, &asked, error);
    for (int64_t i = 0; status == TH_OK && i < d->length; i++) {
        bool padding = i + 1 >= ids.count;
        inputs[i] = padding ? 0 : ids.items[i];
        labels[i] = padding ? 0 : ids.items[i + 1];
        mask[i] = padding || i + 1 < asked ? 0 : 1;
    }
    free(ids.items);
    return status;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "SumsDataProcessor",
         .summary = "Sums of two numbers, with their answers.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
