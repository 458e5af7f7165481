"""Folders that sentence-transformers wrote, and exports that it reads."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from chats import save_rows
from harness import TEXT, trainhost
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from test_cross_encoders import save_decoder, save_wordpiece
from test_encoders import WORDS, save_model
from test_published import address
from tiny import CONFIGS, export
from tiny import save_model as save_language_model

TEXTS = ["One", "two Three four", "Où est Zürich? 東京は大きい 🙂", TEXT.read_text() * 3]
PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]


def assert_same_embeddings(theirs, ours, tmp_path):
    file = save_rows(tmp_path / "texts.jsonl", [{"text": text} for text in TEXTS])
    done = trainhost("predict", ours, file)
    assert "unused" not in done.stderr
    found = [json.loads(line)["embedding"] for line in done.stdout.splitlines()]
    expected = SentenceTransformer(str(theirs)).encode(TEXTS)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def assert_whole(folder):
    _, report = hf.AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return folder


def tuned(job, source, tmp_path, **model):
    rows = [{"anchor": word, "positive": f"{word} and {word}"} for word in WORDS]
    data = {"data_dir": save_rows(tmp_path / "pairs.jsonl", rows), "batch_size": 3}
    sections = {"optimizer": {"learning_rate": 0.01}, "runconfig": {"max_steps": 2}}
    return job({"model": {"pretrained": str(source)} | model, "train_input": data} | sections).run()


@pytest.mark.filterwarnings("error:Found missing adapter keys")
@pytest.mark.parametrize(
    ("name", "pooling", "lora"),
    [
        ("bert", "mean", None),
        ("bert", "max", {"r": 2}),
        ("roberta", "cls", None),
        ("distilbert", "mean_sqrt_len_tokens", None),
        ("gpt2", "weightedmean", None),
        ("qwen3", "lasttoken", {"r": 2}),
        ("qwen3_5", "lasttoken", None),
    ],
)
def test_a_saved_model_imports_trains_and_exports(job, tmp_path, name, pooling, lora):
    trunk, base = tmp_path / "trunk", tmp_path / "base"
    if name in CONFIGS:
        save_decoder(name, trunk, hf.AutoModel)
    else:
        save_model(name, "masked", trunk)
        save_wordpiece(trunk)
    steps = [
        modules.Transformer(str(trunk), max_seq_length=20, do_lower_case=name == "bert"),
        modules.Pooling(24, pooling, include_prompt=name != "bert"),
        modules.Dense(24, 10),
        modules.Dense(10, 7, activation_function=torch.nn.GELU()),
        *[modules.Normalize()] * (lora is None),
    ]
    prompts = {"prompts": {"query": "five: "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=steps, similarity_fn_name="dot", **prompts)
    model.save(str(base), create_model_card=False)
    assert_same_embeddings(base, base, tmp_path)
    done = tuned(job, base, tmp_path, lora_params=lora)
    folder = assert_whole(export(done.dir, tmp_path / "tuned"))
    assert_same_embeddings(folder, done.dir, tmp_path)
    assert SentenceTransformer(str(folder)).similarity_fn_name == "dot"
    if lora:
        adapter = export(done.dir, tmp_path / "adapter", "--adapter")
        merged = peft.PeftModel.from_pretrained(hf.AutoModel.from_pretrained(base), adapter)
        (adapter / "adapter_config.json").unlink()
        merged.merge_and_unload().save_pretrained(adapter)
        assert_same_embeddings(adapter, done.dir, tmp_path)


def test_a_language_model_with_a_chat_template_and_no_padding_exports(job, tmp_path):
    save_language_model("llama", tmp_path / "base")
    done = tuned(job, tmp_path / "base", tmp_path, normalize=True)
    assert_same_embeddings(assert_whole(export(done.dir, tmp_path / "tuned")), done.dir, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_and_its_export_give_its_embeddings(tmp_path, name):
    source = address(name)
    assert_same_embeddings(name, source, tmp_path)
    folder = assert_whole(export(source, tmp_path / "copy"))
    assert_same_embeddings(folder, source, tmp_path)
    (folder / "model.safetensors").unlink()
