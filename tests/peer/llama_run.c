/* Runs a GGUF file in llama.cpp's library on token ids, with its own context length and an fp32 KV
 * cache, and writes floats to standard output: the logits of each greedy step, or with no steps the
 * embedding.
 *
 * usage: llama_run MODEL ADAPTER|"" STEPS ID... */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 512 };

static int generate(struct llama_context *context, int vocabulary, int steps)
{
    for (int step = 0; step < steps; step++) {
        const float *logits = llama_get_logits_ith(context, -1);
        llama_token best = 0;
        for (llama_token id = 0; id < vocabulary; id++)
            best = logits[id] > logits[best] ? id : best;
        fwrite(logits, sizeof *logits, (size_t)vocabulary, stdout);
        if (llama_decode(context, llama_batch_get_one(&best, 1)) != 0)
            return 1;
    }
    return 0;
}

int main(int count, char **arguments)
{
    if (count < 5 || count > MAX_TOKENS)
        return 2;
    int steps = (int)strtol(arguments[3], NULL, 10), length = count - 4;
    llama_token ids[MAX_TOKENS];
    for (int i = 0; i < length; i++)
        ids[i] = (llama_token)strtol(arguments[4 + i], NULL, 10);

    llama_backend_init();
    struct llama_model *model =
        llama_model_load_from_file(arguments[1], llama_model_default_params());
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = 0;
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.embeddings = steps == 0;
    struct llama_context *context = model ? llama_init_from_model(model, params) : NULL;
    if (!context)
        return 1;
    if (*arguments[2]) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, arguments[2]);
        if (!adapter || llama_set_adapters_lora(context, &adapter, 1, &(float){1}) != 0)
            return 1;
    }
    if (llama_decode(context, llama_batch_get_one(ids, length)) != 0)
        return 1;
    if (steps > 0)
        return generate(context, llama_vocab_n_tokens(llama_model_get_vocab(model)), steps);
    fwrite(llama_get_embeddings_seq(context, 0), sizeof(float), (size_t)llama_model_n_embd(model),
           stdout);
    return 0;
}
