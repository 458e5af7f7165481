"""ModernBERT against a NumPy reference, and on every backend. tests/peer has transformers."""

import json
import random

import numpy as np
import pytest
from chats import save_rows
from harness import GPT, PRIMITIVES, TEXT, trainhost
from pytest import approx
from safetensors.numpy import load_file
from test_cuda import STANDIN
from transformers_in_numpy import ACTIVATIONS, Transformer, cross_entropy

MODEL = GPT["model"] | {"name": "modernbert", "num_hidden_layers": 3, "initializer_range": 0.3}
MODEL |= {"max_position_embeddings": 40, "global_attn_every_n_layers": 2, "local_attention": 6}
MODEL |= {"global_rope_theta": 500, "local_rope_theta": 20}
DROPOUT = dict.fromkeys(["dropout_rate", "attention_dropout_rate", "embedding_dropout_rate"], 0.2)


class ModernBert(Transformer):
    def __call__(self, batch):
        ids, self.kind = batch["input_ids"], "rotary"
        index = np.arange(ids.shape[1])
        places, real = np.broadcast_to(index, ids.shape), batch["attention_mask"][:, None] > 0
        near = abs(np.subtract.outer(index, index)) <= self.get("local_attention") // 2
        x = self.norm("embedding/norm", self.weights["embedding/tokens"][ids])
        for layer in range(self.get("num_hidden_layers")):
            local, block = layer % self.get("global_attn_every_n_layers"), f"block/{layer}"
            self.theta = self.get("local_rope_theta" if local else "global_rope_theta")
            seen = real & near | (index == index[:, None]) if local else real
            normed = self.norm(f"{block}/attention_norm", x) if layer else x
            x = x + self.attention(f"{block}/attention", normed, places, seen)
            x = x + self.feed_forward(f"{block}/ffn", self.norm(f"{block}/ffn_norm", x), "geglu")
        return self.norm("final_norm", x)

    def waves(self, size, name):
        return self.theta ** -(np.arange(0, size, 2) / size), 1

    def head(self, x):
        return self.norm(
            "prediction/norm", ACTIVATIONS["gelu"](self.linear("prediction/transform", x))
        )

    def loss(self, batch):
        x, mask = self(batch), batch["attention_mask"][..., None]
        if "classifier/weight" in self.weights:
            first = self.get("classifier_pooling") == "cls"
            x = self.head(x[:, 0] if first else (x * mask).sum(1) / mask.sum(1))
            return cross_entropy(self.linear("classifier", x), batch["labels"]).mean()
        logits = self.logits(self.head(x), "mlm/head/weight", "mlm/head/bias")
        return (cross_entropy(logits, batch["labels"]) * batch["masked_lm_mask"]).sum() / len(x)


def params(task, tmp_path, **keys):
    dice, rows = random.Random(0), []
    for number in range(20):
        words = dice.sample(["one", "two", "three", "four", "five"], dice.randint(1, 4))
        text, label = " ".join(words), number % 2
        answers = {"text": words[:1], "answer_start": [0]}
        kinds = {
            "classify": {"text": text, "label": label},
            "qa": {"id": str(number), "question": "why", "context": text, "answers": answers},
            "tag": {"tokens": words, "tags": ["B-N" if "o" in word else "O" for word in words]},
            "embed": {"anchor": f"{number} {text}", "positive": f"{text} {number}"},
            "rerank": {"query": "why", "passage": text, "label": label},
        }
        rows.append(kinds.get(task))
    data = TEXT if task == "masked_lm" else save_rows(tmp_path / "rows.jsonl", rows)
    sections = {
        "objective": {"name": task},
        "train_input": {"data_dir": str(data), "batch_size": 5},
    }
    return GPT | sections | {"model": MODEL | keys, "runconfig": {"max_steps": 3}}


TASKS = ["masked_lm", "classify", "qa", "tag", "embed", "rerank"]


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("masked_lm", {}),
        ("masked_lm", {"share_embedding_weights": False, "norm_bias": True, "use_ffn_bias": True}),
        ("classify", {}),
        ("classify", {"classifier_pooling": "cls", "local_attention": 3, "attention_bias": True}),
    ],
)
def test_the_loss_is_numpys(job, tmp_path, task, keys):
    done = job(params(task, tmp_path, **keys)).run("--save_stream=3", "--checkpoint_steps=2")
    expected = ModernBert(MODEL | keys, done.tensors(2)).loss(done.batches()[2])
    assert done.column("loss")[2] == approx(expected, abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_the_split_and_a_resume_change_nothing(job, tmp_path, task):
    keys = params(task, tmp_path, **DROPOUT)
    whole = job(keys).run()
    assert job(keys).run("--max_steps=1").run().bits() == whole.bits()
    for flags in (["--num_replicas=2"], ["--backend", PRIMITIVES, "--micro_batch_size=2"]):
        assert job(keys).run(*flags).column("loss") == approx(whole.column("loss"), abs=1e-4)


@pytest.mark.parametrize("backend", ["hpu", "wse", STANDIN], ids=["hpu", "wse", "cuda"])
def test_each_backend_gives_the_same_losses(job, tmp_path, backend):
    if backend == STANDIN and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    keys = params("classify", tmp_path, num_hidden_layers=2)
    flags = ["--backend", backend, *["--set=standin.check=never"] * (backend == STANDIN)]
    expected = job(keys).run().column("loss")
    assert job(keys).run(*flags).column("loss") == approx(expected, abs=1e-4)


@pytest.mark.parametrize("key", DROPOUT)
def test_each_dropout_rate_counts(job, tmp_path, key):
    plain, dropped = (job(params("classify", tmp_path, **{key: rate})).run() for rate in (0, 0.5))
    assert plain.column("loss")[0] != approx(dropped.column("loss")[0], abs=1e-4)


def exported(job, tmp_path, **changes):
    """A folder from pre-training, with changes to its config.json."""
    folder, done = tmp_path / "base", job(params("masked_lm", tmp_path)).run()
    trainhost("export", done.dir, "--to", folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return done, job(params("classify", tmp_path) | {"model": {"pretrained": str(folder)}})


def test_a_classifier_starts_from_the_exported_trunk_and_prediction_head(job, tmp_path):
    base, tuned = exported(job, tmp_path)
    before, after = base.bits(), tuned.run("--save_initial_checkpoint").bits(0)
    kept = [name for name in after if name.startswith("model/") and "classifier" not in name]
    assert "model/prediction/transform/weight" in kept
    assert all(before[name] == after[name] for name in kept)


def test_a_folder_exports_as_it_is(job, tmp_path):
    exported(job, tmp_path, classifier_dropout=0.1)
    trainhost("export", tmp_path / "base", "--to", tmp_path / "again")
    first, again = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "again"))
    np.testing.assert_equal(again, first)


GLOBAL, LOCAL = "full_attention", "sliding_attention"


@pytest.mark.parametrize(
    ("changes", "keys"),
    [
        ({"layer_types": [GLOBAL, LOCAL, LOCAL]}, {"global_attn_every_n_layers": 3}),
        ({"layer_types": [GLOBAL] * 3}, {"global_attn_every_n_layers": 1}),
        ({"rope_parameters": {LOCAL: {"rope_theta": 7}}}, {"local_rope_theta": 7}),
        ({"local_rope_theta": None}, {"local_rope_theta": 500}),
    ],
)
def test_a_config_may_have_either_spelling(job, tmp_path, changes, keys):
    assert exported(job, tmp_path, **changes)[1].resolved()["model"].items() >= keys.items()


@pytest.mark.parametrize(
    "changes",
    [
        {"layer_types": [LOCAL, GLOBAL, LOCAL]},
        {"layer_types": [GLOBAL, GLOBAL, LOCAL]},
        {"rope_parameters": {GLOBAL: {"rope_type": "yarn"}}},
        {"rope_scaling": {"rope_type": "linear", "factor": 2}},
    ],
)
def test_a_config_that_is_not_implemented_is_refused_by_key(job, tmp_path, changes):
    said = exported(job, tmp_path, **changes)[1].refused()
    assert "config.json" in said and next(iter(changes)) in said and "not implemented" in said


@pytest.mark.parametrize("keys", [{"num_heads": 16}, {"pad_token_id": 256}, {"disable_nsp": False}])
def test_keys_at_odds_with_the_model_are_refused(job, tmp_path, keys):
    assert f"model.{next(iter(keys))}" in job(params("masked_lm", tmp_path, **keys)).refused()


@pytest.mark.parametrize(
    ("preset", "published"), [("modernbert-base", 149655232), ("modernbert-large", 395881664)]
)
def test_presets_have_the_published_sizes(job, preset, published):
    done = job(GPT | {"model": {"preset": preset}}, train_input__max_sequence_length=8)
    assert done.compiled()["parameters"] == published
