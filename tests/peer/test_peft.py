"""DoRA, rsLoRA, adapters on the tables, modules_to_save and trainable tokens, against peft."""

import json

import peft
import pytest
import torch
import transformers as hf
from chats import VOCABULARY, save_tokenizer
from harness import PRIMITIVES, trainhost
from pytest import approx
from tiny import (
    ENDS,
    LLAMA,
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

TABLES = ["embed_tokens", "lm_head"]
DORA = {"use_dora": True}
TOKENS = [16, 5, 200, 35, 71]  # the first is the padding, whose row gets no gradient by lookup
BY_LAYER = {"embed_tokens": TOKENS, "lm_head": [7, 35]}
CASES = {
    "dora": ("llama3", DORA),
    "dora-fused": ("gpt_neox", DORA),
    "dora-transposed": ("gpt2", DORA | {"target_modules": ["c_attn", "wte", "lm_head"]}),
    "dora-tables": ("llama", DORA | {"target_modules": ["q_proj", *TABLES]}),
    "dora-hybrid": ("qwen3_5", DORA | {"use_rslora": True}),
    "rslora": ("qwen2", {"use_rslora": True}),
    "rslora-experts": (
        "mixtral",
        {"use_rslora": True, "target_modules": ["q_proj"]}
        | {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]},
    ),
    "tables": ("qwen3", {"target_modules": ["k_proj", *TABLES]}),
    "tied-tables": ("granite", {"target_modules": TABLES}),
    "capped-head": ("gemma2", {"target_modules": ["lm_head", "v_proj"]}),
    "scaled-embedding": ("gemma2", {"target_modules": ["embed_tokens"]}),
    "saved": ("qwen2", {"modules_to_save": [*TABLES, "norm", "layers.1.mlp"]}),
    "saved-tied": ("llama", {"modules_to_save": TABLES}),
    "saved-embedding": ("llama", {"modules_to_save": ["embed_tokens", "input_layernorm"]}),
    "saved-head": ("gpt2", {"modules_to_save": ["lm_head", "h.0.attn.c_attn"]}),
    "tokens": ("qwen2", {"trainable_token_indices": BY_LAYER}),
    "tied-tokens": ("llama", {"trainable_token_indices": TOKENS}),
    "pattern": ("mistral", {"target_modules": r".*\.1\..*(q|up)_proj"}),
    "layers": ("phi3", {"target_modules": ["qkv_proj"], "layers_to_transform": [0]}),
}


def adapted(tmp_path, case):
    name, keys = CASES[case]
    save_model(name, tmp_path / "base")
    keys = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear"} | keys
    config = peft.LoraConfig(task_type="CAUSAL_LM", **keys)
    return peft.get_peft_model(load(str(tmp_path / "base")), config)


def perturb(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)


def long_rows(folder, **model):
    """Of more tokens than one chunk of an adapted output layer takes."""
    whole = params(folder, **model)
    return whole | {"train_input": whole["train_input"] | {"max_sequence_length": 50}}


def eval_loss(done):
    return approx(done.column("loss", "eval")[-1], abs=1e-4)


def load_adapter(folder):
    return peft.AutoPeftModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def require_exports(done, tmp_path):
    assert evaluate(load(export(done.dir, tmp_path / "merged")), done) == eval_loss(done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    assert evaluate(load_adapter(adapter), done) == eval_loss(done)


def generated(source):
    flags = ["--prompt", "The", "--max_tokens", 8, "--temperature", 0, "--ignore_eos"]
    return trainhost("generate", source, *flags).stdout


@pytest.mark.parametrize("case", CASES)
def test_pefts_adapter_trains_on_exports_and_generates(job, tmp_path, case):
    model = adapted(tmp_path, case)
    perturb(model)
    model.save_pretrained(tmp_path / "theirs")
    rows = params if CASES[case][0] == "phi3" else long_rows
    done = job(rows(tmp_path / "theirs")).run()
    assert evaluate(load(export(tmp_path / "theirs", tmp_path / "first")), done) == approx(
        evaluate(model, done), abs=1e-4
    )
    trained, _ = model.get_nb_trainable_parameters()
    assert done.json("compile_report.json")["trained_parameters"] == trained
    require_training(done, *train(model, batches(done), loss_of))
    require_exports(done, tmp_path)
    assert generated(done.dir) == generated(tmp_path / "merged") == generated(tmp_path / "adapter")


@pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
@pytest.mark.parametrize("case", ["dora-tables", "saved-tied", "tied-tokens"])
def test_new_adapters_start_as_pefts_do(job, tmp_path, case, backend):
    """Only the random factors are taken from ours."""
    model, keys = adapted(tmp_path, case), {"r": 3, "alpha": 5} | CASES[case][1]
    whole = long_rows(tmp_path / "base", lora_params=keys)
    still = whole | {"optimizer": {"learning_rate": 1e-30}}
    start = export(job(still).run("--max_steps=1").dir, tmp_path / "start", "--adapter")
    ours, theirs = peft.load_peft_weights(str(start)), peft.get_peft_model_state_dict(model)
    drawn = {key: ours[key] for key in theirs if "lora_A" in key or "embedding_B" in key}
    peft.set_peft_model_state_dict(model, theirs | drawn)
    done = job(whole).run("--backend", backend)
    require_training(done, *train(model, batches(done), loss_of))


def test_dora_on_an_nf4_base_matches_peft_with_bitsandbytes(job, tmp_path):
    torch.manual_seed(0)
    wide = LLAMA | {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.1}
    hf.LlamaForCausalLM(hf.LlamaConfig(**wide, **ENDS)).save_pretrained(tmp_path / "base")
    save_tokenizer(tmp_path / "base")
    nf4 = hf.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    base = hf.AutoModelForCausalLM.from_pretrained(
        str(tmp_path / "base"), quantization_config=nf4, dtype=torch.float32, device_map="cpu"
    )
    keys = DORA | {"use_rslora": True, "target_modules": ["q_proj", "down_proj", "lm_head"]}
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", **keys)).train()
    perturb(model)
    model.save_pretrained(tmp_path / "theirs")
    done = job(params(tmp_path / "theirs", quantize="nf4")).run()
    require_training(done, *train(model, batches(done), loss_of))


@pytest.mark.parametrize("name", ["llama", "qwen2"])
@pytest.mark.parametrize("keys", [{}, {"target_modules": TABLES}, {"modules_to_save": TABLES}])
def test_new_tokens_export_for_transformers_and_peft(job, tmp_path, name, keys):
    save_model(name, tmp_path / "base")
    done = job(params(tmp_path / "base", new_tokens=["<new>", "the"], lora_params=keys)).run()
    require_exports(done, tmp_path)
    tokenizer = hf.AutoTokenizer.from_pretrained(tmp_path / "adapter")
    assert tokenizer.encode("a<new>")[-1] == VOCABULARY
    again = job(params(tmp_path / "adapter")).run("--mode=eval")
    assert again.column("loss", "eval")[-1] == eval_loss(done)
    twice = export(tmp_path / "adapter", tmp_path / "twice", "--adapter")
    assert evaluate(load_adapter(twice), done) == eval_loss(done)


def test_a_classifiers_adapter_brings_its_head(tmp_path):
    torch.manual_seed(0)
    hf.LlamaForCausalLM(hf.LlamaConfig(**LLAMA, **ENDS)).save_pretrained(tmp_path / "base")
    tokenizer = save_tokenizer(tmp_path / "base")
    base = hf.AutoModelForSequenceClassification.from_pretrained(
        str(tmp_path / "base"), num_labels=3
    )
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", use_dora=True))
    perturb(model)
    model.save_pretrained(tmp_path / "theirs")
    merged = export(tmp_path / "theirs", tmp_path / "merged")
    assert len(json.loads((merged / "config.json").read_text())["id2label"]) == 3
    ids = torch.tensor([tokenizer.encode("One more text").ids])
    ours = hf.AutoModelForSequenceClassification.from_pretrained(merged)(ids).logits
    assert ours.detach() == approx(model.eval()(ids).logits.detach(), abs=1e-5)
