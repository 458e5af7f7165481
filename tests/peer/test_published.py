"""Real models from the Hub. They are skipped where it cannot be reached."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers as hf
from chats import conversations, save_rows
from harness import ROOT, trainhost
from huggingface_hub import hf_hub_download
from pytest import approx
from test_tokenizers import SHARED, ids_of, random_text
from test_unigram import MORE
from test_wordpiece import assert_locates
from tiny import evaluate, greedy, load, params

pytestmark = pytest.mark.slow
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def address(name):
    try:
        hf.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return f"hf://{name}"


@pytest.mark.parametrize("system", ["", "Answer in French."])
def test_a_greedy_chat_gives_the_same_32_tokens(system):
    prompt = "Tell me about the history of Rome, which"
    flags = ["--prompt", prompt, "--max_tokens", 32, "--temperature", 0, "--chat"]
    flags += ["--system", system] if system else []
    printed = trainhost("generate", address(SMOL), *flags).stdout
    assert printed == greedy(
        SMOL, prompt, 32, [{"role": "system", "content": system}] * bool(system)
    )


def test_a_tuned_gpt2_has_our_loss_in_transformers(job, tmp_path):
    done = job(params(address(GPT2)), optimizer__learning_rate=1e-4).run("--max_steps=1")
    assert done.last.stderr == ""
    trainhost("export", done.dir, "--to", tmp_path / "tuned")
    ours = done.column("loss", "eval")[-1]
    assert evaluate(load(tmp_path / "tuned"), done) == approx(ours, abs=1e-4)
    done.checkpoint().unlink()


def test_a_tuned_smollm2_has_our_chat_ids_and_loss_in_transformers(job, tmp_path):
    rows = conversations(4)
    data = {"data_processor": "ChatDataProcessor", "batch_size": 2, "shuffle": False}
    data |= {"data_dir": save_rows(tmp_path / "chats.jsonl", rows)}
    sections = {"train_input": data, "eval_input": data}
    done = job(params(address(SMOL), lora_params={}) | sections).run("--max_steps=2")
    trainhost("export", done.dir, "--to", tmp_path / "tuned")
    ours = done.column("loss", "eval")[-1]
    assert evaluate(load(tmp_path / "tuned"), done) == approx(ours, abs=1e-4)
    for source in (SMOL, tmp_path / "tuned"):
        tokenizer = hf.AutoTokenizer.from_pretrained(source)
        for row, ids in zip(rows, np.concatenate(done.stream("input_ids")), strict=True):
            expected = tokenizer.apply_chat_template(row["messages"], return_dict=False)
            assert np.trim_zeros(ids, "b").tolist() == expected


@pytest.mark.parametrize(
    "name", ["chat", "gpt2-124m", "classifier", "mrpc", "squad", "bert-phase1", "bert-phase2"]
)
def test_the_examples_compile(tmp_path, name):
    address(BERT if name not in ("chat", "gpt2-124m") else SMOL)
    flags = ["--params", ROOT / "examples" / f"{name}.yaml", "-o", tmp_path, "--compile_only"]
    assert "Compiled for" in trainhost(*flags, cwd=ROOT).stdout


def test_predict_gives_a_published_classifiers_labels(tmp_path):
    texts = ["a charming, funny film", "Dull; far too long.", "Zoë's debut isn't bad", "😀"]
    if (SHARED / "SST-2").exists():
        rows = (SHARED / "SST-2/dev.tsv").read_text().splitlines()[1:]
        texts += [row.split("\t")[0] for row in rows]
    (tmp_path / "new.csv").write_text("text\n" + "".join(f'"{text}"\n' for text in texts))
    printed = trainhost("predict", address(SENTIMENT), tmp_path / "new.csv").stdout
    expected = hf.pipeline("text-classification", SENTIMENT)(texts, batch_size=16)
    for line, theirs in zip(printed.splitlines(), expected, strict=True):
        ours = json.loads(line)
        assert ours["label"] == theirs["label"]
        assert ours["probabilities"][ours["label"]] == approx(theirs["score"], abs=1e-4)


@pytest.mark.parametrize("kind", ["uncased", "cased", "multilingual-cased"])
def test_berts_wordpiece_ids_are_those_of_tokenizers(kind):
    name = f"google-bert/bert-base-{kind}"
    files = sorted(path for path in SHARED.rglob("*") if path.is_file())
    texts = [random_text(random.Random(0), 20000), *(path.read_bytes().decode() for path in files)]
    ours = ids_of(address(name), "\n".join(texts))
    reference = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    theirs = reference.encode_batch_fast(texts, add_special_tokens=False)
    assert ours == [id for encoded in theirs for id in encoded.ids]


@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/xlm-roberta-base",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "sentence-transformers/all-mpnet-base-v2",
        "answerdotai/ModernBERT-base",
    ],
)
def test_ids_and_offsets_are_those_of_tokenizers(name):
    path = address(name)
    described = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_text())
    files = sorted(path for path in SHARED.rglob("*") if path.is_file())
    texts = [random_text(random.Random(0), 20000, MORE), *(f.read_bytes().decode() for f in files)]
    assert_locates(path, described | {"truncation": None, "padding": None}, *texts)
