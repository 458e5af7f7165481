"""`rerank`, against sentence-transformers' CrossEncoder."""

import json
import random
import re

import numpy as np
import pytest
import torch
import transformers as hf
from chats import save_rows, save_tokenizer
from harness import TEXT, trainhost
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator
from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
from test_encoders import WORDS, load, save_model
from test_published import address
from tiny import CONFIGS, ENDS, RATE, export, require_training, train
from tokenizers.implementations import BertWordPieceTokenizer
from tokenizers.processors import BertProcessing

MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"


def save_wordpiece(folder):
    """Not a trained one, whose pieces would differ from run to run."""
    special = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]  # RoBERTa pads with the id 1
    words = [*WORDS, *re.findall(r"\w+|\S", TEXT.read_text())]
    letters = sorted(set("".join(words)))
    pieces = dict.fromkeys([*special, *letters, *(f"##{each}" for each in letters), *words])
    vocabulary = {piece: number for number, piece in enumerate([*pieces][:200])}
    tokenizer = BertWordPieceTokenizer(vocabulary, lowercase=False)
    sep, cls = ((token, tokenizer.token_to_id(token)) for token in ("[SEP]", "[CLS]"))
    tokenizer.post_processor = BertProcessing(sep, cls)
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    fast = hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer._tokenizer, model_input_names=inputs, **names
    )
    fast.save_pretrained(folder)


def save_decoder(name, folder, auto, **keys):
    torch.manual_seed(0)
    kind, shape = CONFIGS[name]
    model = auto.from_config(kind(**shape | {"pad_token_id": 0} | keys, **ENDS))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    save_tokenizer(folder, template=None)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    tokenizer.save_pretrained(folder)


def save_cross_encoder(name, folder, **options):
    if name in CONFIGS:
        save_decoder(name, folder, hf.AutoModelForSequenceClassification, num_labels=1)
    else:
        save_model(name, "regression", folder)
        save_wordpiece(folder)
    CrossEncoder(str(folder), **options).save(str(folder), create_model_card=False)
    return CrossEncoder(str(folder))


def judged(labels):
    dice = random.Random(0)
    return [
        {"query": query, "passage": " ".join(words), "label": labels[number % len(labels)]}
        for query in WORDS
        for number, words in enumerate(dice.sample(WORDS, count) for count in range(1, 7))
    ]


def params(folder, file, **model):
    return {
        "model": {"pretrained": str(folder)} | model,
        "optimizer": {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True},
        "train_input": {"data_dir": file, "batch_size": 3, "shuffle": False},
        "eval_input": {"data_dir": file},
        "runconfig": {"max_steps": 10},
    }


def assert_same_training(model, rows, done):
    def loss(_, batch):
        texts = [[row[name] for row in batch] for name in ("query", "passage")]
        return BinaryCrossEntropyLoss(model)(texts, torch.tensor([row["label"] for row in batch]))

    losses, norms = train(model, (rows[n : n + 3] for n in range(0, 30, 3)), loss)
    return require_training(done, losses, norms, norm_tolerance=2e-3)


def assert_same_scores(model, source, rows, file):
    lines = trainhost("predict", source, file).stdout.splitlines()
    expected = model.predict([(row["query"], row["passage"]) for row in rows])
    ours = [json.loads(line)["score"] for line in lines]
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["bert", "distilbert", "gpt2", "qwen3", "qwen3_5"])
def test_each_family_trains_as_a_cross_encoder_does_and_exports(job, tmp_path, name):
    linear = {"activation_fn": torch.nn.Identity()} if name in ("bert", "gpt2") else {}
    model = save_cross_encoder(name, tmp_path / "base", max_length=12, **linear)
    rows = judged([0.0, 1.0, 0.3, 0.0, 0.85])
    file = save_rows(tmp_path / "rows.jsonl", rows)
    assert_same_scores(model, tmp_path / "base", rows, file)
    done = job(params(tmp_path / "base", file)).run()
    assert done.last.stderr == ""
    assert_same_training(model, rows, done)
    load("regression", export(done.dir, tmp_path / "tuned"))
    tuned = CrossEncoder(str(tmp_path / "tuned"))
    assert type(tuned.activation_fn) is type(model.activation_fn)
    assert_same_scores(tuned, done.dir, rows, file)


def test_a_new_head_under_lora_exports_and_has_the_evaluators_metrics(job, tmp_path):
    save_model("bert", "masked", tmp_path / "base")
    save_wordpiece(tmp_path / "base")
    rows = judged([0, 1, 0, 0])
    file = save_rows(tmp_path / "rows.jsonl", rows)
    done = job(params(tmp_path / "base", file, lora_params={"r": 2})).run()
    load("regression", export(done.dir, tmp_path / "tuned"))
    tuned = CrossEncoder(str(tmp_path / "tuned"))
    assert_same_scores(tuned, done.dir, rows, file)
    samples = [{"query": query, "positive": [], "negative": []} for query in WORDS]
    for row in rows:
        side = "positive" if row["label"] else "negative"
        samples[WORDS.index(row["query"])][side].append(row["passage"])
    expected, ours = CrossEncoderRerankingEvaluator(samples)(tuned), done.metrics("eval")[-1]
    for name in ("ndcg@10", "mrr@10", "map"):
        assert ours[name] == pytest.approx(expected[name], abs=1e-6)


@pytest.mark.slow
def test_ms_marco_scores_trains_and_exports_as_in_sentence_transformers(job, tmp_path):
    rows = judged([1.0, 0.0, 0.0])[:30]
    long = [*rows[:3], {"query": "Où est Zürich?", "passage": TEXT.read_text() * 3}]
    file = save_rows(tmp_path / "long.jsonl", long)
    source = address(MARCO)
    assert_same_scores(CrossEncoder(MARCO), source, long, file)
    keys = params(source, save_rows(tmp_path / "rows.jsonl", rows))
    keys["model"] |= {"dropout_rate": 0, "attention_dropout_rate": 0}
    done = job(keys, optimizer__learning_rate=2e-5).run("--mode=train")
    model = CrossEncoder(MARCO).eval()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, weight_decay=0)
    for step, ours in enumerate(done.column("loss")):
        batch = rows[3 * step : 3 * step + 3]
        texts = [[row[name] for row in batch] for name in ("query", "passage")]
        loss = BinaryCrossEntropyLoss(model)(texts, torch.tensor([row["label"] for row in batch]))
        assert ours == pytest.approx(loss.item(), abs=1e-3 if step else 1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    load("regression", export(done.dir, tmp_path / "tuned"))
    assert_same_scores(CrossEncoder(str(tmp_path / "tuned")), done.dir, long, file)
    done.checkpoint().unlink()
