/* The Model Zoo's dpr is bert under the objective embed. Its encoders' keys move up into `model`.
 */
#include "zoo.h"

#include <math.h>

const struct rule dpr_rules[] = {
    {"dpr", "q_encoder ctx_encoder encoder", CONVERT, "their keys are the model's, and must agree"},
    {"dpr", "use_biencoder", MOVE, "separate_encoders"},
    {"dpr", "mutual_information", MOVE, "symmetric"},
    {"dpr", "pooler_type", CONVERT, "`pooling`; `ffn_pooler` is `cls` and a dense layer"},
    {"dpr", "softmax_temperature scale_similarity", CONVERT, "`scale`, with `similarity: dot`"},
    {"dpr", "disable_nsp", CONVERT, "no token types, unless `num_segments` is set"},
    {"dpr",
     "add_pooling_layer mlm_loss_weight mlm_nonlinearity share_embedding_weights selected_encoder",
     IGNORE, "its training does not read them"},
    {0},
};

static th_status lift_encoder(struct zoo *z, th_config *model)
{
    const th_config *shared = th_config_get(model, "encoder"),
                    *query = th_config_get(model, "q_encoder"),
                    *passage = th_config_get(model, "ctx_encoder");
    const th_config *encoder = shared ? shared : query;
    if ((shared ? query || passage : !query || !passage) || encoder->type != TH_MAP)
        return th_config_fail(z->error, model, NULL,
                              "dpr needs the section encoder, or else both q_encoder and "
                              "ctx_encoder");
    if (query && !th_config_equal(query, passage))
        return th_config_fail(z->error, passage, NULL,
                              "encoders of two shapes are not supported; give it q_encoder's keys");
    for (const th_config *value = encoder->first; value; value = value->next)
        put_copy(z, model, value->key, value);
    th_config_put(model, "encoder", NULL);
    th_config_put(model, "q_encoder", NULL);
    th_config_put(model, "ctx_encoder", NULL);
    return TH_OK;
}

static void convert_pooler(struct zoo *z, th_config *model)
{
    const char *type = th_config_string(model, "pooler_type");
    const th_config *activation = th_config_get(model, "pooler_nonlinearity");
    activation = activation ? activation : th_config_get(model, "encoder_nonlinearity");
    if (th_config_get(model, "pooler_type") && !is_among("mean cls ffn_pooler", type))
        th_config_fail(z->error, model, "pooler_type", "expected mean, cls or ffn_pooler");
    put_default(z, model, "pooling", is_among("mean", type) ? "mean" : "cls");
    if (is_among("ffn_pooler", type)) {
        put_default(z, model, "dense_sizes",
                    th_number_text(th_config_number_or(model, "hidden_size", 768)).text);
        put_copy(z, model, "dense_activations", activation);
        put_default(z, model, "dense_activations", "gelu");
        put_copy(z, model, "dense_bias", th_config_get(model, "use_ffn_bias"));
    }
    th_config_put(model, "pooler_type", NULL);
    th_config_put(model, "pooler_nonlinearity", NULL);
}

/* Releases before 2.3 have scale_similarity in place of the temperature. */
static void convert_temperature(struct zoo *z, th_config *model)
{
    double temperature = th_config_bool(model, "scale_similarity")
                             ? sqrt(th_config_number_or(model, "hidden_size", 768))
                             : th_config_number_or(model, "softmax_temperature", 1);
    if (temperature <= 0)
        th_config_fail(z->error, model, "softmax_temperature", "expected a number above 0");
    else
        put_default(z, model, "scale", th_number_text(1 / temperature).text);
    put_default(z, model, "similarity", "dot");
    th_config_put(model, "scale_similarity", NULL);
    th_config_put(model, "softmax_temperature", NULL);
}

th_status convert_dpr(struct zoo *z)
{
    th_config *model = th_config_find(z->root, "model");
    const char *name = th_config_string(model, "name");
    const char *processor =
        th_config_string(th_config_get(z->root, "train_input"), "data_processor");
    if (!name && is_among(DPR_GENERATORS, processor)) /* identify() refuses it */
        return TH_OK;
    if (name ? !is_among("dpr", name)
             : !th_config_get(model, "q_encoder") &&
                   !(th_config_get(model, "encoder") && is_among(DPR_PROCESSOR, processor)))
        return TH_OK;
    TH_TRY(lift_encoder(z, model));
    convert_pooler(z, model);
    convert_temperature(z, model);
    if (th_config_bool(model, "disable_nsp"))
        put_default(z, model, "num_segments", "0");
    th_config_put(model, "disable_nsp", NULL);
    for (th_config *value = model->first, *next; value; value = next) {
        next = value->next;
        apply_rule(z, dpr_rules, "dpr", value);
    }
    put_default(z, model, "separate_encoders", "true");
    th_config_putf(z->arena, model, "name", "bert");
    put_default(z, section_of(z, "objective"), "name", "embed");
    return z->error->status;
}
