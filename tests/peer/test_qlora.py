"""NF4 and QLoRA on tiny models, against transformers and peft with bitsandbytes."""

import bitsandbytes as bnb
import numpy as np
import peft
import pytest
import torch
import transformers as hf
from pytest import approx
from safetensors.torch import load_file
from test_stored_types import tensors
from tiny import CONFIGS, batches, export, loss_of, params, require_training, save_model, train

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")
LORA = {"r": 3, "alpha": 5}
FAMILIES = ["llama3", "gpt2", "phi3", "gpt_neox", "qwen3_5", "mixtral"]


@pytest.fixture
def base(monkeypatch, tmp_path, name):
    """Rows that an import moves keep their blocks only if those divide the width."""
    kind, keys = CONFIGS[name]
    keys = keys | {"n_embd": 64, "n_head": 4} if name == "gpt2" else keys | {"hidden_size": 64}
    if name in ("phi3", "gpt_neox"):
        keys["num_attention_heads"] = 8
    monkeypatch.setitem(CONFIGS, name, (kind, keys))
    save_model(name, tmp_path / "base")
    return tmp_path / "base"


def in_4_bits(folder, **options):
    """It is left in training mode, as bitsandbytes otherwise computes in bf16."""
    config = hf.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="float32", **options
    )
    return hf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=config, attn_implementation="eager"
    ).train()


def assert_same_weights(model, folder):
    ours = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).state_dict()
    for key, weight in model.named_parameters():
        if isinstance(weight, bnb.nn.Params4bit):
            weight = bnb.functional.dequantize_4bit(weight.data, weight.quant_state)
            weight = weight.T if model.config.model_type == "gpt2" else weight
        assert ours[key].equal(weight), key


def assert_same_qlora(job, tmp_path, model, folder, **keys):
    """Gives the run. Its first checkpoint has adapters that change nothing yet."""
    targets = ["q_proj", "v_proj"] if model.config.model_type == "mixtral" else "all-linear"
    done = job(params(folder, lora_params=LORA | {"target_modules": targets}, **keys))
    done.run("--save_initial_checkpoint")
    assert_same_weights(model, export(done.checkpoint(0), tmp_path / "expanded"))
    config = peft.LoraConfig(r=LORA["r"], lora_alpha=LORA["alpha"], target_modules=targets)
    model = peft.get_peft_model(model, config)
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    peft.set_peft_model_state_dict(model, load_file(first / "adapter_model.safetensors"))
    require_training(done, *train(model, batches(done), loss_of))
    with torch.no_grad():
        loss = loss_of(model, next(batches(done, "eval"))).item()
    assert done.column("loss", "eval")[-1] == approx(loss, abs=1e-3)
    return done


@pytest.mark.parametrize("name", FAMILIES)
def test_qlora_quantises_the_same_layers_and_trains_as_peft_does(job, tmp_path, base, name):
    """bitsandbytes cannot take transformers' stacked experts."""
    skipped = {"quantize_skip_modules": "experts"} if name == "mixtral" else {}
    assert_same_qlora(job, tmp_path, in_4_bits(base), base, quantize="nf4", **skipped)


@pytest.mark.parametrize("name", ["llama3"])
def test_the_codes_and_scales_are_those_of_bitsandbytes(job, base, name):
    done = job(params(base, lora_params=LORA, quantize="nf4")).run("--max_steps=1")
    stored, mlp = tensors(done, 1), in_4_bits(base).model.layers[1].mlp
    for ours, theirs in ("up", mlp.up_proj.weight), ("down", mlp.down_proj.weight):
        blocks = np.frombuffer(stored[f"block/1/ffn/{ours}/weight"], np.uint8).reshape(-1, 36)
        assert blocks[:, :4].tobytes() == theirs.quant_state.absmax.numpy().tobytes()
        assert blocks[:, 4:].tobytes() == theirs.data.numpy().tobytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama3", {"llm_int8_skip_modules": ["lm_head", "model.layers.1.mlp", "k_proj"]}),
        ("llama3", {"bnb_4bit_use_double_quant": True, "bnb_4bit_quant_storage": "bfloat16"}),
        ("gpt2", {"bnb_4bit_use_double_quant": True}),
        ("gpt_neox", {}),
        ("mixtral", {"bnb_4bit_use_double_quant": True}),
    ],
)
def test_a_folder_that_transformers_saved_in_4_bits_imports(job, tmp_path, base, name, options):
    model = in_4_bits(base, **options)
    model.save_pretrained(tmp_path / "packed", max_shard_size="20KB")
    hf.AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path / "packed")
    assert assert_same_qlora(job, tmp_path, model, tmp_path / "packed").last.stderr == ""
