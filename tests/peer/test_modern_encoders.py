"""XLM-RoBERTa and ModernBERT under each head, against transformers and peft."""

import itertools
import random
from functools import partial

import peft
import pytest
import test_cross_encoders as rerank
import test_embeddings as embed
import torch
import transformers as hf
from chats import save_rows
from harness import trainhost
from pytest import approx
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from test_encoders import (
    BACKENDS,
    BERT,
    SCRATCH,
    SHAPE,
    WORDS,
    assert_same_evaluation,
    assert_same_training,
    auto,
    batches,
    inputs_of,
    load,
    loss_of,
    params,
    save_model_of,
)
from test_published import address
from test_sentence_transformers import assert_same_embeddings, assert_whole
from tiny import export, require_training, train
from tokenizers.processors import RobertaProcessing

MODERN = SHAPE | {"hidden_size": 24, "num_hidden_layers": 4, "num_attention_heads": 3}
MODERN |= {"intermediate_size": 20, "local_attention": 6, "classifier_pooling": "mean"}
MODERN |= dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0)
MODERN |= {"global_rope_theta": 500.0, "local_rope_theta": 20.0}
OTHERWISE = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
OTHERWISE |= {"decoder_bias": False, "tie_word_embeddings": False, "classifier_pooling": "cls"}
OTHERWISE |= {"global_attn_every_n_layers": 2, "local_attention": 9, "hidden_activation": "silu"}
CONFIGS = {
    "xlm-roberta": (hf.XLMRobertaConfig, BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}),
    "modernbert": (hf.ModernBertConfig, MODERN),
    "modernbert with biases": (hf.ModernBertConfig, MODERN | OTHERWISE),
}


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


@pytest.mark.parametrize(
    ("name", "task", "targets"),
    [
        ("xlm-roberta", "single", ["query", "value"]),
        ("modernbert", "single", "all-linear"),
        ("modernbert", "qa", ["Wqkv"]),
        ("modernbert with biases", "masked", ["Wi", "Wo"]),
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
@pytest.mark.parametrize("preset", ["xlm-roberta-base", "modernbert-base"])
def test_a_preset_from_scratch_exports(job, tmp_path, preset, task):
    keys = SCRATCH | {"preset": preset, "vocab_size": 256, "num_hidden_layers": 2}
    done = job(params(task, tmp_path) | {"model": keys}).run()
    model = load(task, export(done.dir, tmp_path / "exported"))
    assert model.config.model_type in preset
    assert_same_evaluation(task, model, done)


FAMILIES = pytest.mark.parametrize("name", ["xlm-roberta", "modernbert"])


def save_tokenizer(folder):
    """One without token types, as both families have."""
    rerank.save_wordpiece(folder)
    inputs = ["input_ids", "attention_mask"]
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, model_input_names=inputs)
    frame = ((token, tokenizer.convert_tokens_to_ids(token)) for token in ("[SEP]", "[CLS]"))
    tokenizer.backend_tokenizer.post_processor = RobertaProcessing(*frame)
    tokenizer.save_pretrained(folder)


@FAMILIES
def test_an_embedder_trains_as_in_sentence_transformers_and_exports(job, tmp_path, name):
    trunk, base = tmp_path / "trunk", tmp_path / "base"
    save_model(name, "masked", trunk)
    save_tokenizer(trunk)
    steps = [modules.Transformer(str(trunk), max_seq_length=20), modules.Pooling(24, "mean")]
    model = SentenceTransformer(modules=steps)
    model.save(str(base), create_model_card=False)
    # Unrelated texts keep the loss well above 0, where fp32 would leave its gradient few digits.
    pairs = [f"{a} {b}" for a, b in itertools.permutations(WORDS, 2)]
    rows = [{"anchor": a, "positive": f"{pairs[7 * n % 30]} " * 2} for n, a in enumerate(pairs)]
    done = job(rerank.params(base, save_rows(tmp_path / "pairs.jsonl", rows))).run()
    groups = (rows[n : n + 3] for n in range(0, 30, 3))
    require_training(done, *train(model, groups, embed.loss_function(model, embed.PAIRS, {})))
    assert_same_embeddings(assert_whole(export(done.dir, tmp_path / "tuned")), done.dir, tmp_path)


@FAMILIES
def test_a_reranker_trains_as_in_sentence_transformers_and_exports(job, tmp_path, name):
    save_model(name, "regression", tmp_path / "base")
    save_tokenizer(tmp_path / "base")
    rows = rerank.judged([0, 1, 0])
    file = save_rows(tmp_path / "rows.jsonl", rows)
    done = job(rerank.params(tmp_path / "base", file) | {"objective": {"name": "rerank"}}).run()
    rerank.assert_same_training(CrossEncoder(str(tmp_path / "base")), rows, done)
    load("regression", folder := export(done.dir, tmp_path / "tuned"))
    rerank.assert_same_scores(CrossEncoder(str(folder)), done.dir, rows, file)


@FAMILIES
def test_a_tagger_trains_as_in_transformers_and_exports(job, tmp_path, name):
    def loss(_, model, batch):
        labels = batch["labels"].masked_fill(batch["label_weights"] == 0, -100)
        return model(**inputs_of(model, batch), labels=labels).loss

    torch.manual_seed(0)
    (kind, keys), tagger = CONFIGS[name], hf.AutoModelForTokenClassification
    tags = ["O", "B-X", "B-Y"]
    model = tagger.from_config(kind(**keys, id2label=dict(enumerate(tags))))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "base")
    texts = [random.Random(n).sample(WORDS, 1 + n % 6) for n in range(30)]
    rows = [{"tokens": words, "tags": [tags[len(word) % 3] for word in words]} for words in texts]
    sections = rerank.params(tmp_path / "base", save_rows(tmp_path / "rows.jsonl", rows))
    done = job(sections, eval_input__batch_size=30).run("--save_stream=10")
    assert "newly" not in done.last.stderr and "unused" not in done.last.stderr
    assert_same_training("tag", model, done, loss)
    exported, report = tagger.from_pretrained(
        export(done.dir, tmp_path / "tuned"), output_loading_info=True
    )
    assert not any(report.values()), report
    theirs = loss("tag", exported, next(batches(done, "eval"))).item()
    assert theirs == approx(done.column("loss", "eval")[-1], abs=1e-4)


TEXTS = [
    "The Panthers' defense gave up just 308 points, ranking sixth in the league. ",
    "Die Verteidigung der Panthers gab nur 308 Punkte ab. ",
    "黑豹队的防守只丢了308分，在联赛中排名第六。",  # noqa: RUF001
    "Защита Пэнтерс уступила всего 308 очков. ",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"])
def test_a_published_model_has_its_references_loss_and_exports(job, tmp_path, name):
    """The rows are longer than ModernBERT's window."""
    (tmp_path / "text.txt").write_text("".join(TEXTS) * 9)
    data = {"data_dir": str(tmp_path / "text.txt"), "max_sequence_length": 200, "batch_size": 2}
    keys = {"model": {"pretrained": address(name), "dynamic_mlm_scale": True}, "eval_input": data}
    done = job(keys).run("--mode=eval", "--eval_steps=1", "--save_stream=1")
    trainhost("export", address(name), "--to", tmp_path / "exported")
    batch, (ours,) = next(batches(done, "eval")), done.column("loss", "eval")
    with torch.no_grad():
        published = loss_of("masked", auto("masked").from_pretrained(name), batch).item()
        exported = loss_of("masked", load("masked", tmp_path / "exported"), batch).item()
    assert ours == approx(published, abs=1e-4) and exported == approx(published, abs=1e-6)
    theirs, kept = (hf.AutoTokenizer.from_pretrained(f) for f in (name, tmp_path / "exported"))
    assert kept(TEXTS, TEXTS[::-1]) == theirs(TEXTS, TEXTS[::-1])
    (tmp_path / "exported" / "model.safetensors").unlink()
