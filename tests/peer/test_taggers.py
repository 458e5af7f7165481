"""Each family as a tagger, against transformers, peft and seqeval."""

import json

import peft
import pytest
import test_encoders
import tiny
import torch
import transformers as hf
from chats import lines, save_tokenizer
from harness import previewed
from pytest import approx
from seqeval.metrics import accuracy_score, classification_report
from tagged import NAMES, SENTENCES, as_rows, predicted, random_sentences, tags_of, words_of
from test_published import address
from tiny import RATE, export, require_training, train

AUTO, IGNORED = hf.AutoModelForTokenClassification, -100
ENCODERS = ["bert", "roberta", "distilbert"]
DECODERS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "smollm3", "gpt_neox"]
TEXTS = [
    "My name is Wolfgang and I live in Berlin.",
    "Zoë O'Neill (CEO of Hewlett-Packard) flew from São Paulo to 北京 😀 on Monday,  via the U.S.",
    "Angela Merkel met Emmanuel Macron at the European Union's summit in Strasbourg.",
    "nothing to see here",
]


def load(folder):
    model, report = AUTO.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def save_tagger(name, folder):
    torch.manual_seed(0)
    kind, keys = (test_encoders if name in ENCODERS else tiny).CONFIGS[name]
    keys = keys | {"id2label": dict(enumerate(NAMES)), "classifier_dropout": 0.0}
    model = AUTO.from_config(kind(**keys, **({} if name in ENCODERS else tiny.ENDS)))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if name in DECODERS:
        save_tokenizer(folder)
    return load(folder)


def params(pretrained, tmp_path, sentences, **model):
    (tmp_path / "rows.jsonl").write_text(lines(as_rows(sentences)))
    data = {"data_dir": str(tmp_path / "rows.jsonl"), "batch_size": 3}
    return {
        "model": {"pretrained": str(pretrained)} | model,
        "optimizer": {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True},
        "train_input": data,
        "eval_input": data | {"batch_size": 64},
        "runconfig": {"max_steps": 10, "save_stream": 10},
    }


def loss_of(model, batch):
    labels = batch["labels"].masked_fill(batch["label_weights"] == 0, IGNORED)
    return model(**test_encoders.inputs_of(model, batch), labels=labels).loss


def assert_same_training(model, done):
    losses, norms = train(model, test_encoders.batches(done, "train"), loss_of)
    print("largest difference", require_training(done, losses, norms, norm_tolerance=2e-3))


def assert_same_evaluation(model, done):
    theirs = loss_of(model.eval(), next(test_encoders.batches(done, "eval"))).item()
    assert theirs == approx(done.column("loss", "eval")[-1], abs=1e-4)


def assert_same_entities(theirs, ours, texts, tmp_path, strategy="first"):
    """Our spans never have the space before a word."""
    (tmp_path / "texts.txt").write_text("".join(f"{text}\n" for text in texts))
    found = predicted(ours, tmp_path / "texts.txt", f"--aggregation_strategy={strategy}")
    pipeline = hf.pipeline("ner", str(theirs), aggregation_strategy=strategy)
    for row, text in zip(found, texts, strict=True):
        spans = [(e, text[e["start"] : e["end"]].lstrip()) for e in pipeline(text)]
        assert row["entities"] == [
            {"label": e["entity_group"], "start": e["end"] - len(own), "end": e["end"]}
            | {"text": own, "score": approx(e["score"], abs=1e-4)}
            for e, own in spans
        ]
    assert any(row["entities"] for row in found)


@pytest.mark.parametrize("name", ENCODERS + DECODERS)
def test_each_family_trains_as_in_transformers_and_exports(job, tmp_path, name):
    model = save_tagger(name, tmp_path / "base")
    sentences = random_sentences(30, longest=7)
    done = job(params(tmp_path / "base", tmp_path, sentences)).run()
    assert "newly" not in done.last.stderr and "unused" not in done.last.stderr
    assert_same_training(model, done)
    exported = load(export(done.dir, tmp_path / "tuned"))
    assert type(exported) is type(model) and [*exported.config.id2label.values()] == NAMES
    assert_same_evaluation(exported, done)
    if name == "gpt2":  # the export adds the space that the first word was trained with
        text = " ".join(words_of(sentences[0]))
        assert (
            hf.AutoTokenizer.from_pretrained(tmp_path / "tuned")(text).input_ids
            == previewed(done)[0]["ids"]
        )


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_lora_trains_the_head_whole_as_peft_does(job, tmp_path, name):
    base = save_tagger(name, tmp_path / "base")
    keys = params(
        tmp_path / "base", tmp_path, random_sentences(30, longest=7), lora_params={"r": 2}
    )
    done = job(keys).run("--save_initial_checkpoint")
    first = export(done.checkpoint(0), tmp_path / "first", "--adapter")
    assert json.loads((first / "adapter_config.json").read_text())["task_type"] == "TOKEN_CLS"
    assert_same_training(peft.PeftModel.from_pretrained(base, first, is_trainable=True), done)
    assert_same_evaluation(load(export(done.dir, tmp_path / "merged")), done)


@pytest.mark.parametrize("letters", ["BI", "BIES", "IE", "I"])
def test_the_metrics_are_seqevals(job, tmp_path, letters):
    save_tagger("bert", tmp_path / "base")
    names = ["O", *(f"{letter}-{kind}" for letter in letters for kind in ("X", "Y-z"))]
    sentences = random_sentences(60, names, longest=40)
    done = job(params(tmp_path / "base", tmp_path, sentences)).run("--max_steps=60")
    ours = done.metrics("eval")[-1]
    guesses = [row["tags"] for row in predicted(done.dir, tmp_path / "rows.jsonl")]
    actual = [tags_of(sentence) for sentence in sentences]
    report = classification_report(actual, guesses, output_dict=True)
    assert 0 < ours["f1"] < 1 and ours["accuracy"] == approx(accuracy_score(actual, guesses))
    for kind, tail in [("micro avg", ""), ("X", "/X"), ("Y-z", "/Y-z")]:
        for name in ["precision", "recall", "f1-score", "support"][: 4 if tail else 3]:
            assert ours[name.removesuffix("-score") + tail] == approx(report[kind][name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
    ],
)
def test_words_get_the_tokens_and_tags_of_transformers_recipe(job, tmp_path, name):
    sentences = SENTENCES + [[(word, "O") for word in text.split()] for text in TEXTS]
    keys = params("", tmp_path, sentences)
    keys["model"] = {"name": "gpt2" if "gpt2" in name else "bert", "num_hidden_layers": 1}
    keys["train_input"]["tokenizer"] = address(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    for sample, sentence in zip(previewed(job(keys)), sentences, strict=True):
        theirs = tokenizer(words_of(sentence), is_split_into_words=True)
        words = theirs.word_ids()
        assert sample["ids"] == theirs.input_ids
        assert sample["learned"] == [
            w is not None and words.index(w) == n for n, w in enumerate(words)
        ]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["first", "simple"])
def test_a_published_tagger_gives_the_pipelines_entities(tmp_path, strategy):
    name = "dslim/bert-base-NER"
    assert_same_entities(name, address(name), TEXTS, tmp_path, strategy)
