"""MPNet and DeBERTa-v3 under each head, against transformers, sentence-transformers and peft."""

import json
from functools import partial

import peft
import pytest
import test_cross_encoders as rerank
import torch
import transformers as hf
from chats import save_rows
from harness import TEXT
from pytest import approx
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from test_encoders import (
    BACKENDS,
    BERT,
    SCRATCH,
    WORDS,
    assert_same_evaluation,
    assert_same_training,
    batches,
    load,
    loss_of,
    params,
    save_model_of,
)
from test_sentence_transformers import assert_same_embeddings, assert_whole
from tiny import export, require_training, train

V3 = {"relative_attention": True, "share_att_key": True, "norm_rel_ebd": "layer_norm"}
V3 |= {"pos_att_type": "p2c|c2p", "position_biased_input": False, "type_vocab_size": 0}
UNBUCKETED = {"max_relative_positions": 5, "position_biased_input": True, "type_vocab_size": 1}
CONFIGS = {
    "mpnet": (hf.MPNetConfig, BERT),
    "deberta": (hf.DebertaV2Config, BERT | V3 | {"position_buckets": 8}),
    "deberta without buckets": (
        hf.DebertaV2Config,
        BERT | V3 | UNBUCKETED | {"pooler_hidden_act": "tanh"},
    ),
}


FAMILIES = pytest.mark.parametrize("name", ["mpnet", "deberta"])


save_model = partial(save_model_of, CONFIGS)


@BACKENDS
@pytest.mark.parametrize("task", ["masked", "single", "qa"])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_model_trains_as_in_transformers_and_exports(
    job, tmp_path, record_property, name, task, backend
):
    model = save_model(name, task, tmp_path / "base")
    done = job(params(task, tmp_path)).run("--backend", backend)
    assert "newly" not in done.last.stderr and "unused" not in done.last.stderr
    record_property("error", assert_same_training(task, model, done))
    exported = load(task, export(done.dir, tmp_path / "tuned"))
    assert type(exported) is type(model)
    assert_same_evaluation(task, exported, done)


@FAMILIES
def test_a_tagger_trains_as_in_transformers_and_exports(job, tmp_path, name):
    def loss(_, model, batch):
        labels = batch["labels"].masked_fill(batch["label_weights"] == 0, -100)
        return model(batch["input_ids"], batch["attention_mask"].long(), labels=labels).loss

    tagger, tags = hf.AutoModelForTokenClassification, ["O", "B-N", "I-N"]
    save_model(name, "masked", tmp_path / "trunk")
    model = tagger.from_pretrained(tmp_path / "trunk", id2label=dict(enumerate(tags)))
    model.save_pretrained(tmp_path / "base")
    texts = [row["passage"].split() for row in rerank.judged([0])]
    rows = [{"tokens": words, "tags": [tags[len(word) % 3] for word in words]} for words in texts]
    keys = rerank.params(tmp_path / "base", save_rows(tmp_path / "rows.jsonl", rows))
    done = job(keys).run("--save_stream=10")
    assert_same_training("tag", model, done, loss)
    folder = export(done.dir, tmp_path / "tuned")
    exported, report = tagger.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    batch = next(batches(done, "train"))
    assert loss(None, exported, batch).item() == approx(loss(None, model, batch).item(), abs=1e-3)


@FAMILIES
def test_a_reranker_trains_as_in_sentence_transformers_and_exports(job, tmp_path, name):
    save_model(name, "regression", tmp_path / "base")
    rerank.save_wordpiece(tmp_path / "base")
    rows = rerank.judged([0.0, 1.0, 0.3])
    file = save_rows(tmp_path / "rows.jsonl", rows)
    done = job(rerank.params(tmp_path / "base", file)).run()
    rerank.assert_same_training(CrossEncoder(str(tmp_path / "base")), rows, done)
    load("regression", export(done.dir, tmp_path / "tuned"))
    rerank.assert_same_scores(CrossEncoder(str(tmp_path / "tuned")), done.dir, rows, file)


@FAMILIES
def test_an_embedder_trains_as_in_sentence_transformers_and_exports(job, tmp_path, name):
    def loss(model, batch):
        texts = [model.preprocess([row[column] for row in batch]) for column in rows[0]]
        return MultipleNegativesRankingLoss(model)(texts, None)

    save_model(name, "masked", tmp_path / "trunk")
    rerank.save_wordpiece(tmp_path / "trunk")
    tokenizer = json.loads((tmp_path / "trunk" / "tokenizer.json").read_text())
    swapped = {"[UNK]": 0, "[PAD]": 1} if name == "mpnet" else {}  # its padding is always 1
    tokenizer["model"]["vocab"] |= swapped
    for token in tokenizer["added_tokens"]:
        token["id"] = swapped.get(token["content"], token["id"])
    (tmp_path / "trunk" / "tokenizer.json").write_text(json.dumps(tokenizer))
    model = SentenceTransformer(str(tmp_path / "trunk"))
    model.max_seq_length = 40
    model.save(str(tmp_path / "base"), create_model_card=False)
    rows = [{"anchor": f"{a} {b}", "positive": f"{b} and {a}"} for a in WORDS for b in WORDS]
    done = job(rerank.params(tmp_path / "base", save_rows(tmp_path / "rows.jsonl", rows))).run()
    require_training(done, *train(model, (rows[n : n + 3] for n in range(0, 30, 3)), loss), 2e-3)
    assert_same_embeddings(assert_whole(export(done.dir, tmp_path / "tuned")), done.dir, tmp_path)


@pytest.mark.parametrize(("name", "keys"), [("mpnet", {}), ("deberta", {"position_buckets": 256})])
def test_every_distance_of_the_published_sizes_is_in_their_bucket(job, tmp_path, name, keys):
    """A bucket's row of the table gets a gradient only from its own distances."""
    length = 512 + 2 * (name == "mpnet")
    model = save_model(name, "masked", tmp_path / "base", max_position_embeddings=length, **keys)
    data = {"data_dir": str(TEXT), "max_sequence_length": 512, "dynamic_mlm_scale": True}
    sections = {"train_input": data | {"batch_size": 1}, "eval_input": None}
    done = job(params("masked", tmp_path) | sections)
    done.run("--max_steps=1", "--mode=train")
    batch = next(batches(done, "train"))
    assert batch["attention_mask"].sum(1).max() == 512
    loss = loss_of("masked", model, batch)
    loss.backward()
    assert done.column("loss")[0] == approx(loss.item(), abs=1e-4)
    (table,) = (p for key, p in model.named_parameters() if ".encoder.rel" in key)
    (mean,) = (t for key, t in done.tensors().items() if key.endswith("relative/table/mean"))
    ours = torch.from_numpy(mean) / (1 - 0.9)
    assert ours.numpy() == approx(table.grad.numpy(), abs=1e-4 * table.grad.abs().max().item())


def test_a_deberta_in_microsofts_layout_keeps_its_masked_word_head(job, tmp_path):
    """transformers 5 can build this form of the head, but not load it."""
    torch.manual_seed(0)
    kind, keys = CONFIGS["deberta"]
    model = hf.DebertaV2ForMaskedLM(kind(**keys, legacy=False))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    save_model("deberta", "masked", tmp_path / "base")
    file = tmp_path / "base" / "model.safetensors"
    assert "cls.predictions.bias" in load_file(file)
    tensors = {name: parameter.data for name, parameter in model.named_parameters()}
    tensors["deberta.embeddings.position_embeddings.weight"] = torch.ones(50, 24)
    tensors["mask_predictions.classifier.weight"] = torch.ones(1, 24)
    save_file(tensors, file)
    config = {"model_type": "deberta-v2", "layer_norm_eps": 1e-7, "max_relative_positions": -1}
    (tmp_path / "base" / "config.json").write_text(json.dumps(keys | config))
    done = job(params("masked", tmp_path)).run()
    assert "newly" not in done.last.stderr
    assert_same_training("masked", model.eval(), done)
    assert_same_evaluation("masked", load("masked", export(done.dir, tmp_path / "tuned")), done)


@pytest.mark.parametrize(
    ("name", "task", "targets"),
    [
        ("mpnet", "single", "all-linear"),
        ("mpnet", "qa", ["q", "v"]),
        ("deberta", "single", "all-linear"),
        ("deberta", "qa", ["query_proj", "value_proj"]),
    ],
)
def test_lora_trains_as_peft_does(job, tmp_path, name, task, targets):
    done = job(params(task, tmp_path, lora_params={"r": 2, "target_modules": targets}))
    base = save_model(name, task, tmp_path / "base")
    done.run("--save_initial_checkpoint")
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    assert_same_training(task, peft.PeftModel.from_pretrained(base, first, is_trainable=True), done)
    assert_same_evaluation(task, load(task, export(done.dir, tmp_path / "merged")), done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    assert_same_evaluation(
        task, peft.PeftModel.from_pretrained(load(task, tmp_path / "base"), adapter), done
    )


@pytest.mark.parametrize("task", ["masked", "single"])
@pytest.mark.parametrize(
    ("preset", "kind"), [("mpnet-base", "mpnet"), ("deberta-v3-base", "deberta-v2")]
)
def test_a_preset_from_scratch_exports(job, tmp_path, preset, kind, task):
    keys = SCRATCH | {"preset": preset, "vocab_size": 256, "attention_logits_alpha": 2}
    done = job(params(task, tmp_path) | {"model": keys}).run()
    model = load(task, export(done.dir, tmp_path / "exported"))
    assert model.config.model_type == kind
    assert_same_evaluation(task, model, done)
