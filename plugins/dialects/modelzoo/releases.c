/* The defaults that changed between the Model Zoo's releases, or that are not trainhost's. */
#include "zoo.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/text.h>

const th_key release_keys[] = {
    {"modelzoo_release", TH_STRING, 0, "'2.3'",
     "Whose defaults apply. If unset: 1.9 for a file with 1.x spellings, and 2.10 for trainer:.",
     .choices = "1.6|1.7|1.8|1.9|2.0|2.1|2.2|2.3|2.4|2.5|2.6|2.7|2.8|2.9|2.10"},
    {0},
};

/* Each of these gives a default as YAML, or null if the key does not matter to these params. */
typedef const char *default_function(const struct zoo *z, const th_config *section);

static const char *uncorrected(const struct zoo *z, const th_config *optimizer)
{
    (void)z;
    const char *type = th_config_string(optimizer, "optimizer_type");
    return !type || is_among("AdamW", type) ? "false" : NULL;
}

static const char *quarter_of_a_head(const struct zoo *z, const th_config *model)
{
    double head = th_config_number_or(model, "hidden_size", 768) /
                  fmax(1, th_config_number_or(model, "num_heads", 12));
    bool rotates = is_among("rotary", th_config_string(model, "position_embedding_type"));
    return rotates ? th_arena_printf(z->arena, "%.0f", floor(head / 4)) : NULL;
}

static const char *a_tenth(const struct zoo *z, const th_config *model)
{
    (void)z;
    return th_config_number_or(model, "dropout_rate", 0.1) != 0.1 ? "0.1" : NULL;
}

static const char *the_dropout_rate(const struct zoo *z, const th_config *model)
{
    return a_tenth(z, model) ? th_config_string(model, "dropout_rate") : NULL;
}

static const char *the_data_length(const struct zoo *z, const th_config *model)
{
    (void)model;
    return th_config_string(th_config_get(z->root, "train_input"), "max_sequence_length");
}

static const char *false_for_rms_norms(const struct zoo *z, const th_config *model)
{
    (void)z;
    return is_among("rmsnorm", th_config_string(model, "norm_type")) ? "false" : NULL;
}

static const char *false_under_mup(const struct zoo *z, const th_config *model)
{
    (void)z;
    return th_config_get(model, "mup_base_hidden_size") ? "false" : NULL;
}

static const char *mean_with_padding(const struct zoo *z, const th_config *model)
{
    (void)z;
    return th_config_bool(model, "include_padding_in_loss") ? "num_tokens" : NULL;
}

static const char *normal(const struct zoo *z, const th_config *model, double layers)
{
    double deviation = th_config_number_or(model, "initializer_range", 0.02) / sqrt(layers);
    return th_arena_printf(z->arena, "{name: normal, std: %s}", th_number_text(deviation).text);
}

static const char *plain_normal(const struct zoo *z, const th_config *model)
{
    return normal(z, model, 1);
}

static const char *narrow_normal(const struct zoo *z, const th_config *model)
{
    return normal(z, model, 2 * fmax(1, th_config_number_or(model, "num_hidden_layers", 12)));
}

/* From release 2.4, GPT-J's muP scales only the initializers that the params leave unset. So that
 * has to happen here, and mup_scales_initializers is false. */
static const char *gptj_normal(const struct zoo *z, const th_config *model, bool by_filter,
                               bool by_depth)
{
    double base =
        th_config_number(model, by_filter ? "mup_base_filter_size" : "mup_base_hidden_size");
    double width = by_filter ? th_config_number_or(model, "filter_size", 3072)
                             : th_config_number_or(model, "hidden_size", 768);
    double depth = by_depth ? 2 * th_config_number_or(model, "num_hidden_layers", 12) : 1;
    double deviation = th_config_number_or(model, "initializer_range", 0.02);
    if (base > 0 && width * depth > 0 && z->release >= 204)
        deviation /= sqrt(width / base * depth);
    return th_arena_printf(z->arena, "{name: truncated_normal, std: %s, a: %s, b: %s}",
                           th_number_text(deviation).text, th_number_text(-2 * deviation).text,
                           th_number_text(2 * deviation).text);
}

static const char *gptj_attention_input(const struct zoo *z, const th_config *model)
{
    return gptj_normal(z, model, false, false);
}

static const char *gptj_attention_output(const struct zoo *z, const th_config *model)
{
    return gptj_normal(z, model, false, true);
}

static const char *gptj_ffn_input(const struct zoo *z, const th_config *model)
{
    const th_config *output = th_config_get(model, "output_layer_initializer");
    return output ? th_config_json(z->arena, output) : gptj_normal(z, model, false, false);
}

static const char *gptj_ffn_output(const struct zoo *z, const th_config *model)
{
    const th_config *output = th_config_get(model, "output_layer_initializer");
    return output ? th_config_json(z->arena, output) : gptj_normal(z, model, true, true);
}

/* Releases are 100 times the major number, plus the minor. */
enum { FIRST = 106, LAST = 210 };

static const struct release_default {
    const char *model; /* null for a key of the optimizer */
    const char *key;
    int from, to;
    const char *value;
    default_function *function; /* if the value depends on other keys */
    const char *otherwise;      /* null if the log need not say it */
} defaults[] = {
    {NULL, "correct_bias", FIRST, 108, "false", uncorrected, "true"},
    /* A gptj takes gpt2's rows too, after these. Later rows see what earlier ones have added. */
    {"gptj", "use_parallel_residual", FIRST, LAST, "true"},
    {"gptj", "use_untied_layer_norm", FIRST, LAST, "false"},
    {"gptj", "position_embedding_type", FIRST, LAST, "rotary"},
    {"gptj", "rotary_dim", FIRST, LAST, "a quarter of a head", quarter_of_a_head},
    {"gptj", "use_ffn_bias", FIRST, LAST, "false"},
    {"gptj", "embedding_dropout_rate", FIRST, LAST, "0.1"},
    {"gptj", "attention_dropout_rate", FIRST, LAST, "0.1"},
    {"gptj", "scale_qk_dot_by_d", 204, LAST, "false", false_under_mup},
    {"gptj", "mup_scales_initializers", 204, LAST, "false", false_under_mup, "true"},
    {"gptj", "initializer", FIRST, LAST, "a truncated normal", gptj_attention_input},
    {"gptj", "ffn_initializer", FIRST, LAST, "`output_layer_initializer`", gptj_ffn_input},
    {"gptj", "ffn_output_layer_initializer", FIRST, LAST, "the same", gptj_ffn_output},
    {"gptj", "output_layer_initializer", FIRST, LAST, "a truncated normal, whatever the depth",
     gptj_attention_output},
    {"gpt2", "loss_scaling", FIRST, 107, "batch_size", NULL, "num_tokens"},
    {"gpt2", "embedding_initializer", FIRST, FIRST, "a plain normal", plain_normal},
    {"gpt2", "ffn_initializer", FIRST, FIRST, "a plain normal", plain_normal},
    {"gpt2", "initializer", FIRST, FIRST, "that over sqrt(2 layers)", narrow_normal},
    {"gpt2", "rotary_dim", 204, LAST, "a quarter of a head", quarter_of_a_head, "a whole head"},
    {"gpt2", "attention_dropout_rate", 204, LAST, "0.1", a_tenth, "dropout_rate"},
    {"gpt2", "decay_norm_gains", 208, LAST, "false", false_for_rms_norms, "true"},
    {"bert", "mup_scales_initializers", 204, LAST, "false", false_under_mup, "true"},
    {"bert", "attention_dropout_rate", FIRST, LAST, "dropout_rate", the_dropout_rate},
    {"bert", "max_position_embeddings", FIRST, LAST, "the data's length", the_data_length},
    {"bert/token_classifier", "dropout_rate", 107, LAST, "0", NULL, "0.1"},
    {"bert/token_classifier", "attention_dropout_rate", 107, LAST, "0", NULL, "0.1"},
    {"bert/token_classifier", "loss_scaling", 204, LAST, "num_tokens", mean_with_padding,
     "batch_size"},
    {"fc_mnist", "activation_fn", 205, LAST, "null", NULL, "relu"},
};

static th_path releases_of(const struct release_default *row)
{
    return th_path_of("%d.%d to %d.%d", row->from / 100, row->from % 100, row->to / 100,
                      row->to % 100);
}

/* The section that lacks the key, if the default concerns these params. */
static th_config *section_for(const struct zoo *z, const struct release_default *row)
{
    th_config *section = th_config_find(z->root, row->model ? "model" : "optimizer");
    if (!section || section->type != TH_MAP || th_config_find(section, row->key))
        return NULL;
    if (!row->model)
        return section;
    bool has_shape = th_config_get(section, "preset") || th_config_get(section, "pretrained");
    if (strcmp(row->model, "gptj") == 0)
        return z->is_gptj && !has_shape ? section : NULL;
    bool is_constant = row->from == FIRST && row->to == LAST; /* so only the data tells */
    const char *name = has_other_task(z) ? z->task->alias : z->model ? z->model->name : NULL;
    bool is_its_model = name && strcmp(name, row->model) == 0;
    return is_its_model && !has_shape && (!is_constant || z->has_zoo_data) ? section : NULL;
}

/* Returns how the log names the default, or null. */
static const char *add_default(struct zoo *z, const struct release_default *row, int release)
{
    th_config *section = section_for(z, row);
    const char *value = section && row->function ? row->function(z, section) : row->value;
    if (!section || !value)
        return NULL;
    if (release >= row->from && release <= row->to) {
        th_config_putf(z->arena, section, row->key, "%s", value);
        return value;
    }
    if (!row->otherwise)
        return NULL;
    return th_arena_printf(z->arena, "%s (%s in %s)", row->otherwise, row->value,
                           releases_of(row).text);
}

static int release_number(const char *text)
{
    char *dot;
    long major = strtol(text, &dot, 10), minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : -1;
    return major >= 1 && major <= 2 && minor >= 0 && minor < 100 ? (int)(100 * major + minor) : 0;
}

void add_release_defaults(struct zoo *z)
{
    th_config *run = th_config_find(z->root, "runconfig");
    if (z->has_old_keys && run && run->type == TH_MAP && !th_config_get(run, "modelzoo_release"))
        th_config_putf(z->arena, run, "modelzoo_release", "'1.9'");
    const char *name = th_config_string(run, "modelzoo_release"), *all = "";
    if (!name && !z->has_zoo_data && !z->is_gptj)
        return;
    int release = z->release = release_number(name = name ? name : "2.3");
    z->run->takes_repeats |= z->has_zoo_data && release <= 203; /* as PyYAML does */
    for (int i = 0; release && i < TH_COUNT(defaults); i++) {
        const char *value = add_default(z, &defaults[i], release);
        if (value)
            all =
                th_arena_printf(z->arena, "%s%s%s.%s is %s", all, *all ? ", " : "",
                                defaults[i].model ? "model" : "optimizer", defaults[i].key, value);
    }
    if (*all)
        remark(z, TH_INFO,
               th_arena_printf(z->arena, "By the defaults of modelzoo_release %s, %s", name, all));
    if (z->has_zoo_data && !z->is_gptj && (release == 202 || release == 203) &&
        strstr(all, "rotary_dim"))
        remark(z, TH_WARNING,
               "model.rotary_dim is unset, so whole heads rotate, but the run.py of releases 2.2 "
               "and 2.3 rotates a quarter; set it");
}

void describe_releases(FILE *stream)
{
    fputs("| Key | Releases | Default there | Otherwise |\n|---|---|---|---|\n", stream);
    for (const struct release_default *row = defaults; row < defaults + TH_COUNT(defaults); row++)
        fprintf(stream, "| `%s` of %s | %s | %s | %s |\n", row->key,
                row->model ? row->model : "AdamW", releases_of(row).text, row->value,
                row->otherwise ? row->otherwise : "trainhost's");
}
