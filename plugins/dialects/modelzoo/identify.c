/* Which model a file is for. Before release 2.4 its folder said so, and the file did not. */
#include "zoo.h"

#include <string.h>

#define BUILT                                                                                      \
    "the decoders, fc_mnist, dpo, dpr, bert, bert/classifier, bert/qa and bert/token_classifier"

const struct stranger strangers[] = {
    {"T5", "t5", "extra_ids", "T5*"},
    {"the original Transformer", "transformer", "d_model", "Transformer*"},
    {"U-Net", "unet", "encoder_filters"},
    {"DiT", "dit", "frequency_embedding_size", "Diffusion*"},
    {"a vision transformer", "vision_transformer dino generic_image_encoders",
     "patch_size image_model_trunks"},
    {"a multimodal model", "llava multimodal_simple", "text_model"},
    {"a GPT as a backbone", "gpt_backbone"},
    {"ESM-2", "esm2 esm2/*", "token_dropout"},
    {"DPR's generation of embeddings", "dpr/*", NULL, DPR_GENERATORS},
    {"BERT's extractive summarization", "bert/extractive_summarization", "use_cls_bias",
     "BertSum*"},
    {"the layers demo", NULL, "seq_len"},
    {0},
};

static const struct {
    const char *processors, *model;
} readers[] = {
    {"GptHDF5*DataProcessor " DPO_PROCESSOR, "gpt2"},
    {"BertCSV*DataProcessor", "bert"},
    {"SST2DataProcessor MNLIDataProcessor", "bert/classifier"},
    {"BertQADataProcessor", "bert/qa"},
    {"BertTokenClassifierDataProcessor", "bert/token_classifier"},
    {DPR_PROCESSOR, "bert"},
};

static const char *model_that_reads(const char *processor)
{
    for (int i = 0; i < TH_COUNT(readers); i++)
        if (is_among(readers[i].processors, processor))
            return readers[i].model;
    return NULL;
}

bool is_zoo_processor(const char *name)
{
    return model_that_reads(name) != NULL;
}

/* Not host->find, which would open a plugin that is named by its path. */
const th_plugin *installed_plugin(const struct zoo *z, th_plugin_kind kind, const char *name)
{
    const th_plugin *plugin;
    for (int i = 0; name && (plugin = z->run->host->installed(kind, i)); i++) {
        bool found = strcasecmp(plugin->name, name) == 0;
        for (const char *const *alias = plugin->aliases; *alias; alias++)
            found |= strcasecmp(*alias, name) == 0;
        if (found)
            return plugin;
    }
    return NULL;
}

bool processor_declares(const struct zoo *z, const th_plugin *known, const char *key)
{
    const th_plugin *plugin;
    for (int i = 0; (plugin = z->run->host->installed(TH_PLUGIN_DATA, i)); i++)
        if ((!known || plugin == known) && th_key_find((const th_key *[]){plugin->keys, NULL}, key))
            return true;
    return false;
}

bool model_declares(const struct zoo *z, const char *key)
{
    const th_host *host = z->run->host;
    const th_plugin *plugin;
    for (int i = 0; (plugin = host->installed(TH_PLUGIN_MODEL, i)); i++)
        if ((!z->model || plugin == z->model) &&
            th_find_model_key(host, (const void *)plugin, z->task, key))
            return true;
    return false;
}

bool has_other_task(const struct zoo *z)
{
    return z->task && z->task != ((const th_model_table *)z->model)->tasks;
}

static const th_config *tensorflow_mark(const struct zoo *z, const th_config *processor)
{
    const th_config *marks[] = {
        processor && is_among("*TfRecords*", processor->text) ? processor : NULL,
        key_among(th_config_get(z->root, "runconfig"), "save_checkpoints_steps tf_random_seed"),
        key_among(th_config_get(z->root, "model"), "use_segment_embedding pretrain_params_path")};
    for (int i = 0; i < TH_COUNT(marks); i++)
        if (marks[i])
            return marks[i];
    return NULL;
}

static th_status refuse_stranger(const struct zoo *z, const th_config *name,
                                 const th_config *processor)
{
    for (const struct stranger *other = strangers; other->what; other++) {
        const th_config *mark = key_among(th_config_get(z->root, "model"), other->model_keys);
        if (name)
            mark = is_among(other->names, name->text) ? name : NULL;
        else if (processor && is_among(other->processors, processor->text))
            mark = processor;
        else if (mark && model_declares(z, mark->key))
            mark = NULL;
        if (mark)
            return th_config_fail(
                z->error, mark, NULL,
                "%s is not supported; of the Model Zoo's models, trainhost has " BUILT,
                other->what);
    }
    return TH_OK;
}

static const char *guess_model(struct zoo *z, th_config *model, const char *processor)
{
    const char *name = model_that_reads(processor);
    if (!model || model->type != TH_MAP || key_among(model, "preset pretrained"))
        return NULL;
    if (!name)
        return key_among(model, "nonlinearity rotary_dim rope_theta loss_weight") &&
                       !key_among(model, "encoder_nonlinearity")
                   ? "gpt2"
                   : NULL;
    th_config_putf(z->arena, model, "name", "%s", name);
    remark(z, TH_INFO,
           th_arena_printf(z->arena, "model.name is not set; recognised %s from its data, %s", name,
                           processor));
    return name;
}

static th_config *name_in(const th_config *model)
{
    const char *key = th_config_get(model, "name") ? "name" : "model_name";
    return th_config_get(model, key) ? th_config_find(model, key) : NULL;
}

th_status identify(struct zoo *z)
{
    th_config *model = th_config_find(z->root, "model");
    const th_config *input = th_config_get(z->root, "train_input");
    input = input ? input : th_config_first(th_config_get(z->root, "eval_input"));
    const th_config *processor = th_config_get(input, "data_processor");
    th_config *name = name_in(model);
    const th_config *tensorflow = tensorflow_mark(z, processor);
    if (tensorflow)
        return th_config_fail(z->error, tensorflow, NULL,
                              "this is a file for the Model Zoo's TensorFlow models, which are "
                              "not supported; start from the same model's PyTorch file");
    z->has_zoo_data = processor && is_zoo_processor(processor->text);
    z->model = installed_plugin(z, TH_PLUGIN_MODEL, name ? name->text : NULL);
    if (!z->model) {
        TH_TRY(refuse_stranger(z, name, processor));
        TH_TRY(identify_decoder(z, model, name));
        name = name_in(model);
    }
    const char *meant =
        name ? name->text : guess_model(z, model, processor ? processor->text : NULL);
    const char *objective = th_config_string(th_config_get(z->root, "objective"), "name");
    if ((z->model = installed_plugin(z, TH_PLUGIN_MODEL, meant)))
        z->task = th_find_task((const void *)z->model, objective ? objective : meant);
    return TH_OK;
}
