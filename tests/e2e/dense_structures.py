"""A tiny model from scratch in the structure of each dense family."""

from typing import Any

from transformers_in_numpy import ORIGINAL


def scaled(kind: str, **extra: Any) -> dict[str, Any]:
    return {"pos_scaling_type": kind, "pos_scaling_factor": 4, "pos_scaling_extra_args": extra}


FULL, SLIDING = "full_attention", "sliding_attention"
SHAPE = {"hidden_size": 24, "num_heads": 3, "num_hidden_layers": 1, "filter_size": 20}
SHAPE |= {"max_position_embeddings": 19, "initializer_range": 0.3, "dropout_rate": 0}
SHAPE |= {"name": "gpt2", "attention_module": "multiquery_attention"}
SHAPE |= {"position_embedding_type": "rotary", "rope_theta": 20}
BASE = SHAPE | {"norm_type": "rmsnorm", "nonlinearity": "swiglu", "use_ffn_bias": False}
BASE |= {"use_ffn_bias_in_attention": False, "use_projection_bias_in_attention": False}
WINDOWS = {"num_hidden_layers": 3, "layer_types": [SLIDING, FULL]}
WINDOWS |= {"attention_sliding_window_length": 4}
SANDWICH = {"norm_first_sandwich": True, "nonlinearity": "geglu_tanh", "embeddings_scale": 3}
HEAD_NORM = {"attention_qk_norm_layer": "rmsnorm"}
CAPS = {"attention_logit_softcapping": 2, "final_logit_softcapping": 3}
PARALLEL = SHAPE | {"use_parallel_residual": True, "rotary_dim": 4}
LONGROPE = scaled("longrope", short_factor=[1, 2, 3], long_factor=[2, 5, 9], **{ORIGINAL: 12})
LONGROPE |= {"rotary_dim": 6}
# By the model_type that each exports as.
MODELS = {
    "gemma2": BASE | SANDWICH | WINDOWS | CAPS | {"attention_logits_alpha": 1.3},
    "gemma3_text": BASE
    | SANDWICH
    | WINDOWS
    | HEAD_NORM
    | scaled("linear")
    | {"zero_centered_gamma": True, "rope_local_base_freq": 5, "attention_logits_alpha": 1.3},
    "olmo2": BASE | HEAD_NORM | {"norm_after": True, "attention_qk_norm_across_heads": True},
    "granite": BASE | {"residual_multiplier": 0.3, "logits_scaling": 2, "embeddings_scale": 4},
    "smollm3": BASE | WINDOWS | {"no_rope_layers": [1, 1, 0]},
    "qwen3": BASE | WINDOWS | HEAD_NORM | scaled("yarn", **{ORIGINAL: 60}),
    "phi3": BASE | LONGROPE,
    "gpt_neox": PARALLEL,
    "llama": BASE | {"zero_centered_gamma": True, "embeddings_scale": 2},
}
