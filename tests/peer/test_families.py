"""Import, training, LoRA, generation and export of tiny models, against transformers and peft."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from chats import VOCABULARY, conversations, save_rows
from families import installed_families
from harness import GPT, PRIMITIVES, fixture_plugin, trainhost, with_base
from packaging.version import Version
from pytest import approx
from safetensors.torch import load_file
from tiny import (
    CONFIGS,
    batches,
    evaluate,
    export,
    load,
    loss_of,
    params,
    require_training,
    save_model,
    train,
)
from tokenizers import Tokenizer, decoders, models

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")
EMULATOR = fixture_plugin("backend-standin")
EVERY_BACKEND = {
    "cpu": ["--backend", "cpu"],
    "primitives": ["--backend", PRIMITIVES],
    "hpu": ["--backend", "hpu"],
    "wse": ["--backend", "wse"],
    "emulator": ["--backend", EMULATOR, "--set=standin.check=never"],
}
BACKENDS = pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
LORA = {"r": 3, "alpha": 5}


def assert_same_training(model, done, record_property):
    record_property("error", require_training(done, *train(model, batches(done), loss_of)))


def eval_loss(done):
    return approx(done.column("loss", "eval")[-1], abs=1e-4)


def training(job, tmp_path, record_property, name, backend):
    model = save_model(name, tmp_path / "base")
    done = job(params(tmp_path / "base")).run(*backend)
    assert done.last.stderr == ""
    assert_same_training(model, done, record_property)
    exported = load(export(done.dir, tmp_path / "tuned"))
    assert type(exported) is type(model)
    assert evaluate(exported, done) == eval_loss(done)


def pefts_targets(model, targets):
    """To PEFT, experts are parameters, and its own all-linear would take the routers too."""
    experts = [name for name, _ in model.named_parameters() if ".experts." in name]
    if not experts:
        return {"target_modules": targets}
    if Version(peft.__version__) < Version("0.19"):
        pytest.skip("before 0.19, PEFT swaps the A and B of experts")
    linear = ("_proj", "_qkv", "_proj_a", "_proj_b", "_proj_z", "expert_gate")
    ends = linear if targets == "all-linear" else tuple(targets)
    return {
        "target_modules": [name for name, _ in model.named_modules() if name.endswith(ends)],
        "target_parameters": [name for name in experts if name.endswith(ends)],
    }


def lora(job, tmp_path, record_property, name, backend, targets="all-linear"):
    base = tmp_path / "base"
    model = save_model(name, base)
    config = peft.LoraConfig(r=LORA["r"], lora_alpha=LORA["alpha"], **pefts_targets(model, targets))
    model = peft.get_peft_model(model, config)
    done = job(params(base, lora_params=LORA | {"target_modules": targets}))
    done.run(*backend, "--save_initial_checkpoint")
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    weights = load_file(first / "adapter_model.safetensors")
    assert weights.keys() == peft.get_peft_model_state_dict(model).keys()
    peft.set_peft_model_state_dict(model, weights)
    trained, _ = model.get_nb_trainable_parameters()
    assert done.json("compile_report.json")["trained_parameters"] == trained
    assert_same_training(model, done, record_property)

    assert evaluate(load(export(done.dir, tmp_path / "merged")), done) == eval_loss(done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(adapter, attn_implementation="eager")
    assert peft.get_peft_model_state_dict(adapted).keys() == weights.keys()
    assert evaluate(adapted, done) == eval_loss(done)


def generation(job, tmp_path, record_property, name, backend):
    """A short prompt leaves the window while decoding, and a long one starts beyond it. Each token
    is a letter of its own, so the same text means the same tokens."""
    model, count = save_model(name, tmp_path), 16
    assert (getattr(model.config, "sliding_window", None) or 0) < count
    letters = [chr(0x4E00 + token) for token in range(VOCABULARY)]
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").unlink()
    for length in 2, 70:
        ids = torch.randint(3, VOCABULARY, (1, length))
        prompt = "".join(letters[token] for token in ids[0])
        flags = ["--prompt", prompt, "--max_tokens", count, "--temperature", 0, "--ignore_eos"]
        printed = trainhost("generate", tmp_path, *flags, *backend).stdout
        ids = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=count,
            do_sample=False,
            eos_token_id=None,
            use_cache=name != "phi3",  # at LongRoPE's switch, 5.17 drops its cache and the context
        )
        assert [letters.index(letter) for letter in printed.strip()] == ids[0].tolist()


@pytest.mark.parametrize("backend", EVERY_BACKEND)
@pytest.mark.parametrize("check", [training, lora, generation])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_agrees_with_transformers(job, tmp_path, record_property, name, check, backend):
    if backend == "emulator" and not EMULATOR.exists():
        pytest.skip("no CUDA toolkit")
    check(job, tmp_path, record_property, name, EVERY_BACKEND[backend])


def test_every_decoder_family_has_a_tiny_config():
    ours = {family["model_type"] for family in installed_families() if family["decoder"]}
    assert ours == {kind.model_type for kind, _ in CONFIGS.values()}


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("gpt2-odd", ["c_attn", "mlp.c_proj"]),
        ("mistral", ["q_proj", "v_proj"]),
        ("mixtral", ["gate_up_proj"]),
        ("qwen3-moe", ["q_proj", "down_proj"]),
        ("qwen2", ["k_proj", "layers.1.mlp.up_proj"]),
    ],
)
def test_lora_takes_pefts_names_for_its_targets(job, tmp_path, record_property, name, targets):
    lora(job, tmp_path, record_property, name, [], targets)


@pytest.mark.parametrize("name", CONFIGS)
def test_an_import_exports_the_same_tensors(tmp_path, name):
    save_model(name, tmp_path / "base")
    first, second = (
        load_file(folder / "model.safetensors")
        for folder in (tmp_path / "base", export(tmp_path / "base", tmp_path / "again"))
    )
    assert first.keys() == second.keys()
    folded = "c_attn" if name == "gpt2-odd" else "?"
    assert all(first[key].equal(second[key]) for key in first if folded not in key)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_narrow_sharded_weights_evaluate_with_no_checkpoint(job, tmp_path, name, dtype):
    model = save_model(name, tmp_path / "base", dtype, max_shard_size="10KB")
    assert len(list((tmp_path / "base").glob("model-*.safetensors"))) > 2
    done = job(params(tmp_path / "base")).run("--mode", "eval")
    assert evaluate(model, done) == eval_loss(done)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_export_rounds_as_pytorch_does(tmp_path, dtype):
    model = save_model("llama", tmp_path / "base")
    model.model.embed_tokens.weight.data *= torch.logspace(-9, 4, 24)
    model.save_pretrained(tmp_path / "base")
    narrow = export(tmp_path / "base", tmp_path / "narrow", "--dtype", dtype)
    wide = load_file(export(narrow, tmp_path / "wide") / "model.safetensors")
    for key, tensor in load_file(narrow / "model.safetensors").items():
        assert tensor.equal(model.state_dict()[key].to(getattr(torch, dtype)))
        assert tensor.float().equal(wide[key])


@BACKENDS
@pytest.mark.parametrize("name", CONFIGS)
def test_packed_chats_train_as_padded_ones_do(job, tmp_path, record_property, name, backend):
    model, rows = save_model(name, tmp_path / "base"), conversations(30)
    data = {"data_processor": "ChatDataProcessor", "batch_size": 3, "shuffle": False}
    data |= {"data_dir": save_rows(tmp_path / "chats.jsonl", rows)}
    done = job(params(tmp_path / "base") | {"train_input": data, "eval_input": data})
    assert_same_training(model, done.run("--backend", backend), record_property)

    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(export(done.dir, tmp_path / "tuned"))
    for row, ids in zip(rows, np.concatenate(done.stream("input_ids")), strict=True):
        expected = tokenizer.apply_chat_template(row["messages"], return_dict=False)
        assert ids.tolist() == expected + [0] * (len(ids) - len(expected))
    stops = json.loads((tmp_path / "tuned" / "generation_config.json").read_text())["eos_token_id"]
    assert set(tokenizer.convert_ids_to_tokens(stops)) == {"<|im_end|>", "<|endoftext|>"}


ROTARY = {"norm_type": "rmsnorm", "nonlinearity": "swiglu", "position_embedding_type": "rotary"}
GROUPED = {"num_heads": 4, "attention_module": "multiquery_attention"}
GROUPED |= {"extra_attention_params": {"num_kv_groups": 2}}
UNBIASED = {"use_ffn_bias": False, "use_ffn_bias_in_attention": False}
UNSCALED = {"attention_type": "dot_product"}
MIXTURE = {
    "moe_params": {"num_experts": 3, "top_k": 2, "expert_filter_size": 8},
    "use_ffn_bias": False,
}
HEAD_NORM = {"attention_qk_norm_layer": "rmsnorm", "use_ffn_bias": False}


@pytest.mark.parametrize(
    ("keys", "architecture"),
    [
        ({}, "GPT2LMHeadModel"),
        (GROUPED | UNBIASED | UNSCALED | {"share_embedding_weights": False}, "GPT2LMHeadModel"),
        (GROUPED | {"lora_params": LORA | {"target_modules": "key"}}, "GPT2LMHeadModel"),
        (ROTARY, "LlamaForCausalLM"),
        (ROTARY | MIXTURE, "GraniteMoeForCausalLM"),
        (
            ROTARY | MIXTURE | UNBIASED | {"use_projection_bias_in_attention": False},
            "MixtralForCausalLM",
        ),
        (ROTARY | MIXTURE | HEAD_NORM | {"lora_params": LORA}, "Qwen3MoeForCausalLM"),
        (ROTARY | GROUPED | UNBIASED | UNSCALED | {"nonlinearity": "geglu"}, "LlamaForCausalLM"),
        (ROTARY | HEAD_NORM | UNSCALED | {"attention_inner_dim": 12}, "Qwen3ForCausalLM"),
    ],
)
def test_a_model_from_scratch_exports_with_what_differs_folded_in(
    job, tmp_path, keys, architecture
):
    model = GPT["model"] | {"initializer_range": 0.2} | keys
    done = job(with_base(job, GPT | {"model": model, "eval_input": GPT["train_input"]}))
    done.run("--save_stream=1", "--eval_steps=1")
    exported = load(export(done.dir, tmp_path / "exported"))
    assert type(exported).__name__ == architecture
    assert evaluate(exported, done) == eval_loss(done)
    tokenizer, text = hf.AutoTokenizer.from_pretrained(tmp_path / "exported"), "Ā é\0 🙂 .\r\n"
    assert len(tokenizer) == 256 and tokenizer.encode(text) == list(text.encode())
    assert tokenizer.decode(list(text.encode())) == text
