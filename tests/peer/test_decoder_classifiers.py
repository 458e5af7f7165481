"""Each family of decoders as a classifier, against transformers and peft."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from chats import save_tokenizer
from harness import PRIMITIVES, trainhost
from test_encoders import (
    NAMES,
    PROBLEMS,
    assert_same_evaluation,
    assert_same_training,
    load,
    params,
)
from tiny import CONFIGS, ENDS, export, save_model
from tokenizers.processors import TemplateProcessing


def save_classifier(name, task, folder):
    """Its tokenizer has no pad token. transformers needs the id that pads our batches."""
    torch.manual_seed(0)
    kind, keys = CONFIGS[name]
    names = ["score"] if task == "regression" else NAMES
    keys = keys | {"problem_type": PROBLEMS[task], "id2label": dict(enumerate(names))}
    if name == "phi3":  # in transformers, one long row gives a whole batch LongRoPE's long factors
        keys["original_max_position_embeddings"] = keys["max_position_embeddings"]
    config = kind(**keys | {"pad_token_id": 0}, **ENDS)
    model = hf.AutoModelForSequenceClassification.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return load(task, folder)


def assert_same_predictions(folder, source, rows_file):
    """transformers gets all the rows as one batch, through the export's own tokenizer."""
    rows = [json.loads(line) for line in rows_file.read_text().splitlines()]
    tokenizer, model = hf.AutoTokenizer.from_pretrained(folder), load("single", folder)
    texts = ([row[column] for row in rows] for column in "ab")
    inputs = tokenizer(*texts, padding=True, return_tensors="pt")
    expected = model(**inputs).logits.softmax(-1).detach()
    ours = [
        json.loads(line) for line in trainhost("predict", source, rows_file).stdout.splitlines()
    ]
    names = model.config.id2label
    assert [row["label"] for row in ours] == [names[int(best)] for best in expected.argmax(-1)]
    probabilities = [[row["probabilities"][name] for name in names.values()] for row in ours]
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


CASES = [(name, "single", "cpu") for name in ("gpt2", "llama", "mistral", "qwen2", "qwen3")]
CASES += [(name, "single", "cpu") for name in ("gemma3", "phi3", "smollm3", "olmo2", "gpt_neox")]
CASES += [("qwen3_5", "single", "cpu")]
CASES += [("llama3", "multi", PRIMITIVES), ("gpt2-odd", "regression", PRIMITIVES)]


@pytest.mark.parametrize(("name", "task", "backend"), CASES)
def test_each_family_trains_as_in_transformers_and_exports(job, tmp_path, name, task, backend):
    model = save_classifier(name, task, tmp_path / "base")
    done = job(params(task, tmp_path)).run("--backend", backend)
    assert "newly" not in done.last.stderr and "unused" not in done.last.stderr
    assert_same_training(task, model, done)
    exported = load(task, export(done.dir, tmp_path / "tuned"))
    assert type(exported) is type(model)
    assert_same_evaluation(task, exported, done)
    if task == "single":
        assert list(exported.config.id2label.values()) == NAMES
        assert_same_predictions(tmp_path / "tuned", done.dir, tmp_path / "rows.jsonl")


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_a_language_model_with_no_pad_token_gets_a_new_head(job, tmp_path, name):
    trunk = save_model(name, tmp_path / "base").base_model
    done = job(params("single", tmp_path), objective__name="classify")
    assert "score.weight" in done.run("--save_initial_checkpoint").last.stderr
    first = load("single", export(done.checkpoint(0), tmp_path / "first"))
    theirs = first.base_model.state_dict()
    assert all(theirs[key].equal(value) for key, value in trunk.state_dict().items())
    assert_same_training("single", first, done)
    assert_same_predictions(export(done.dir, tmp_path / "tuned"), done.dir, tmp_path / "rows.jsonl")


@pytest.mark.parametrize("has_own_padding", [False, True])
def test_the_end_token_that_a_tokenizer_adds_is_read_as_in_transformers(
    job, tmp_path, has_own_padding
):
    base = tmp_path / "base"
    save_model("llama", base)
    tokenizer = hf.AutoTokenizer.from_pretrained(base)
    end = tokenizer.eos_token
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single=f"$A {end}",
        pair=f"$A {end} $B {end}",
        special_tokens=[(end, tokenizer.eos_token_id)],
    )
    if has_own_padding:
        tokenizer.pad_token = next(t for t in tokenizer.get_added_vocab() if t != end)
    tokenizer.save_pretrained(base)
    done = job(params("single", tmp_path), objective__name="classify").run()
    tuned = export(done.dir, tmp_path / "tuned")
    assert hf.AutoTokenizer.from_pretrained(tuned)("a").input_ids[-1] == tokenizer.eos_token_id
    assert_same_predictions(tuned, done.dir, tmp_path / "rows.jsonl")


def test_lora_trains_the_head_whole_as_peft_does(job, tmp_path):
    base = save_classifier("llama", "single", tmp_path / "base")
    done = job(params("single", tmp_path, lora_params={"r": 2})).run("--save_initial_checkpoint")
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    assert_same_training(
        "single", peft.PeftModel.from_pretrained(base, first, is_trainable=True), done
    )
    assert_same_evaluation("single", load("single", export(done.dir, tmp_path / "merged")), done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    tuned = peft.PeftModel.from_pretrained(load("single", tmp_path / "base"), adapter)
    assert_same_evaluation("single", tuned, done)


def test_mups_factors_are_folded_into_a_classifier_from_scratch(job, tmp_path):
    keys = params("single", tmp_path)
    keys["model"] = {"name": "gpt2", "hidden_size": 16, "num_heads": 2, "num_hidden_layers": 1}
    keys["model"] |= {"filter_size": 24, "max_position_embeddings": 48, "embeddings_scale": 3}
    keys["model"] |= {"mup_base_hidden_size": 8, "mup_base_filter_size": 12}
    done = job(keys).run()
    assert_same_evaluation("single", load("single", export(done.dir, tmp_path / "tuned")), done)
