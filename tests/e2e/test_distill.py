"""The objective distill. test_objectives.py has what it shares with any that holds a teacher."""

import json

import h5py
import numpy as np
import pytest
import yaml
from chats import conversations, save_rows, save_tokenizer
from harness import GPT, PRIMITIVES, fixture_plugin, trainhost, with_base
from pytest import approx
from safetensors.numpy import load_file, save_file
from transformers_in_numpy import Bert, Gpt, cross_entropy, log_softmax

full = pytest.mark.full
STANDIN = fixture_plugin("backend-standin")
STILL = {"dropout_rate": 0, "initializer_range": 0.3}
STUDENT = GPT["model"] | STILL | {"max_position_embeddings": 128}
TEACHER = STUDENT | {"hidden_size": 24, "num_hidden_layers": 1, "dropout_rate": 0.2}
TEACHER |= {"position_embedding_type": "rotary", "final_logit_softcapping": 2.0}
EXPERTS = {"moe_params": {"num_experts": 3, "top_k": 2, "load_balancing_loss_coef": 0.1}}
FIRST_STEP = ["--max_steps=1", "--save_initial_checkpoint", "--set=runconfig.save_stream=1"]


def divergence(student, teacher, temperature=1, beta=0, **_):
    """Over the last axis, as equation 1 of Agarwal and others (2024) has it."""
    q, p = (np.exp(log_softmax(logits / temperature)) for logits in (student, teacher))

    def kl(a, b):
        return (a * np.log(a / b)).sum(-1)

    if beta in (0, 1):
        return kl(q, p) if beta else kl(p, q)
    m = beta * p + (1 - beta) * q
    return beta * kl(p, m) + (1 - beta) * kl(q, m)


def mixed(of_teacher, of_labels, temperature=1, teacher_weight=0.5, **_):
    weights = [teacher_weight * temperature**2, 1 - teacher_weight]
    return np.average([of_teacher, of_labels], weights=weights)


# ---- Language models


@pytest.fixture
def chat(job, tmp_path):
    """Trains a teacher on conversations of uneven length, and gives it with a student's params."""
    save_tokenizer(tmp_path / "tokenizer")
    rows = conversations(26)
    data = {"tokenizer": str(tmp_path / "tokenizer"), "batch_size": 5}
    params = GPT | {
        "train_input": data | {"data_dir": save_rows(tmp_path / "train.jsonl", rows[:20])},
        "eval_input": data | {"data_dir": save_rows(tmp_path / "dev.jsonl", rows[20:])},
        "runconfig": {"max_steps": 4},
    }

    def make(student=None, teacher=None, **keys):
        taught = job(params | {"model": TEACHER | (teacher or {})}).run("--mode=train")
        objective = {"name": "distill", "teacher": str(taught.dir)} | keys
        return taught, params | {"model": STUDENT | (student or {}), "objective": objective}

    return make


@pytest.mark.parametrize(
    "keys",
    [
        {"temperature": 3, "teacher_weight": 0.75},
        pytest.param({}, marks=full),
        pytest.param({"temperature": 0.5, "teacher_weight": 1, "beta": 1}, marks=full),
        pytest.param({"temperature": 2, "beta": 0.3}, marks=full),
    ],
    ids=str,
)
def test_a_language_model_has_numpys_loss_and_metrics_on_the_answers_alone(job, chat, keys):
    teacher, params = chat(**keys)
    done = job(params, eval_input__batch_size=6).run(*FIRST_STEP)

    def means(split, step):
        (batch,) = done.batches(split)
        ids, labels, mask = batch["input_ids"], batch["labels"], batch["attention_mask"]
        ours, theirs = Gpt(STUDENT, done.tensors(step))(ids), Gpt(TEACHER, teacher.tensors())(ids)
        each = (
            divergence(ours, theirs, **keys),
            cross_entropy(ours, labels),
            ours.argmax(-1) == labels,
        )
        return [np.average(values, weights=mask) for values in each]

    assert done.column("loss") == approx([mixed(*means("train", 0)[:2], **keys)], abs=1e-5)
    apart, entropy, accuracy = means("eval", 1)
    expected = {"loss": mixed(apart, entropy, **keys), "divergence": apart, "accuracy": accuracy}
    expected["perplexity"] = np.exp(entropy)
    assert {name: done.column(name, "eval")[-1] for name in expected} == approx(expected, rel=1e-5)


def test_a_student_needs_no_teacher_once_it_is_trained(job, chat, tmp_path):
    teacher, params = chat()
    done = job(params, runconfig__best_metric="divergence", runconfig__eval_frequency=2).run()
    first, last = done.column("divergence", "eval")
    best = load_file(done.dir / "checkpoint_best.mdl")["model/embedding/tokens"]
    assert last < first and np.array_equal(best, done.tensors()["model/embedding/tokens"])
    teacher.dir.rename(tmp_path / "gone")
    trainhost("generate", done.dir, "--prompt=To", "--max_tokens=2")
    trainhost("export", done.dir, "--to", tmp_path / "student")
    assert "objective.teacher" in done.refused("--max_steps=5")


@full
def test_an_evaluation_on_choices_scores_the_student_alone(job, chat, tmp_path):
    rows = [
        {"prompt": f"{n} and 1?", "choices": ["No", f"{n + 1}"], "label": "B"} for n in range(6)
    ]
    params = chat()[1]
    choices = params["eval_input"] | {"data_dir": save_rows(tmp_path / "choices.jsonl", rows)}
    done = job(params | {"eval_input": choices}).run()
    alone = job(done.params | {"objective": None}).run("--mode=eval", "--checkpoint_path", done.dir)
    assert "acc_norm" in done.metrics("eval")[-1]
    assert done.column("loss", "eval")[-1:] == approx(alone.column("loss", "eval"), abs=1e-6)


@full
def test_a_student_can_teach_in_its_turn(job, chat):
    params = chat()[1]
    student = job(params).run()
    assert job(params, objective__teacher=str(student.dir)).run().column("divergence", "eval")


def test_a_teacher_is_required(job):
    assert "objective.teacher: missing" in job(GPT, objective__name="distill").refused()


@full
def test_a_teacher_keeps_packed_documents_apart_as_its_student_does(job, tmp_path):
    places = np.array([0, 1, 2, 0, 1, 2, 3, 4])
    ids = np.random.default_rng(0).integers(256, size=(5, 9))
    spans = [2, 1, 0, 4, 3, 2, 1, 0]
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        file["data"] = [[row[:-1], [1] * 8, row[1:], spans, places] for row in ids]
    teacher = job(GPT | {"model": TEACHER}, train_input__max_sequence_length=8).run()
    data = {"data_processor": "GptHDF5MapDataProcessor", "data_dir": str(tmp_path / "packed.h5")}
    params = GPT | {"model": STUDENT | {"vocab_size": 256}, "objective": {"name": "distill"}}
    params["train_input"] = data | {"batch_size": 5, "use_vsl": True}
    assert "use_vsl: true" in job(params, objective__teacher=str(teacher.dir)).refused()
    source = {"checkpoint_path": str(teacher.dir), "use_vsl": True}
    done = job(params, objective__teacher=source, objective__teacher_weight=1).run(*FIRST_STEP)
    models = Gpt(STUDENT, done.tensors(0)), Gpt(TEACHER, teacher.tensors())
    logits = (model(ids[:, :-1], np.tile(places, (5, 1))) for model in models)
    assert done.column("loss") == approx([divergence(*logits).mean()], abs=1e-5)


def test_init_writes_valid_params(chat, tmp_path):
    trainhost("init", "distill", file := tmp_path / "distill.yaml")
    teacher, params = chat()
    assert yaml.safe_load(file.read_text())["objective"]["teacher"]["pretrained"]
    data = params["train_input"]
    flags = [
        "--set=model.pretrained=null",
        "--preset=gpt-mini",
        "--model.vocab_size=300",
        "--max_sequence_length=64",
    ]
    flags += [f"--data_dir={data['data_dir']}", f"--train_input.tokenizer={data['tokenizer']}"]
    done = trainhost("-p", file, "--validate_only", f"--objective.teacher={teacher.dir}", *flags)
    assert "params are valid" in done.stdout


# ---- Classifiers

NAMES = ["blue", "green", "red"]
ENCODER = STUDENT | {"name": "bert", "max_position_embeddings": 32}
ENCODER |= {"attention_dropout_rate": 0, "pooler_nonlinearity": "tanh"}
LABELS = {
    "single": lambda n: NAMES[n % 3],
    "multi": lambda n: [NAMES[n % 3], NAMES[n // 3 % 3]][: 1 + (n % 3 != n // 3 % 3)],
    "regression": lambda n: n / 7,
    "numbers": lambda n: n % 3,
}


@pytest.fixture
def table(job, tmp_path):
    """As `chat`, for pairs of texts. Only the teacher says that the task is classify."""

    def make(kind="single", student=None, teacher=None, **keys):
        rows = [
            {"a": "xyz"[n % 3] * (1 + n % 5), "b": str(n), "label": LABELS[kind](n)}
            for n in range(21)
        ]
        data = {"text_columns": ["a", "b"], "batch_size": 5}
        params = GPT | {
            "train_input": data | {"data_dir": save_rows(tmp_path / f"{kind}.jsonl", rows[:15])},
            "eval_input": data | {"data_dir": save_rows(tmp_path / f"{kind}-dev.jsonl", rows[15:])},
            "runconfig": {"max_steps": 4},
        }
        model = ENCODER | {"hidden_size": 24, "dropout_rate": 0.2} | (teacher or {})
        taught = job(params | {"model": model}, objective__name="classify").run("--mode=train")
        objective = {"name": "distill", "teacher": str(taught.dir)} | keys
        return taught, params | {"model": ENCODER | (student or {}), "objective": objective}

    return make


def logits_of(done, batch, step=None):
    model = Bert(done.params["model"], done.tensors(step))
    return model.linear("classifier", model.pool(model(batch)))


def two_classes(logits):
    return np.stack([np.zeros_like(logits), logits], -1)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("single", {"temperature": 2, "teacher_weight": 0.3}),
        ("multi", {"temperature": 2, "beta": 0.5}),
        pytest.param("single", {"beta": 1}, marks=full),
        pytest.param("regression", {"teacher_weight": 0.8}, marks=full),
    ],
    ids=str,
)
def test_a_classifier_has_numpys_loss(job, table, kind, keys):
    teacher, params = table(kind, **keys)
    done = job(params).run(*FIRST_STEP)
    (batch,) = done.batches()
    ours, theirs, labels = logits_of(done, batch, 0), logits_of(teacher, batch), batch["labels"]
    if kind == "regression":
        terms = (ours - theirs) ** 2, (ours - labels) ** 2
    else:
        if kind == "multi":
            ours, theirs, labels = two_classes(ours), two_classes(theirs), labels.astype(int)
        terms = divergence(ours, theirs, **keys), cross_entropy(ours, labels)
    assert done.column("loss") == approx([mixed(*map(np.mean, terms), **keys)], abs=1e-5)
    predictions = trainhost("predict", done.dir, params["eval_input"]["data_dir"]).stdout
    assert len(predictions.splitlines()) == 6


def published(teacher, folder, order=(0, 1, 2), names=None):
    """The same classifier, with its outputs in another order, and perhaps under other names."""
    trainhost("export", teacher.dir, "--to", folder)
    tensors = load_file(folder / "model.safetensors")
    tensors |= {
        name: tensors[name][list(order)] for name in ("classifier.weight", "classifier.bias")
    }
    save_file(tensors, folder / "model.safetensors")
    names = names or [NAMES[place] for place in order]
    config = json.loads((folder / "config.json").read_text())
    config |= {"id2label": dict(enumerate(names)), "label2id": {n: i for i, n in enumerate(names)}}
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def test_a_teachers_labels_are_matched_by_name(job, table, tmp_path):
    teacher, params = table()
    expected = job(params).run().column("loss")
    shuffled = published(teacher, tmp_path / "shuffled", (2, 0, 1), ["RED", "Blue", "green"])
    assert job(params, objective__teacher=shuffled).run().column("loss") == expected
    unnamed = published(teacher, tmp_path / "unnamed", (1, 2, 0), [f"LABEL_{n}" for n in range(3)])
    refusal = job(params, objective__teacher=unnamed).refused()
    assert 'has no label "blue": its labels are ["LABEL_0", "LABEL_1", "LABEL_2"]' in refusal
    named = {"pretrained": unnamed, "labels": ["green", "red", "blue"]}
    done = job(params, objective__teacher=named).run("--max_steps=2")
    assert "another order" in done.refused("--set=objective.teacher.labels=[red, green, blue]")
    assert done.run().column("loss") == expected


@pytest.mark.parametrize("kind, metric", [("single", "accuracy"), ("multi", "loss")])
def test_an_evaluation_scores_the_teacher(job, table, kind, metric):
    teacher, params = table(kind)
    own = teacher.run("--max_steps=40", "--set=optimizer.learning_rate=0.01").metrics("eval")[-1]
    last = job(params).run("--max_steps=1").metrics("eval")[-1]
    assert last[f"teacher_{metric}"] == approx(own[metric], abs=1e-5) != last[metric]


def test_rows_without_labels_get_a_remedy_that_works(job, table, tmp_path):
    teacher, params = table(teacher_weight=1)
    teacher.run("--max_steps=60", "--set=optimizer.learning_rate=0.01")
    bare = save_rows(tmp_path / "bare.jsonl", [{"a": "xyz"[n % 3] * 3, "b": "1"} for n in range(9)])
    assert "trainhost predict TEACHER FILE" in job(params, train_input__data_dir=bare).refused()
    labelled = str(tmp_path / "labelled.csv")
    trainhost("predict", teacher.dir, bare, "--output", labelled)
    done = job(params, train_input__data_dir=labelled, eval_input__data_dir=labelled).run()
    assert done.metrics("eval")[-1]["teacher_accuracy"] == approx(1)


@full
def test_a_number_matches_only_a_number(job, table, tmp_path):
    teacher, params = table("numbers")
    expected = job(params).run().column("loss")
    unnamed = published(teacher, tmp_path / "unnamed", names=[f"LABEL_{n}" for n in range(3)])
    assert job(params, objective__teacher=unnamed).run().column("loss") == expected
    named = published(teacher, tmp_path / "named", (2, 0, 1))
    assert 'has no label "0"' in job(params, objective__teacher=named).refused()
    source = {"pretrained": named, "labels": [2, 0, 1]}
    assert job(params, objective__teacher=source).run().column("loss") == expected


@full
def test_a_teacher_of_another_kind_is_refused(job, table, chat, tmp_path):
    teacher, params = table()
    for labels, message in [
        (["red", "green"], "a list of 3 names"),
        ("red", "a list of 3 names"),
        ([["red"], "green", "blue"], "a list of 3 names"),
        (["red", "red", "blue"], 'has no label "green"'),
    ]:
        source = {"checkpoint_path": str(teacher.dir), "labels": labels}
        assert message in job(params, objective__teacher=source).refused()
    several = str(table("multi")[0].dir)
    assert "is for multi_label_classification" in job(params, objective__teacher=several).refused()
    assert "this is a regression" in job(table("regression", temperature=2)[1]).refused()
    teacher, student = chat()
    source = {"checkpoint_path": str(teacher.dir), "labels": ["a"]}
    assert "labels is for a classifier" in job(student, objective__teacher=source).refused()
    encoder = job(GPT | {"model": ENCODER}, objective__name="masked_lm").run()
    trainhost("export", encoder.dir, "--to", headless := tmp_path / "headless")
    student = job(params, objective__teacher=str(headless))
    assert "has no head for classify" in student.refused("--objective.task=classify")
    student = job(GPT | {"model": ENCODER}, objective__name="distill")
    assert "is a model for masked_lm" in student.refused(f"--objective.teacher={headless}")


@full
@pytest.mark.parametrize("untyped", ["student", "teacher"])
def test_only_one_of_the_two_may_take_token_types(job, table, untyped):
    teacher, params = table(teacher_weight=1, **{untyped: {"num_segments": 0}})
    done = job(params).run(*FIRST_STEP)
    (batch,) = done.batches()
    assert batch["token_type_ids"].any()
    expected = divergence(logits_of(done, batch, 0), logits_of(teacher, batch)).mean()
    assert done.column("loss") == approx([expected], abs=1e-5)


@full
def test_a_reranker_learns_its_teachers_scores(job, tmp_path):
    rows = [{"query": f"q{n // 2}", "passage": "ab"[n % 2] * 3, "label": n % 2} for n in range(10)]
    data = {"data_dir": save_rows(tmp_path / "judged.jsonl", rows), "batch_size": 10}
    params = GPT | {"model": ENCODER, "train_input": data}
    teacher = job(params, objective__name="rerank").run()
    objective = {"name": "distill", "teacher": str(teacher.dir), "teacher_weight": 1}
    done = job(params | {"objective": objective}, model__hidden_size=8).run("--max_steps=80")

    def scores(model):
        lines = trainhost("predict", model.dir, data["data_dir"]).stdout.splitlines()
        return [json.loads(line)["score"] for line in lines]

    assert scores(done) == approx(scores(teacher), abs=0.03)


# ---- The same result everywhere

SPLITS = {
    "micro-batches": [
        "--set=train_input.micro_batch_size=2",
        "--set=eval_input.micro_batch_size=3",
    ],
    "replicas": ["--num_replicas=3"],
    "checkpointing": ["--set=runconfig.recompute=true"],
    "primitives": ["--backend", PRIMITIVES],
    "hpu": ["--backend=hpu"],
    "wse": ["--backend=wse"],
    "cuda": ["--backend", STANDIN, "--set=standin.check=never"],
}
DROPOUT = {"dropout_rate": 0.1}
QLORA = {"lora_params": {"r": 2}, "hidden_size": 64, "filter_size": 64}


@pytest.fixture
def cases(job, chat, table):
    def qlora():
        params = with_base(job, chat(QLORA, {"hidden_size": 64, "filter_size": 64})[1])
        return params | {"model": params["model"] | {"quantize": "nf4"}}

    return {
        "chat": lambda: chat(DROPOUT, temperature=2)[1],
        "experts": lambda: chat(EXPERTS, EXPERTS, beta=0.5)[1],
        "qlora": qlora,
        "classifier": lambda: table("single", DROPOUT, temperature=2)[1],
        "multi-label": lambda: table("multi", DROPOUT, beta=1)[1],
    }


@pytest.mark.parametrize(
    ("case", "split"),
    [("chat", "micro-batches"), ("classifier", "primitives")]
    + [pytest.param("chat", split, marks=full) for split in list(SPLITS)[1:]]
    + [
        pytest.param(case, split, marks=full)
        for case in ("experts", "qlora", "classifier", "multi-label")
        for split in ("micro-batches", "replicas", "cuda")
    ]
    + [pytest.param(case, "primitives", marks=full) for case in ("qlora", "multi-label")],
)
def test_a_run_is_the_same_however_it_is_split(job, cases, case, split):
    if split == "cuda" and not STANDIN.exists():
        pytest.skip("no CUDA toolkit")
    params = cases[case]()
    whole, other = job(params).run(), job(params).run(*SPLITS[split])
    for name, mode in [("loss", "train"), ("loss", "eval"), ("divergence", "eval")]:
        assert other.column(name, mode) == approx(whole.column(name, mode), abs=1e-4)


@pytest.mark.parametrize(
    "case", ["chat", pytest.param("qlora", marks=full), pytest.param("classifier", marks=full)]
)
def test_a_resume_on_other_threads_gives_the_same_bits(job, cases, case):
    params = cases[case]()
    broken = job(params).run("--max_steps=2", env={"OMP_NUM_THREADS": 1})
    broken.run(env={"OMP_NUM_THREADS": 3})
    assert broken.bits() == job(params).run().bits()


@full
@pytest.mark.parametrize("case", ["chat", "classifier", "multi-label"])
def test_mixed_precision_stays_near(job, cases, case):
    params = cases[case]()
    narrow = job(params, model__mixed_precision=True, cpu__bf16="emulated").run().column("loss")
    exact = job(params).run().column("loss")
    assert narrow != exact and narrow == approx(exact, abs=2e-2)
