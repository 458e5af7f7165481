/* Random samples that fit any model: uniform ids, features in [0, 1), and weights of 1. */
#include "common/keys.h"

#include <stdlib.h>
#include <trainhost/data.h>
#include <trainhost/random.h>

enum { TRAINING_SAMPLES = 65536, EVALUATION_SAMPLES = 256 };

struct th_dataset {
    th_data_request request;
    const th_field *fields;
    int field_count;
};

static const th_key keys[] = {
    {"num_samples", TH_INTEGER, TH_KEY_POSITIVE,
     .help = "Samples in an epoch; if unset, 65536 for training and 256 for evaluation.",
     .maximum = UINT32_MAX},
    {"data_dir", TH_STRING | TH_LIST, .help = "No effect: nothing is read."},
    {"data_subset", TH_STRING, .help = "No effect: training and evaluation share no samples."},
    {"tokenizer", TH_STRING, .help = "Gives the model's default vocab_size."},
    {DYNAMIC_SCALE_KEY},
    {0},
};

static th_status create(const th_host *host, const th_data_request *request, th_dataset **dataset,
                        char *model_defaults, th_error *error)
{
    if (!request->tokenizer->assumed)
        TH_TRY(th_use_tokenizer(host, request, model_defaults, error));
    TH_TRY(th_pass_to_model(request, "dynamic_mlm_scale", model_defaults, error));
    if (!(*dataset = malloc(sizeof **dataset)))
        return th_out_of_memory(error);
    **dataset = (th_dataset){*request};
    return TH_OK;
}

static void destroy(th_dataset *dataset)
{
    free(dataset);
}

static th_status load(th_dataset *dataset, const th_field *fields, int field_count,
                      th_data_info *info, th_error *error)
{
    (void)error;
    dataset->fields = fields;
    dataset->field_count = field_count;
    int64_t given = th_config_integer(dataset->request.params, "num_samples");
    int64_t usual = dataset->request.training ? TRAINING_SAMPLES : EVALUATION_SAMPLES;
    info->samples =
        given ? given : th_max(usual, th_config_integer(dataset->request.params, "batch_size"));
    info->fingerprint =
        th_random_stream("synthetic"); /* noise is noise, whatever its seed or amount */
    return TH_OK;
}

static void fill_ids(th_random_run run, int64_t count, int64_t limit, int32_t *ids)
{
    th_random_words(run, 0, count, (uint32_t *)ids);
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)((uint32_t)ids[i] * (uint64_t)limit >> 32);
}

/* A byte each, as pixels are: whole words would cost a small model a tenth of its step. */
static void fill_features(th_random_run run, int64_t count, float *features)
{
    uint32_t words[256];
    const unsigned char *bytes = (const unsigned char *)words;
    for (int64_t done = 0, some; done < count; done += some) {
        some = th_min(sizeof words, count - done);
        th_random_words(run, done / 4, th_divide_up(some, 4), words);
        for (int64_t i = 0; i < some; i++)
            features[done + i] = (float)bytes[i] / 256;
    }
}

static th_status read_sample(const th_dataset *dataset, int64_t index, int64_t epoch,
                             void *const *buffers, th_error *error)
{
    (void)epoch, (void)error;
    for (int f = 0; f < dataset->field_count; f++) {
        const th_field *field = &dataset->fields[f];
        int64_t count = th_elements(field->shape);
        th_random_run run = {{th_random_seed(dataset->request.seed), th_random_stream(field->name)},
                             {(uint32_t)index, dataset->request.training, UINT32_MAX - 1}};
        if (field->role == TH_ROLE_IDS)
            fill_ids(run, count, field->limit, buffers[f]);
        else if (field->role == TH_ROLE_FEATURES)
            fill_features(run, count, buffers[f]);
        else
            for (int64_t i = 0; i < count; i++)
                ((float *)buffers[f])[i] = 1;
    }
    return TH_OK;
}

const th_plugin *trainhost_plugin(void)
{
    static const th_data_table table = {
        {TH_PLUGIN_HEADER(th_data_table, TH_PLUGIN_DATA), .name = "SyntheticDataProcessor",
         .summary = "Random samples that fit any model.", .keys = keys},
        .create = create,
        .destroy = destroy,
        .load = load,
        .read = read_sample,
    };
    return &table.plugin;
}
