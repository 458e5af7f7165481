"""BERT, RoBERTa and DistilBERT under each head, against transformers and peft."""

import json
import random
from functools import partial

import numpy as np
import peft
import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from chats import lines
from harness import PRIMITIVES, TEXT, trainhost
from pytest import approx
from safetensors.torch import load_file, save_file
from tiny import RATE, export, require_training, train

BACKENDS = pytest.mark.parametrize("backend", ["cpu", PRIMITIVES], ids=["cpu", "primitives"])
SHAPE = {"vocab_size": 256, "max_position_embeddings": 50}
BERT = SHAPE | {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
BERT |= {"intermediate_size": 20, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
DISTILBERT = SHAPE | {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 20}
DISTILBERT |= dict.fromkeys(
    ["dropout", "attention_dropout", "qa_dropout", "seq_classif_dropout"], 0.0
)
CONFIGS = {
    "bert": (hf.BertConfig, BERT),
    "roberta": (hf.RobertaConfig, BERT | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}),
    "distilbert": (hf.DistilBertConfig, DISTILBERT),
}
AUTO = {
    "pretraining": hf.AutoModelForPreTraining,
    "masked": hf.AutoModelForMaskedLM,
    "qa": hf.AutoModelForQuestionAnswering,
}
PROBLEMS = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}
NAMES = ["red", "green", "bleu ciel"]
WORDS = ["one", "two", "three", "four", "five", "six"]


def auto(task):
    return AUTO.get(task, hf.AutoModelForSequenceClassification)


def load(task, folder):
    model, report = auto(task).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def save_model_of(configs, name, task, folder, **changes):
    torch.manual_seed(0)
    kind, keys = configs[name]
    if task in PROBLEMS:
        names = ["score"] if task == "regression" else NAMES
        keys = keys | {"problem_type": PROBLEMS[task], "id2label": dict(enumerate(names))}
    model = auto(task).from_config(kind(**keys | changes))
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return load(task, folder)


save_model = partial(save_model_of, CONFIGS)


def data_for(task, path):
    dice, rows = random.Random(0), []
    if task in ("pretraining", "masked"):
        return {"data_dir": str(TEXT), "max_sequence_length": 24, "dynamic_mlm_scale": True}
    for number in range(30):
        a, b = (" ".join(dice.sample(WORDS, dice.randint(1, 4))) for _ in range(2))
        if task == "qa":
            answer = dice.choice(b.split())
            answers = {"text": [answer], "answer_start": [b.index(answer)]}
            rows.append({"id": str(number), "question": a, "context": b, "answers": answers})
            continue
        labels = {"single": dice.choice(NAMES), "multi": dice.sample(NAMES, 1 + number % 2)}
        rows.append({"a": a, "b": b, "label": labels.get(task, dice.random())})
    path.write_text(lines(rows))
    columns = {} if task == "qa" else {"text_columns": ["a", "b"], "label_column": "label"}
    return {"data_dir": str(path)} | columns


def params(task, tmp_path, **model):
    data = data_for(task, tmp_path / "rows.jsonl") | {"batch_size": 3}
    return {
        "model": {"pretrained": str(tmp_path / "base")} | model,
        "optimizer": {"learning_rate": RATE, "eps": 1e-8, "eps_after_correction": True},
        "train_input": data,
        "eval_input": data | {"batch_size": 5},
        "runconfig": {"max_steps": 10, "save_stream": 10, "eval_steps": 1},
    }


def batches(done, split):
    for batch in done.batches(split):
        tensors = {name: torch.from_numpy(field) for name, field in batch.items()}
        yield {name: t if t.is_floating_point() else t.long() for name, t in tensors.items()}


def inputs_of(model, batch):
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * (
        model.config.model_type == "bert"
    )
    return {name: batch[name].long() for name in names}


def loss_of(task, model, batch):
    inputs, labels = inputs_of(model, batch), batch["labels"]
    if task == "qa":  # a row at a time, since transformers counts padding among the positions
        total = 0
        for row, (start, end) in enumerate(labels[:, :, None]):
            own = {
                k: v[row : row + 1, : inputs["attention_mask"][row].sum()]
                for k, v in inputs.items()
            }
            total += 2 * model(**own, start_positions=start, end_positions=end).loss
        return total / len(labels)
    if "masked_lm_mask" in batch:
        labels = labels.masked_fill(batch["masked_lm_mask"] == 0, -100)
    if task == "pretraining":
        inputs["next_sentence_label"] = batch["next_sentence_label"]
    return model(**inputs, labels=labels).loss


def assert_same_training(task, model, done, loss=loss_of):
    losses, norms = train(model, batches(done, "train"), partial(loss, task))
    return require_training(done, losses, norms, norm_tolerance=2e-3)


def assert_same_evaluation(task, model, done):
    theirs = loss_of(task, model.eval(), next(batches(done, "eval"))).item()
    assert theirs == approx(done.column("loss", "eval")[-1], abs=1e-4)


CASES = [(name, task) for name in CONFIGS for task in ("masked", "single", "qa")]
CASES += [("bert", "pretraining"), ("bert", "multi"), ("roberta", "regression")]


@BACKENDS
@pytest.mark.parametrize(("name", "task"), CASES)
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
    if task in ("single", "multi"):
        assert list(exported.config.id2label.values()) == NAMES


def test_the_model_zoos_loss_is_by_the_batch_and_may_be_smoothed(job, tmp_path):
    def loss(_, model, batch):
        logits, masked = model(**inputs_of(model, batch)).logits, batch["masked_lm_mask"] == 1
        labels = batch["labels"][masked]
        return (
            0.058
            / 3
            * F.cross_entropy(logits[masked], labels, reduction="sum", label_smoothing=0.1)
        )

    model = save_model("bert", "masked", tmp_path / "base")
    keys = params("masked", tmp_path, mlm_loss_weight=0.058, label_smoothing=0.1)
    done = job(keys, train_input__dynamic_mlm_scale=None).run(
        "--mode=train", "--set", "eval_input=null"
    )
    assert_same_training("masked", model, done, loss)


def test_class_weights_are_those_of_torch(job, tmp_path):
    def loss(_, model, batch):
        logits = model(**inputs_of(model, batch)).logits
        return F.cross_entropy(logits, batch["labels"], torch.tensor([1.0, 5.0, 0.5]))

    model = save_model("bert", "single", tmp_path / "base")
    done = job(params("single", tmp_path), train_input__class_weights=[1, 5, 0.5])
    assert_same_training("single", model, done.run("--set", "train_input.micro_batch_size=2"), loss)


@pytest.mark.parametrize(
    ("name", "task"), [("bert", "single"), ("distilbert", "single"), ("roberta", "qa")]
)
def test_lora_trains_the_head_whole_as_peft_does(job, tmp_path, name, task):
    done = job(params(task, tmp_path, lora_params={"r": 2}))
    base = save_model(name, task, tmp_path / "base")
    first = tmp_path / "first"
    trainhost(
        "export", done.run("--save_initial_checkpoint").checkpoint(0), "--to", first, "--adapter"
    )
    assert_same_training(task, peft.PeftModel.from_pretrained(base, first, is_trainable=True), done)
    assert_same_evaluation(task, load(task, export(done.dir, tmp_path / "merged")), done)
    adapter = export(done.dir, tmp_path / "adapter", "--adapter")
    assert_same_evaluation(
        task, peft.PeftModel.from_pretrained(load(task, tmp_path / "base"), adapter), done
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_a_bare_encoder_with_old_names_gets_a_new_head(job, tmp_path, name):
    encoder = save_model(name, "single", tmp_path / "whole").base_model
    encoder.save_pretrained(tmp_path / "base")
    file = tmp_path / "base" / "model.safetensors"
    old = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}
    tensors = load_file(file)
    for new, was in old.items():
        tensors = {key.replace(new, was): value.clone() for key, value in tensors.items()}
    save_file(tensors, file)
    done = job(params("single", tmp_path), train_input__data_processor="TableDataProcessor")
    warnings = done.run("--save_initial_checkpoint").last.stderr
    assert "classifier" in warnings and "unused" not in warnings and "LayerNorm" not in warnings
    trainhost("export", done.checkpoint(0), "--to", tmp_path / "first")
    exported = load("single", tmp_path / "first")
    assert list(exported.config.id2label.values()) == sorted(NAMES)
    theirs = exported.base_model.state_dict()
    assert all(theirs[key].equal(value) for key, value in encoder.state_dict().items())


def test_predict_gives_transformers_probabilities_and_label_names(job, tmp_path):
    model = save_model("distilbert", "single", tmp_path / "base")
    done = job(params("single", tmp_path), eval_input__batch_size=30).run("--mode=eval")
    expected = model(**inputs_of(model, next(batches(done, "eval")))).logits.softmax(-1).detach()
    printed = trainhost(
        "predict", tmp_path / "base", tmp_path / "rows.jsonl", "--text_columns=[a, b]"
    )
    rows = [json.loads(line) for line in printed.stdout.splitlines()]
    assert [row["label"] for row in rows] == [NAMES[best] for best in expected.argmax(-1)]
    ours = [[row["probabilities"][name] for name in NAMES] for row in rows]
    np.testing.assert_allclose(ours, expected, atol=1e-5)


SCRATCH = {"hidden_size": 16, "num_heads": 2, "num_hidden_layers": 1, "filter_size": 24}
SCRATCH |= {"max_position_embeddings": 48, "initializer_range": 0.3}
TANH = {"pooler_nonlinearity": "tanh"}


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("pretraining", {"name": "bert"} | TANH),
        ("masked", {"name": "bert", "disable_nsp": True, "use_output_bias_in_mlm": False}),
        ("single", {"name": "bert/classifier", "use_ffn_bias": False} | TANH),
        ("qa", {"name": "bert/qa"}),
    ],
)
def test_a_model_from_scratch_exports(job, tmp_path, task, keys):
    done = job(params(task, tmp_path) | {"model": SCRATCH | keys}).run()
    model = load(task, export(done.dir, tmp_path / "exported"))
    assert_same_evaluation(task, model, done)
    if task == "single":
        row = json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[0])
        encoded = hf.AutoTokenizer.from_pretrained(tmp_path / "exported")(row["a"], row["b"])
        for name, ids in encoded.items():
            assert done.stream(name, "eval")[0][0][: len(ids)].tolist() == ids
