"""Fifty steps in bf16, against transformers and peft in fp32 and under autocast."""

import copy

import numpy as np
import peft
import pytest
import torch
from pytest import approx
from safetensors.torch import load_file
from tiny import RATE, batches, export, loss_of, params, save_model, train

STEPS = 50
FLAGS = ["--mixed_precision", "--cpu.bf16=emulated", f"--max_steps={STEPS}"]
FLAGS += [f"--save_stream={STEPS}", "--save_initial_checkpoint"]


def autocast_loss(model, batch):
    with torch.autocast("cpu", torch.bfloat16):
        return loss_of(model, batch)


def assert_near_pytorch(model, done, record_property, rate=RATE):
    for name, loss in (("fp32", loss_of), ("autocast", autocast_loss)):
        losses, _ = train(copy.deepcopy(model), batches(done), loss, rate)
        assert len(losses) == STEPS
        record_property(name, np.abs(np.subtract(losses, done.column("loss"))).max())
        assert done.column("loss") == approx(losses, abs=2e-2)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "qwen3", "gemma2", "olmo2", "gpt_neox"])
def test_training_in_bf16_stays_near_transformers(job, tmp_path, record_property, name):
    model = save_model(name, tmp_path / "base")
    assert_near_pytorch(model, job(params(tmp_path / "base")).run(*FLAGS), record_property)


def test_a_hybrid_in_bf16_stays_near_transformers(job, tmp_path, record_property):
    """At RATE, this model magnifies any error: PyTorch in fp32 ends 0.046 from itself if its first
    weights are rounded to bf16, and 0.008 at a tenth of the rate."""
    model, rate = save_model("qwen3_5", tmp_path / "base"), RATE / 10
    done = job(params(tmp_path / "base"), optimizer__learning_rate=rate).run(*FLAGS)
    assert_near_pytorch(model, done, record_property, rate)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "gemma3", "phi3"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_in_bf16_stays_near_peft(job, tmp_path, record_property, name):
    config = peft.LoraConfig(r=3, lora_alpha=5, target_modules="all-linear")
    model = peft.get_peft_model(save_model(name, tmp_path / "base", torch.bfloat16), config)
    done = job(params(tmp_path / "base", lora_params={"r": 3, "alpha": 5})).run(*FLAGS)
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    peft.set_peft_model_state_dict(model, load_file(first / "adapter_model.safetensors"))
    assert_near_pytorch(model, done, record_property)
