"""GGUF files: tensors, types and refusals. tests/peer runs them in llama.cpp."""

import numpy as np
import pytest
from gguf_file import read_gguf
from harness import GPT, MLP, trainhost
from pytest import approx

WIDE = GPT["model"] | {"hidden_size": 96, "filter_size": 200, "initializer_range": 0.2}
LLAMA = WIDE | {"norm_type": "rmsnorm", "position_embedding_type": "rotary"}
LLAMA |= {"nonlinearity": "swiglu", "use_ffn_bias": False, "use_ffn_bias_in_attention": False}
QWEN3 = LLAMA | {"attention_qk_norm_layer": "rmsnorm"}
GEMMA = QWEN3 | {"nonlinearity": "geglu_tanh", "norm_first_sandwich": True}
LONG = {"max_position_embeddings": 1024}
LLAMA3 = {"pos_scaling_type": "llama3", "pos_scaling_factor": 8}
EXPERTS = {"num_experts": 3, "top_k": 2}
FULL, SLIDING = "full_attention", "sliding_attention"


def trained(job, model, **changes):
    data = GPT["train_input"] | {"max_sequence_length": 8}
    return job(GPT | {"model": model, "train_input": data}, runconfig__max_steps=2, **changes).run()


def export(done, *flags, name="model.gguf", **options):
    file = done.file.with_name(name)
    done.last = trainhost("export", done.dir, "--to", file, *flags, **options)
    return file


def refusal(done, *flags):
    before = set(done.file.parent.iterdir())
    export(done, *flags, status=2)
    assert set(done.file.parent.iterdir()) == before
    return done.last.stderr


def test_gpt2_joins_its_projections_and_gets_the_biases_that_it_lacks(job):
    done = trained(job, WIDE | {"use_ffn_bias": False, "attention_logits_alpha": 3})
    metadata, tensors = read_gguf(export(done))
    ours = done.tensors()
    assert metadata["general.architecture"] == "gpt2"
    assert (metadata["gpt2.context_length"], metadata["gpt2.feed_forward_length"]) == (8, 200)
    for leaf in ("weight", "bias"):
        q, k, v = (ours[f"model/block/1/attention/{p}/{leaf}"] for p in ("query", "key", "value"))
        assert tensors[f"blk.1.attn_qkv.{leaf}"].values() == approx(np.concatenate([3 * q, k, v]))
    assert not tensors["blk.0.ffn_up.bias"].values().any()
    assert "output.weight" not in tensors


def test_heads_are_split_into_halves_only_where_llama_cpp_rotates_those(job):
    for model, order in ((LLAMA, np.arange(48)), (QWEN3, np.r_[0:48:2, 1:48:2])):
        done = trained(job, model)
        ours = done.tensors()["model/block/0/attention/key/weight"].reshape(2, 48, 96)
        theirs = read_gguf(export(done))[1]["blk.0.attn_k.weight"].values()
        assert np.array_equal(theirs, ours[:, order].reshape(96, 96))


def test_each_type_is_as_near_as_its_steps_allow_on_any_number_of_threads(job):
    done = trained(job, LLAMA)
    exact = read_gguf(export(done))[1]
    steps = {"float16": 2**-11, "bfloat16": 2**-8, "q8_0": 1 / 254 + 2**-11, "q4_0": 1 / 8 + 2**-11}
    for dtype, step in steps.items():
        file = export(done, "--dtype", dtype, env={"OMP_NUM_THREADS": 1})
        tensors = read_gguf(file)[1]
        assert tensors["blk.0.ffn_up.weight"].type == dtype
        assert tensors["blk.0.ffn_norm.weight"] == exact["blk.0.ffn_norm.weight"]
        for name in ("blk.0.ffn_up.weight", "token_embd.weight"):
            wanted = exact[name].values().reshape(-1, 32)
            error = np.abs(tensors[name].values().reshape(-1, 32) - wanted)
            assert (error.max(1) <= step * np.abs(wanted).max(1)).all()
        again = export(done, "--dtype", dtype, name="again.gguf", env={"OMP_NUM_THREADS": 3})
        assert read_gguf(again)[1] == tensors
    assert tensors["token_embd.weight"].type == "q8_0"  # it is the output layer too
    assert tensors["blk.0.ffn_down.weight"].type == "float16"
    assert f"2 of {len(tensors)} tensors are in float16" in done.log()


def test_a_value_that_a_type_cannot_hold_leaves_the_earlier_file(job):
    done = trained(job, LLAMA | {"embeddings_scale": 1e9})
    earlier = export(done).read_bytes()
    for dtype in ("float16", "q8_0"):
        assert f"token_embd.weight has values too large for {dtype}" in refusal(
            done, "--dtype", dtype
        )
    assert done.file.with_name("model.gguf").read_bytes() == earlier


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (WIDE | {"nonlinearity": "relu"}, "nonlinearity"),
        (WIDE | {"position_embedding_type": "alibi"}, "position_embedding_type"),
        (WIDE | {"use_bias_in_output": True}, "use_bias_in_output"),
        (LLAMA | {"attention_sliding_window_length": 4}, "attention_sliding_window_length"),
        (LLAMA | {"no_rope_layers": [0, 1]}, "no_rope_layers"),
        (LLAMA | {"final_logit_softcapping": 5}, "final_logit_softcapping"),
        (LLAMA | {"moe_params": EXPERTS | {"num_shared_experts": 1}}, "num_shared_experts"),
        (LLAMA | {"moe_params": EXPERTS | {"top_k": 1}}, "expert_weighting_normalization"),
        (QWEN3 | {"use_ffn_bias_in_attention": True}, "use_ffn_bias_in_attention"),
        (QWEN3 | {"attention_qk_norm_eps": 0.1}, "attention_qk_norm_eps"),
        (QWEN3 | {"rotary_dim": 8}, "rotary_dim"),
        (QWEN3 | LLAMA3, "pos_scaling_type"),
        (
            GEMMA | {"attention_sliding_window_length": 4, "layer_types": [FULL, SLIDING]},
            "layer_types",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_llama_cpp_would_compute_otherwise_is_refused_by_its_key(job, model, key):
    (line,) = refusal(trained(job, model), "--logging=error").splitlines()
    assert f"{key}: llama.cpp's " in line


def test_a_model_without_an_architecture_is_refused_by_name(job):
    assert "no architecture for a fc_mnist model" in refusal(job(MLP).run())


def test_the_context_ends_within_a_window_that_llama_cpp_lacks(job):
    mistral = {"attention_sliding_window_length": 700, "use_projection_bias_in_attention": False}
    done = trained(job, LLAMA | LONG | mistral)
    assert read_gguf(export(done))[0]["llama.context_length"] == 512
    assert "context length is 512, not 1024" in done.log()


def test_a_gemma_whose_layers_all_slide_gets_an_empty_block(job):
    done = trained(job, GEMMA | {"attention_sliding_window_length": 4, "num_hidden_layers": 6})
    metadata, tensors = read_gguf(export(done))
    assert (
        metadata["gemma3.block_count"] == metadata["gemma3.attention.sliding_window_pattern"] == 7
    )
    assert not tensors["blk.6.post_ffw_norm.weight"].values().any()
    assert "Ollama's own code for gemma3 does not follow this model.layer_types" in done.log()


def test_experts_are_stacked_and_their_router_stays_exact(job):
    done = trained(job, LLAMA | {"moe_params": EXPERTS})
    tensors, ours = read_gguf(export(done, "--dtype=q8_0"))[1], done.tensors()
    router, up = tensors["blk.1.ffn_gate_inp.weight"], tensors["blk.1.ffn_up_exps.weight"]
    assert np.array_equal(router.values(), ours["model/block/1/moe/router/weight"])
    assert up.type == "q8_0"
    assert np.allclose(up.values(), ours["model/block/1/moe/up/weight"], atol=0.005)


def test_longrope_has_both_tensors_and_the_short_context(job):
    factors = {"short_factor": [1.5, 2], "long_factor": [3, 4]}
    scaling = factors | {"original_max_position_embeddings": 256}
    model = LLAMA | LONG | {"rotary_dim": 4, "pos_scaling_type": "longrope"}
    metadata, tensors = read_gguf(export(trained(job, model | {"pos_scaling_extra_args": scaling})))
    assert metadata["phi3.context_length"] == 256
    for kind in ("short", "long"):
        assert tensors[f"rope_factors_{kind}.weight"].values() == approx(factors[f"{kind}_factor"])


def test_an_adapter_on_its_base_is_the_merged_model(job):
    base = trained(job, QWEN3)
    lora = {"lora_params": {"r": 4, "alpha": 12}}
    done = job(base.params | {"model": QWEN3 | lora}, optimizer__learning_rate=0.1)
    done.run("--checkpoint_path", base.checkpoint(), "--load_checkpoint_states=model")
    before, merged = read_gguf(export(base))[1], read_gguf(export(done))[1]
    metadata, adapter = read_gguf(export(done, "--adapter", name="adapter.gguf"))
    assert (metadata["general.type"], metadata["adapter.lora.alpha"]) == ("adapter", 12)
    changed = {name for name in merged if merged[name] != before[name]}
    assert "blk.1.attn_q.weight" in changed
    assert set(adapter) == {f"{name}.lora_{half}" for name in changed for half in "ab"}
    for name in changed:
        a, b = (adapter[f"{name}.lora_{half}"].values() for half in "ab")
        assert np.allclose(before[name].values() + 3 * b @ a, merged[name].values(), atol=1e-5)
    assert "add --overwrite" in refusal(done, "--adapter")  # onto the merged model
    assert "trained without model.lora_params" in refusal(base, "--adapter")


@pytest.mark.parametrize(
    ("lora", "cause"),
    [
        ({"use_dora": True}, "does not apply DoRA"),
        ({"modules_to_save": ["norm"]}, "cannot take a whole weight"),
        ({"target_modules": ["embed_tokens"]}, "apart from a tied output layer"),
    ],
    ids=["dora", "whole", "tied"],
)
def test_an_adapter_that_is_more_than_lora_exports_only_merged(job, lora, cause):
    base = trained(job, LLAMA)
    done = job(base.params | {"model": LLAMA | {"lora_params": {"r": 2} | lora}})
    done.run("--checkpoint_path", base.checkpoint(), "--load_checkpoint_states=model")
    assert cause in refusal(done, "--adapter")
    before, merged = read_gguf(export(base))[1], read_gguf(export(done))[1]
    assert merged != before
    if "target_modules" in lora:
        assert merged["output.weight"] == before["token_embd.weight"] != merged["token_embd.weight"]


def test_only_an_earlier_export_is_replaced_unasked(job):
    done = trained(job, WIDE)
    for name in ("model.gguf", "model.Modelfile"):
        theirs = done.file.with_name(name)
        theirs.write_text("someone's")
        assert f"{theirs}: exists" in refusal(done)
        assert theirs.read_text() == "someone's"
        read_gguf(export(done, "--overwrite"))
        export(done).unlink()


def test_an_edited_modelfile_is_not_replaced_unasked(job):
    done = trained(job, WIDE)
    export(done)
    modelfile = done.file.with_name("model.Modelfile")
    written = modelfile.read_text()
    modelfile.write_text(written + "SYSTEM Be brief.\n")
    assert f"{modelfile}: exists, and was edited" in refusal(done)
    assert modelfile.read_text() == written + "SYSTEM Be brief.\n"
    modelfile.write_text(written)
    done.file.with_name("model.gguf").unlink()  # as after `ollama create`
    export(done)
