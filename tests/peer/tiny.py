"""Tiny random models of each family, and PyTorch's side of a comparison."""

import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from chats import VOCABULARY, save_tokenizer
from harness import TEXT, trainhost
from pytest import approx

RATE = 0.003
LLAMA = {
    "vocab_size": VOCABULARY,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 160,
}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 160}
GPT2 |= {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
ENDS = {"bos_token_id": None, "eos_token_id": 0}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}
FULL, SLIDING = "full_attention", "sliding_attention"
LINEAR = {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}
YARN = {"rope_type": "yarn", "rope_theta": 30.0, "factor": 4.0, "beta_fast": 3.0, "beta_slow": 0.5}
YARN |= {"original_max_position_embeddings": 40}
LONGROPE = {"rope_type": "longrope", "rope_theta": 50.0, "partial_rotary_factor": 0.75}
LONGROPE |= {"short_factor": [1.0, 1.3, 1.9], "long_factor": [1.5, 4.0, 9.0]}
UNUSUAL = LLAMA | {"attention_bias": True, "rms_norm_eps": 1e-3, "pad_token_id": 16}
GEMMA = UNUSUAL | {"num_hidden_layers": 3, "head_dim": 8, "query_pre_attn_scalar": 5}
GEMMA |= {"sliding_window": 5, "final_logit_softcapping": 3.0}
PHI3 = LLAMA | {"hidden_size": 32, "pad_token_id": 16, "rope_parameters": LONGROPE}
NEOX = {key: value for key, value in LLAMA.items() if key != "num_key_value_heads"}
MROPE = {"rope_type": "default", "rope_theta": 40.0, "partial_rotary_factor": 0.6}
MROPE |= {"mrope_section": [1, 1, 1], "mrope_interleaved": True}
HYBRID = UNUSUAL | {"num_hidden_layers": 3, "head_dim": 10, "rope_parameters": MROPE}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 3}
HYBRID |= {"linear_key_head_dim": 8, "linear_value_head_dim": 5, "full_attention_interval": 2}
CONFIGS = {
    "gpt2": (hf.GPT2Config, GPT2),
    "gpt2-odd": (
        hf.GPT2Config,
        GPT2
        | {"n_inner": 20, "activation_function": "relu"}
        | {"scale_attn_weights": False, "tie_word_embeddings": False},
    ),
    "llama": (hf.LlamaConfig, LLAMA | {"tie_word_embeddings": True, "pad_token_id": 16}),
    "llama3": (
        hf.LlamaConfig,
        LLAMA | {"rope_parameters": LLAMA3, "attention_bias": True, "mlp_bias": True},
    ),
    "mistral": (hf.MistralConfig, LLAMA | {"sliding_window": 5, "head_dim": 8}),
    "mixtral": (
        hf.MixtralConfig,
        UNUSUAL | {"num_local_experts": 5, "num_experts_per_tok": 3, "sliding_window": 6},
    ),
    "qwen3-moe": (
        hf.Qwen3MoeConfig,
        UNUSUAL
        | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "head_dim": 8}
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}
        | {"use_sliding_window": True, "sliding_window": 7, "attention_bias": True},
    ),
    "qwen2": (
        hf.Qwen2Config,
        LLAMA | {"rope_parameters": LINEAR},
    ),
    "qwen3": (hf.Qwen3Config, LLAMA | {"head_dim": 10, "rms_norm_eps": 1e-3}),
    "qwen2-window": (
        hf.Qwen2Config,
        LLAMA
        | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
        | {"rope_parameters": YARN},
    ),
    "qwen3_5": (hf.Qwen3_5TextConfig, HYBRID | {"tie_word_embeddings": True}),
    "qwen3_5-moe": (
        hf.Qwen3_5MoeTextConfig,
        {key: value for key, value in HYBRID.items() if key != "intermediate_size"}
        | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
        | {"shared_expert_intermediate_size": 14},
    ),
    "gemma2": (hf.Gemma2Config, GEMMA | {"attn_logit_softcapping": 1.5, "rope_parameters": LINEAR}),
    "gemma3": (
        hf.Gemma3TextConfig,
        GEMMA
        | {"layer_types": [SLIDING, SLIDING, FULL], "tie_word_embeddings": False}
        | {"rope_parameters": {FULL: LINEAR, SLIDING: {"rope_type": "default", "rope_theta": 9.0}}},
    ),
    "phi3": (hf.Phi3Config, PHI3 | {"original_max_position_embeddings": 8, "sliding_window": 5}),
    "smollm3": (
        hf.SmolLM3Config,
        UNUSUAL
        | {"num_hidden_layers": 3, "no_rope_layers": [1, 0, 1], "mlp_bias": True}
        | {
            "use_sliding_window": True,
            "sliding_window": 5,
            "rope_parameters": YARN | {"attention_factor": 1.4},
        },
    ),
    "granite": (
        hf.GraniteConfig,
        UNUSUAL
        | {"embedding_multiplier": 3.0, "attention_multiplier": 0.7, "mlp_bias": True}
        | {"residual_multiplier": 0.4, "logits_scaling": 1.7, "tie_word_embeddings": True},
    ),
    "granitemoe": (
        hf.GraniteMoeConfig,
        UNUSUAL
        | {"embedding_multiplier": 3.0, "attention_multiplier": 0.7, "attention_bias": True}
        | {"residual_multiplier": 0.4, "logits_scaling": 1.7, "tie_word_embeddings": True}
        | {"num_local_experts": 7, "num_experts_per_tok": 3},
    ),
    "olmo2": (hf.Olmo2Config, UNUSUAL | {"rope_parameters": LLAMA3}),
    "gpt_neox": (
        hf.GPTNeoXConfig,
        NEOX
        | {"num_attention_heads": 3, "layer_norm_eps": 1e-3, "hidden_act": "gelu_fast"}
        | {"rope_parameters": LINEAR | {"partial_rotary_factor": 0.5}},
    ),
    "gpt_neox-serial": (
        hf.GPTNeoXConfig,
        NEOX
        | {"use_parallel_residual": False, "attention_bias": False, "num_attention_heads": 3}
        | {"tie_word_embeddings": True},
    ),
}


def save_model(name, folder, dtype=torch.float32, **options):
    """Norms and biases are random too, so that a mix-up of any tensor shows."""
    torch.manual_seed(0)
    kind, keys = CONFIGS[name]
    model = hf.AutoModelForCausalLM.from_config(kind(**keys, **ENDS))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, **options)
    save_tokenizer(folder)
    return load(folder)


def load(folder):
    """Only eager attention applies Gemma 2's soft cap."""
    model, report = hf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, attn_implementation="eager"
    )
    assert not any(report.values()), report
    return model


def params(folder, **model):
    data = {"data_dir": str(TEXT), "batch_size": 3, "max_sequence_length": 13}
    return {
        "model": {"pretrained": str(folder)} | model,
        "optimizer": {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True},
        "train_input": data,
        "eval_input": data | {"batch_size": 4},
        "runconfig": {"max_steps": 10, "save_stream": 10, "eval_steps": 1},
    }


def batches(done, split="train"):
    fields = (done.stream(name, split) for name in ("input_ids", "labels", "attention_mask"))
    for batch in zip(*fields, strict=True):
        used = np.flatnonzero(batch[2].any(0))[-1] + 1
        ids, labels, mask = (torch.from_numpy(field[:, :used]) for field in batch)
        yield ids.long(), labels.long(), mask


def loss_of(model, batch):
    ids, labels, mask = batch
    logits = model(input_ids=ids).logits.flatten(0, 1)
    losses = F.cross_entropy(logits, labels.flatten(), reduction="none")
    return (losses * mask.flatten()).sum() / mask.sum()


def evaluate(model, done):
    with torch.no_grad():
        return loss_of(model.eval(), next(batches(done, "eval"))).item()


def train(model, steps, loss, rate=RATE):
    """The losses and gradient norms of AdamW, with a batch for each step."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer, losses, norms = torch.optim.AdamW(trained, rate, weight_decay=0), [], []
    for batch in steps:
        optimizer.zero_grad()
        value = loss(model, batch)
        value.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(trained, np.inf).item())
        optimizer.step()
        losses.append(value.item())
    return losses, norms


def require_training(done, losses, norms, norm_tolerance=1e-3):
    """Gives the largest difference in a loss."""
    assert done.column("loss")[0] == approx(losses[0], abs=1e-4)
    assert done.column("loss") == approx(losses, abs=1e-3)
    assert done.column("grad_norm") == approx(norms, rel=norm_tolerance)
    return np.abs(np.subtract(losses, done.column("loss"))).max()


def export(source, folder, *flags):
    trainhost("export", source, "--to", folder, *flags)
    return folder


def greedy(folder, prompt, count, chat=None):
    """The text that `trainhost generate` should print."""
    tokenizer, model = hf.AutoTokenizer.from_pretrained(folder), load(folder)
    if chat is None:
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        messages = [*chat, {"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
    ids = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0].tolist()
    if ids[-1] in np.atleast_1d(model.generation_config.eos_token_id):
        ids.pop()
    return tokenizer.decode(ids[0 if chat is None else inputs["input_ids"].shape[1] :]) + "\n"
