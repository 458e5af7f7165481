/* How adapters are named, for the LoRA pass and for merging alike. */
#ifndef SDK_PASSES_LORA_NAMES_H
#define SDK_PASSES_LORA_NAMES_H

#include <string.h>
#include <trainhost/lora.h>

/* Keeps DoRA from dividing by the length of a row of zeros. */
#define LEAST_SQUARED_LENGTH 1e-30

static inline bool ends_with_words(const char *name, const char *end)
{
    size_t length = strlen(name), wanted = strlen(end);
    return wanted <= length && strcmp(name + length - wanted, end) == 0 &&
           (wanted == length || strchr("./", name[length - wanted - 1]));
}

/* "block/0/ffn/up/weight" belongs to the layer "block/0/ffn/up". */
static inline th_path layer_of_weight(const char *weight)
{
    size_t length = strlen(weight);
    if (length > strlen("weight") && ends_with_words(weight, "weight"))
        length -= strlen("/weight");
    return th_path_of("%.*s", (int)length, weight);
}

/* Of the layers that are one module in the family, the one that holds their A. */
static inline th_path first_part(const th_family *family, const char *layer)
{
    int number;
    const th_module *module = th_find_module(family, layer, &number);
    return module ? th_module_name(module[-module->part].ours, number) : th_path_of("%s", layer);
}

static inline bool is_embedding(const char *layer)
{
    return ends_with_words(layer, TH_EMBEDDING_LAYER);
}

/* The key of lora_params that lists the tokens of a layer's TH_LORA_ROWS. */
static inline const char *rows_key(const char *layer)
{
    return is_embedding(layer) ? "trainable_token_indices" : "trainable_output_indices";
}

#endif
