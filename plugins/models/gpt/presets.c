/* Named decoders: published shapes for sizing a run, with no download. */
#include "gpt.h"

#define GPT2_KEYS "vocab_size: 50257, max_position_embeddings: 1024, "

#define LLAMA_KEYS                                                                                 \
    "norm_type: rmsnorm, nonlinearity: swiglu, position_embedding_type: rotary, dropout_rate: 0, " \
    "use_projection_bias_in_attention: false, use_ffn_bias_in_attention: false, "                  \
    "use_ffn_bias: false, "

const th_preset gpt_presets[] = {
    {"llama-135m",
     "{" LLAMA_KEYS "vocab_size: 49152, max_position_embeddings: 2048, hidden_size: 576, "
     "num_hidden_layers: 30, num_heads: 9, filter_size: 1536, "
     "attention_module: multiquery_attention, extra_attention_params: {num_kv_groups: 3}}"},
    {"llama-7b",
     "{" LLAMA_KEYS "vocab_size: 32000, max_position_embeddings: 2048, hidden_size: 4096, "
     "num_hidden_layers: 32, num_heads: 32, filter_size: 11008, share_embedding_weights: false}"},
    {"llama3-8b",
     "{" LLAMA_KEYS "vocab_size: 128256, max_position_embeddings: 8192, hidden_size: 4096, "
     "num_hidden_layers: 32, num_heads: 32, filter_size: 14336, share_embedding_weights: false, "
     "attention_module: multiquery_attention, extra_attention_params: {num_kv_groups: 8}, "
     "rope_theta: 500000}"},
    {"llama", "{" LLAMA_KEYS "}",
     .defining_keys = "norm_type|nonlinearity|position_embedding_type"},
    {"gpt-mini", "{max_position_embeddings: 256, vocab_size: 256, hidden_size: 256, "
                 "num_hidden_layers: 4, num_heads: 4, filter_size: 1024}"},
    {"gpt2-124m",
     "{" GPT2_KEYS "hidden_size: 768, num_hidden_layers: 12, num_heads: 12, filter_size: 3072}"},
    {"gpt2-355m",
     "{" GPT2_KEYS "hidden_size: 1024, num_hidden_layers: 24, num_heads: 16, filter_size: 4096}"},
    {"gpt2-774m",
     "{" GPT2_KEYS "hidden_size: 1280, num_hidden_layers: 36, num_heads: 20, filter_size: 5120}"},
    {"gpt2-1558m",
     "{" GPT2_KEYS "hidden_size: 1600, num_hidden_layers: 48, num_heads: 25, filter_size: 6400}"},
    {0},
};
