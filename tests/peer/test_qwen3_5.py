"""Qwen3.5 as it is published: a multimodal folder, with a head for multi-token prediction."""

import peft
import pytest
import torch
import transformers as hf
from chats import save_tokenizer
from packaging.version import Version
from pytest import approx
from safetensors.torch import load_file, save_file
from tiny import (
    CONFIGS,
    ENDS,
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

VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2, "patch_size": 2}
VISION |= {"out_hidden_size": 24, "num_position_embeddings": 4}
WHOLE = {"qwen3_5": hf.Qwen3_5Config, "qwen3_5-moe": hf.Qwen3_5MoeConfig}


def save_multimodal(name, folder):
    torch.manual_seed(0)
    text = CONFIGS[name][1] | ENDS
    tied = text.get("tie_word_embeddings", False)
    config = WHOLE[name](text_config=text, vision_config=VISION, tie_word_embeddings=tied)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, save_original_format=False)
    save_tokenizer(folder)
    tensors = load_file(folder / "model.safetensors")
    assert "model.language_model.layers.0.linear_attn.A_log" in tensors
    tensors["mtp.layers.0.input_layernorm.weight"] = torch.ones(24)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return model


@pytest.mark.parametrize("name", WHOLE)
def test_the_language_model_of_a_multimodal_folder_trains_and_exports(job, tmp_path, name):
    model = save_multimodal(name, tmp_path / "base")
    done = job(params(tmp_path / "base")).run()
    assert done.last.stderr == ""
    require_training(done, *train(model, batches(done), loss_of))
    exported = load(export(done.dir, tmp_path / "tuned"))
    assert evaluate(exported, done) == approx(done.column("loss", "eval")[-1], abs=1e-4)


@pytest.mark.parametrize("name", WHOLE)
def test_an_adapter_for_a_multimodal_folder_loads_on_it(job, tmp_path, name):
    if "moe" in name and Version(peft.__version__) < Version("0.19"):
        pytest.skip("before 0.19, PEFT swaps the A and B of experts")
    model = save_multimodal(name, tmp_path / "base")
    done = job(params(tmp_path / "base", lora_params={"r": 3, "alpha": 30})).run()
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    adapted = peft.PeftModel.from_pretrained(model, adapter)
    assert evaluate(adapted, done) == approx(done.column("loss", "eval")[-1], abs=1e-4)


def test_rows_of_several_chunks_train_as_in_transformers(job, tmp_path):
    """The heads' memories range from under a token to longer than a row."""
    model = save_model("qwen3_5", tmp_path / "base")
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            parameter.data = torch.linspace(-7, 4, len(parameter))
    model.save_pretrained(tmp_path / "base")
    keys = params(tmp_path / "base")
    keys["train_input"] = keys["train_input"] | {"max_sequence_length": 150, "batch_size": 1}
    done = job(keys).run()
    require_training(done, *train(model, batches(done), loss_of))
