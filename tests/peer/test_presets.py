"""Each decoder's preset against transformers' model of that shape."""

import json
import re

import pytest
import torch
import transformers as hf
from harness import trainhost


def shape(hidden, layers, heads, groups, width, **more):
    keys = {"hidden_size": hidden, "num_hidden_layers": layers, "num_attention_heads": heads}
    return keys | {"num_key_value_heads": groups, "intermediate_size": width} | more


def gpt2(hidden, layers, heads, **more):
    return hf.GPT2Config(n_embd=hidden, n_layer=layers, n_head=heads, **more)


TIED = {"tie_word_embeddings": True}
LLAMA = {"rms_norm_eps": 1e-5}
LLAMA3 = LLAMA | {"vocab_size": 128256, "max_position_embeddings": 8192, "rope_theta": 5e5}
MISTRAL = LLAMA | {"max_position_embeddings": 32768}
QWEN3 = {"head_dim": 128, "max_position_embeddings": 40960, "rope_theta": 1e6}
GEMMA3 = {"vocab_size": 262144, "max_position_embeddings": 32768, "sliding_window": 512}
PHI4 = {"vocab_size": 100352, "max_position_embeddings": 16384, "rope_theta": 2.5e5}
PHI4 |= {"original_max_position_embeddings": 16384}
GRANITE = LLAMA | TIED | {"vocab_size": 49155, "max_position_embeddings": 131072}
GRANITE |= {"embedding_multiplier": 12.0, "residual_multiplier": 0.22}
GRANITE |= {"attention_multiplier": 1 / 64, "logits_scaling": 8.0, "rope_theta": 5e6}
GRANITE_MOE = GRANITE | {"logits_scaling": 6.0, "rope_theta": 1.5e6, "rms_norm_eps": 1e-6}
GRANITE_MOE |= {"num_local_experts": 32, "num_experts_per_tok": 8}
OLMO2 = {"vocab_size": 100352, "max_position_embeddings": 4096, "rope_theta": 5e5}
OLMO2 |= {"rms_norm_eps": 1e-6}
PRESETS = {
    "gpt-mini": gpt2(256, 4, 4, vocab_size=256, n_positions=256),
    "gpt2-124m": gpt2(768, 12, 12),
    "gpt2-355m": gpt2(1024, 24, 16),
    "gpt2-774m": gpt2(1280, 36, 20),
    "gpt2-1558m": gpt2(1600, 48, 25),
    "llama-135m": hf.LlamaConfig(**shape(576, 30, 9, 3, 1536, vocab_size=49152), **LLAMA, **TIED),
    "llama-7b": hf.LlamaConfig(**LLAMA),
    "llama3-8b": hf.LlamaConfig(**shape(4096, 32, 32, 8, 14336), **LLAMA3),
    "llama3-70b": hf.LlamaConfig(**shape(8192, 80, 64, 8, 28672), **LLAMA3),
    "mistral-7b": hf.MistralConfig(**MISTRAL),
    "mixtral-8x7b": hf.MixtralConfig(**MISTRAL),
    "qwen2.5-7b": hf.Qwen2Config(
        **shape(3584, 28, 28, 4, 18944, vocab_size=152064, rope_theta=1e6),
        max_position_embeddings=131072,
    ),
    "qwen3-0.6b": hf.Qwen3Config(**shape(1024, 28, 16, 8, 3072), **QWEN3, **TIED),
    "qwen3-8b": hf.Qwen3Config(**shape(4096, 36, 32, 8, 12288), **QWEN3),
    "qwen3-30b-a3b": hf.Qwen3MoeConfig(num_hidden_layers=48, norm_topk_prob=True, **QWEN3),
    "qwen3.5-9b": hf.Qwen3_5TextConfig(max_position_embeddings=262144, rope_theta=1e7),
    "qwen3.5-35b-a3b": hf.Qwen3_5MoeTextConfig(max_position_embeddings=262144, rope_theta=1e7),
    "gemma2-2b": hf.Gemma2Config(),
    "gemma2-9b": hf.Gemma2Config(**shape(3584, 42, 16, 8, 14336)),
    "gemma3-270m": hf.Gemma3TextConfig(**shape(640, 18, 4, 1, 2048), **GEMMA3),
    "gemma3-1b": hf.Gemma3TextConfig(**shape(1152, 26, 4, 1, 6912), **GEMMA3),
    "phi3-mini": hf.Phi3Config(sliding_window=2047),
    "phi4-14b": hf.Phi3Config(**shape(5120, 40, 40, 10, 17920), **PHI4),
    "smollm3-3b": hf.SmolLM3Config(max_position_embeddings=65536, rope_theta=5e6),
    "granite3-2b": hf.GraniteConfig(**shape(2048, 40, 32, 8, 8192), **GRANITE),
    "granite3-1b-a400m": hf.GraniteMoeConfig(**shape(1024, 24, 16, 8, 512), **GRANITE_MOE),
    "olmo2-1b": hf.Olmo2Config(**shape(2048, 16, 16, 16, 8192), **OLMO2),
    "olmo2-7b": hf.Olmo2Config(**OLMO2),
    "pythia-70m": hf.GPTNeoXConfig(**shape(512, 6, 8, 8, 2048, vocab_size=50304)),
    "pythia-6.9b": hf.GPTNeoXConfig(**shape(4096, 32, 32, 32, 16384)),
}
# These belong to a tokenizer or a folder.
UNCOMPARED = {"name", "preset", "pretrained", "pad_token_id"}


def sized(job, **model):
    data = {"data_dir": "none", "batch_size": 1, "max_sequence_length": 64}
    sections = {"optimizer": {"learning_rate": 1e-4}, "runconfig": {"max_steps": 1}}
    return job({"model": model, "train_input": data} | sections)


def architecture(job):
    """A list for the layers is repeated over them."""
    keys = {key: value for key, value in job.resolved()["model"].items() if key not in UNCOMPARED}
    for key in keys.keys() & {"layer_types", "no_rope_layers"}:
        keys[key] = [keys[key][i % len(keys[key])] for i in range(keys["num_hidden_layers"])]
    return keys


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_transformers_parameter_count_and_the_keys_of_an_import(job, tmp_path, name):
    config, preset = PRESETS[name], sized(job, preset=name)
    with torch.device("meta"):
        count = hf.AutoModelForCausalLM.from_config(config).num_parameters()
    preset.run("--validate_only", "--synthetic", env={"HF_HUB_OFFLINE": 1})
    assert f"with {count:,} parameters" in preset.last.stdout
    written = config.to_diff_dict()
    # GPT-2's presets have the Model Zoo's exact GELU.
    written |= {"activation_function": "gelu"} if config.model_type == "gpt2" else {}
    (tmp_path / "config.json").write_text(json.dumps(written))
    assert architecture(preset) == architecture(sized(job, pretrained=str(tmp_path)))


def test_every_preset_is_compared():
    listed = re.search(r"Presets: (.*)\.", trainhost("--help", "gpt2").stdout)[1]
    assert set(listed.split(", ")) - {"llama"} == PRESETS.keys()
