"""The objective embed against sentence-transformers, from the same weights and batches."""

import json
import random
import string

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers as hf
from chats import save_tokenizer
from harness import trainhost
from pytest import approx
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, losses, modules

BATCH, LENGTH = 6, 20
PROMPTS = {"query": "ask: ", "document": "the text: "}
PAIRS, TRIPLETS = ["anchor", "positive"], ["anchor", "positive", "negative_1", "negative_2"]
SCORED = ["sentence1", "sentence2"]
POOLINGS = {"last": "lasttoken", "weighted_mean": "weightedmean"}


def save_bert(folder):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
    shape |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = hf.BertForPreTraining(
        hf.BertConfig(vocab_size=len(words), intermediate_size=20, **shape)
    )
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    hf.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)


def peer_of(name, folder, keys):
    if name == "bert":
        save_bert(folder)
    else:
        tiny.save_model(name, folder)
        save_tokenizer(
            folder, template=None
        )  # or sentence-transformers would make a chat of a text
    trunk = modules.Transformer(str(folder), max_seq_length=LENGTH)
    trunk.tokenizer.pad_token = trunk.tokenizer.pad_token or trunk.tokenizer.eos_token
    pooling = keys.get("pooling", "mean" if name == "bert" else "last")
    pool = modules.Pooling(24, POOLINGS.get(pooling, pooling), keys.get("pool_prompt", True))
    return SentenceTransformer(modules=[trunk, pool], prompts=keys.get("prompts"), device="cpu")


def write_rows(path, columns, count):
    dice = random.Random(count)

    def text():
        words = ("".join(dice.choices(string.ascii_lowercase, k=3)) for _ in range(9))
        return " ".join(list(words)[: dice.randint(2, 7)])

    rows = [{column: text() for column in columns} for _ in range(count)]
    rows = [row | {"score": dice.randrange(5) / 4} for row in rows] if columns == SCORED else rows
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def loss_function(model, columns, keys):
    kind = losses.CoSENTLoss if columns == SCORED else losses.MultipleNegativesRankingLoss
    loss = kind(model, scale=keys.get("scale", 20))
    loss = losses.MatryoshkaLoss(model, loss, keys["dimensions"]) if "dimensions" in keys else loss

    def of_batch(_, rows):
        prompts = [keys.get("prompts", {}).get("document" if n else "query") for n in range(4)]
        features = [
            model.preprocess([row[column] for row in rows], prompt=prompt)
            for column, prompt in zip(columns, prompts, strict=False)
        ]
        return loss(features, torch.tensor([row.get("score", 0) for row in rows]))

    return of_batch


def metrics_of(model, rows, columns):
    first, second = ([row[column] for row in rows] for column in columns[:2])
    if columns == SCORED:
        scores = [row["score"] for row in rows]
        found = evaluation.EmbeddingSimilarityEvaluator(first, second, scores)(model)
        return {"spearman": found["spearman_cosine"]}
    corpus = {row[column]: row[column] for row in rows for column in columns[1:]}
    relevant = {query: {passage} for query, passage in zip(first, second, strict=True)}
    found = evaluation.InformationRetrievalEvaluator({q: q for q in first}, corpus, relevant)(model)
    return {
        name: found[f"cosine_{name}"] for name in ("ndcg@10", "mrr@10", "recall@1", "recall@10")
    }


def copy_adapters(model, checkpoint):
    config = peft.LoraConfig(r=2, lora_alpha=4, target_modules=["v_proj"])
    trunk = peft.inject_adapter_in_model(config, model[0].auto_model)
    for number, layer in enumerate(trunk.layers):
        scope = f"model/block/{number}/attention/value/"
        [first] = (v for k, v in checkpoint.items() if k.lower() == scope + "lora_a")
        layer.self_attn.v_proj.lora_A["default"].weight.data = first.clone()


@pytest.mark.parametrize(
    ("name", "columns", "keys", "micro_batch"),
    [
        ("bert", PAIRS, {}, "auto"),
        ("bert", TRIPLETS, {"dimensions": [24, 8], "scale": 10, "prompts": PROMPTS}, 4),
        ("bert", PAIRS, {"prompts": PROMPTS, "pool_prompt": False}, "auto"),
        ("bert", SCORED, {"pooling": "cls"}, "auto"),
        ("bert", SCORED, {"pooling": "max", "dimensions": [24, 8]}, 2),
        ("qwen3", TRIPLETS, {"prompts": PROMPTS}, 3),
        ("gpt2", PAIRS, {"pooling": "weighted_mean"}, "auto"),
        ("llama", PAIRS, {"lora_params": {"r": 2, "alpha": 4, "target_modules": ["v_proj"]}}, 4),
    ],
)
def test_training_metrics_and_embeddings_agree(job, tmp_path, name, columns, keys, micro_batch):
    model = peer_of(name, tmp_path / "model", keys)
    rows = write_rows(tmp_path / "train.jsonl", columns, 10 * BATCH)
    held_out = write_rows(tmp_path / "dev.jsonl", columns, 25)
    params = tiny.params(tmp_path / "model", max_text_length=LENGTH, **keys) | {
        "objective": {"name": "embed"},
        "train_input": {"data_dir": str(tmp_path / "train.jsonl"), "batch_size": BATCH},
        "eval_input": {"data_dir": str(tmp_path / "dev.jsonl")},
        "runconfig": {"max_steps": 10, "save_initial_checkpoint": True},
    }
    done = job(params, train_input__shuffle=False, train_input__micro_batch_size=micro_batch).run()
    if "lora_params" in keys:
        copy_adapters(model, load_file(done.checkpoint(0)))

    expected = metrics_of(model, held_out, columns)
    assert {key: done.metrics("eval")[0][key] for key in expected} == approx(expected, abs=1e-4)
    flags = ["--prompt_name=query", "--output", tmp_path / "out.npy"]
    (tmp_path / "texts.txt").write_text("\n".join(row[columns[0]] for row in held_out))
    trainhost("predict", done.checkpoint(0), tmp_path / "texts.txt", *flags)
    theirs = model.encode_query([row[columns[0]] for row in held_out])
    assert np.load(tmp_path / "out.npy") == approx(theirs, abs=1e-4)

    batches = [rows[first : first + BATCH] for first in range(0, len(rows), BATCH)]
    steps = tiny.train(model, batches, loss_function(model, columns, keys))
    print(f"ten steps differ by {tiny.require_training(done, *steps):.1e}")


def test_both_of_two_encoders_start_from_the_published_weights(job, tmp_path):
    save_bert(tmp_path / "model")
    write_rows(tmp_path / "train.jsonl", PAIRS, BATCH)
    data = {"data_dir": str(tmp_path / "train.jsonl"), "batch_size": BATCH}
    params = tiny.params(tmp_path / "model") | {"train_input": data, "runconfig": {"max_steps": 2}}
    del params["eval_input"]
    one = job(params).run().column("loss")
    two = job(params | {"objective": {"name": "embed", "separate_encoders": True}}).run()
    assert two.column("loss")[0] == approx(one[0], abs=1e-5)
    assert two.column("loss")[1] != approx(one[1], abs=1e-3)
