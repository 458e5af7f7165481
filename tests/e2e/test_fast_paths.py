"""At its published shapes, each dense family runs on fast kernels alone, with Llama's fusions."""

import re
from collections import Counter

import pytest
from test_cuda import REAL

needs_cuda = pytest.mark.skipif(not REAL.exists(), reason="no CUDA toolkit")


def shape(vocabulary, hidden, width, heads, groups, size):
    keys = {"vocab_size": vocabulary, "hidden_size": hidden, "filter_size": width}
    keys |= {"num_heads": heads, "attention_inner_dim": heads * size}
    grouped = {"extra_attention_params": {"num_kv_groups": groups}}
    return keys | grouped | {"attention_module": "multiquery_attention"}


GEMMA = {
    "nonlinearity": "geglu_tanh",
    "zero_centered_gamma": True,
    "norm_first_sandwich": True,
    "embeddings_scale": 48,
    "attention_sliding_window_length": 128,
    "layer_types": ["sliding_attention", "full_attention"],
}
QK_NORM = {"attention_qk_norm_layer": "rmsnorm"}
PYTHIA = {"norm_type": "layernorm", "nonlinearity": "gelu", "use_parallel_residual": True}
PYTHIA |= dict.fromkeys(
    ["use_projection_bias_in_attention", "use_ffn_bias_in_attention", "use_ffn_bias"], True
)
MODELS = {
    "llama-3.2-1b": shape(128256, 2048, 8192, 32, 8, 64),
    "gemma-2-2b": shape(256000, 2304, 9216, 8, 4, 256)
    | GEMMA
    | {"attention_logit_softcapping": 50, "final_logit_softcapping": 30},
    "gemma-3-1b": shape(262144, 1152, 6912, 4, 1, 256)
    | GEMMA
    | QK_NORM
    | {"rope_local_base_freq": 1e4, "rope_theta": 1e6},
    "phi-3-mini": shape(32064, 3072, 8192, 32, 32, 96) | {"attention_sliding_window_length": 127},
    "phi-4-mini": shape(200064, 3072, 8192, 24, 8, 128) | {"rotary_dim": 96},
    "smollm3-3b": shape(128256, 2048, 11008, 16, 4, 128) | {"no_rope_layers": [1, 0]},
    "granite-3.1-2b": shape(49155, 2048, 8192, 32, 8, 64)
    | {"embeddings_scale": 12, "residual_multiplier": 0.22, "logits_scaling": 8},
    "olmo-2-1b": shape(100352, 2048, 8192, 16, 16, 128)
    | QK_NORM
    | {"attention_qk_norm_across_heads": True, "norm_after": True},
    "pythia-2.8b": shape(50304, 2560, 10240, 32, 32, 80) | PYTHIA | {"rotary_dim": 20},
}
PASSES = 2 * 2  # through a layer, in a step of two layers and two micro-batches


def params_of(name, **more):
    model = {"name": "llama", "num_hidden_layers": 2, "max_position_embeddings": 512}
    data = {"data_processor": "SyntheticDataProcessor", "max_sequence_length": 512}
    return {
        "model": model | MODELS[name] | {"mixed_precision": True} | more,
        "optimizer": {"learning_rate": 1e-4},
        "train_input": data | {"batch_size": 16, "micro_batch_size": 8},
        "runconfig": {"max_steps": 1},
    }


def ops_around_lowering(done, backend):
    """How many nodes each op has, before lowering and after it."""
    dump = done.file.with_name("graph.txt")
    done.run(f"--backend={backend}", "--validate_only", "--dump_graph", dump)
    counts = [Counter(), Counter()]
    for program in re.split(r"^(?=program )", dump.read_text(), flags=re.MULTILINE)[1:]:
        lowered = "after lowering" in program.partition("\n")[0]
        counts[lowered].update(re.findall(r" = (\w+)\(", program))
    return counts


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", MODELS)
def test_no_composite_is_lowered(job, name, backend):
    before, after = ops_around_lowering(job(params_of(name)), backend)
    assert before["attention_gradient"] and before["output_loss"]
    assert after == before


def modelled_costs(job, name):
    report = job(params_of(name)).compiled("--backend=cuda", env={"CUDA_VISIBLE_DEVICES": ""})
    assert not report["fallbacks"]
    return report["modelled_costs"]


@needs_cuda
@pytest.mark.parametrize("name", MODELS)
def test_cuda_fuses_gates_and_merges_matmuls_and_moves_little_else(job, name):
    costs = modelled_costs(job, name)
    keys = MODELS[name]
    assert ("activation_gradient+mul" in costs) == (keys.get("nonlinearity") != "gelu")
    merged = 6 if "attention_qk_norm_layer" in keys else 4  # that norm keeps q, k and v apart
    linears = sum(line["launches"] for op, line in costs.items() if op.startswith("linear"))
    assert linears == merged * PASSES
    alone = sum(costs[op]["seconds"] for op in ("add", "mul", "copy") if op in costs)
    assert alone < 0.01 * sum(line["seconds"] for line in costs.values())


@needs_cuda
def test_rope_does_not_take_the_backward_pass_away_from_cudnn(job):
    """RoPE is a kernel of its own in both passes, or in a build without cuDNN in neither."""
    rope = modelled_costs(job, "llama-3.2-1b").get("rope", {"launches": 0})
    assert rope["launches"] in (0, 2 * PASSES)


def attention_flops(job, length):
    params = params_of("phi-3-mini", max_position_embeddings=length)
    done = job(params, train_input__max_sequence_length=length)
    costs = done.compiled("--backend=cuda", env={"CUDA_VISIBLE_DEVICES": ""})["modelled_costs"]
    return costs["attention"]["flops"] + costs["attention_gradient"]["flops"]


@needs_cuda
def test_a_window_makes_attention_s_cost_linear_in_the_length(job):
    assert attention_flops(job, 4096) / attention_flops(job, 2048) == pytest.approx(2, rel=0.02)
